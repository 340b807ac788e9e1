"""Choosing and changing samples by a rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from asrdata.errors import ConfigError
from asrdata.model.compact import CompactSample, CompactValue, call_and_compact, held_fields
from asrdata.model.component import Trait
from asrdata.model.context import current
from asrdata.model.conversation import with_made_turns
from asrdata.model.registry import name_of
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage, Stage, has_needs_audio
from asrdata.stages.duration import with_duration
from asrdata.validation import NonNegative, Number, Text, check_number


@dataclass(frozen=True)
class _CallsFunction(SampleStage):
    fn: Callable[[Sample], object]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.fn):
            raise ConfigError(f"fn must be a function of one sample, not {self.fn!r}")

    @property
    def traits(self) -> Trait:
        return Trait.MAY_USE_AUDIO | (Trait.WANTS_AUDIO if has_needs_audio(self.fn) else Trait.NONE)

    def _with_function_name(self, kind: str) -> str:
        return kind if (name := name_of(self.fn)) == "<lambda>" else f"{kind}({name})"


@dataclass(frozen=True)
class Filter(_CallsFunction, in_recipes=True):
    """Keep the samples for which a function returns true.

    It can go anywhere in a chain. Before `Decode`, every worker calls the function on every row, so keep it cheap. If
    the function looks at the audio, see `needs_audio`.

    Args:
        fn: A function of one `Sample`. It gets one sample at a time, also after batching.
        reason: The name under which the report counts the samples that are left out. None uses the name of `fn`.

    Examples:
        ```python
        english = ad.corpus(".").then(ad.Filter(lambda sample: sample.language == "en", reason="not English"))
        ```
    """

    reason: Text | None = None

    @property
    def traits(self) -> Trait:
        return super().traits | Trait.FILTERS

    @property
    def label(self) -> str:
        return self.reason or self._with_function_name("Filter")

    def apply(self, sample: Sample) -> Sample | None:
        keep = call_and_compact(self.fn, sample) if type(sample) is CompactSample else self.fn(sample)
        return sample if keep else None


@dataclass(frozen=True)
class Map(_CallsFunction, in_recipes=True):
    """Replace each sample with what a function returns.

    It can go anywhere in a chain. Before `Decode`, every worker calls the function on every row, so keep it cheap. If
    the function looks at the audio, see `needs_audio`.

    Args:
        fn: A function from one `Sample` to a `Sample`, which may be the same one, changed. It gets one sample at a
            time, also after batching.

    Examples:
        ```python
        capitals = ad.Map(lambda sample: sample.replace(text=sample.text.upper()))
        (sample,) = capitals([ad.Sample("a", text="stop")])
        assert sample.text == "STOP"
        ```
    """

    fn: Callable[[Sample], Sample]

    @property
    def label(self) -> str:
        return self._with_function_name("Map")

    @property
    def traits(self) -> Trait:
        return super().traits | Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        sample = with_made_turns(sample)
        result = call_and_compact(self.fn, sample) if type(sample) is CompactSample else self.fn(sample)
        if not isinstance(result, Sample):
            raise ConfigError(f"the function of {self.label} must return a Sample, not {type(result).__name__}")
        return result


@dataclass(frozen=True)
class FilterDuration(SampleStage, in_recipes=True):
    """Keep the samples whose duration is within the limits.

    It can go anywhere in a chain. Before `Decode` it uses the duration that the corpus states, or else the one in the
    file's header. A conversation of text alone always passes.

    Args:
        min_seconds: The shortest duration that is kept. None sets no limit.
        max_seconds: The longest duration that is kept. None sets no limit.

    Examples:
        ```python
        speech = ad.corpus(".").then(ad.FilterDuration(min_seconds=1, max_seconds=30))
        ```
    """

    min_seconds: Number | None = None
    max_seconds: float | None = None

    traits = Trait.FILTERS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_seconds is not None:
            check_number("max_seconds", self.max_seconds, least=self.min_seconds or 0)

    def apply(self, sample: Sample) -> Sample | None:
        sample, seconds = with_duration(sample)
        longest = math.inf if self.max_seconds is None else self.max_seconds
        return sample if (self.min_seconds or 0) <= seconds <= longest or (sample.turns and not seconds) else None


@dataclass(frozen=True)
class FilterTextRate(SampleStage, in_recipes=True):
    """Keep the samples whose characters per second are within the limits.

    A rate that is far too low or too high is a sign of a wrong transcript. Spaces count as characters. The stage can go
    anywhere in a chain.

    Args:
        min_per_second: The lowest rate that is kept. None sets no limit.
        max_per_second: The highest rate that is kept. None sets no limit.
    """

    min_per_second: NonNegative | None = None
    max_per_second: float | None = None

    traits = Trait.FILTERS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_per_second is not None:
            check_number("max_per_second", self.max_per_second, least=self.min_per_second or 0)

    def apply(self, sample: Sample) -> Sample | None:
        if _has_only_turns(sample):
            return sample
        sample, seconds = with_duration(sample)
        rate = round(len(sample.text or "") / seconds, 8) if seconds else math.inf
        fastest = math.inf if self.max_per_second is None else self.max_per_second
        return sample if (self.min_per_second or 0) <= rate <= fastest else None


@dataclass(frozen=True)
class FilterEmptyText(SampleStage, in_recipes=True):
    """Leave out the samples that have no text, or only white space.

    It can go anywhere in a chain.
    """

    traits = Trait.FILTERS

    def apply(self, sample: Sample) -> Sample | None:
        return sample if (sample.text and not sample.text.isspace()) or _has_only_turns(sample) else None


def _has_only_turns(sample: Sample) -> bool:
    """Whether it is a conversation that was read as one, and so has no text of its own to judge."""
    return sample.text is None and bool(sample.turns)


@dataclass(frozen=True)
class SkipMarked(Stage, in_recipes=True):
    """Leave out the rows whose field `_skipme` is set.

    The field may be at the top of the row or under `custom`. Any value that Python takes as true counts. The audio of
    such a row is never read, and the report counts the row as skipped. The stage can go anywhere in a chain.
    """

    traits = Trait.FILTERS

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        skipped = current().report.skipped
        for sample in items:
            if is_marked(held_fields(sample) if type(sample) is CompactSample else sample.fields):
                skipped["_skipme"] += 1
            else:
                yield sample


def is_marked(fields: Mapping[str, Any]) -> bool:
    """Whether `_skipme` is set, by Python's truthiness, at the top or under `custom`."""
    if fields.get("_skipme"):
        return True
    if "custom" not in fields:
        return False
    if isinstance(custom := fields["custom"], CompactValue):
        custom = custom.value()
    return isinstance(custom, dict) and bool(custom.get("_skipme"))

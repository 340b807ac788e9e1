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
    """Keep the samples for which `fn` is true. The others are counted under `reason`, or `fn`'s name."""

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
    """Replace each sample with what `fn` returns, which may be the same sample, changed."""

    fn: Callable[[Sample], Sample]

    @property
    def label(self) -> str:
        return self._with_function_name("Map")

    @property
    def traits(self) -> Trait:
        return super().traits | Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        result = call_and_compact(self.fn, sample) if type(sample) is CompactSample else self.fn(sample)
        if not isinstance(result, Sample):
            raise ConfigError(f"the function of {self.label} must return a Sample, not {type(result).__name__}")
        return result


@dataclass(frozen=True)
class FilterDuration(SampleStage, in_recipes=True):
    """Keep the samples within the limits, both included. A conversation of text alone always passes."""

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
    """Keep the samples whose characters per second, spaces included, are within the limits, both included."""

    min_per_second: NonNegative | None = None
    max_per_second: float | None = None

    traits = Trait.FILTERS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_per_second is not None:
            check_number("max_per_second", self.max_per_second, least=self.min_per_second or 0)

    def apply(self, sample: Sample) -> Sample | None:
        sample, seconds = with_duration(sample)
        rate = round(len(sample.text or "") / seconds, 8) if seconds else math.inf
        fastest = math.inf if self.max_per_second is None else self.max_per_second
        return sample if (self.min_per_second or 0) <= rate <= fastest else None


@dataclass(frozen=True)
class FilterEmptyText(SampleStage, in_recipes=True):
    """Leave out the samples that have no text, or only white space."""

    traits = Trait.FILTERS

    def apply(self, sample: Sample) -> Sample | None:
        return sample if sample.text and not sample.text.isspace() else None


@dataclass(frozen=True)
class SkipMarked(Stage, in_recipes=True):
    """Leave out the rows whose `_skipme` is truthy. Their audio is never read."""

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
    if (custom := fields.get("custom")) is None:
        return False
    if isinstance(custom, CompactValue):
        custom = custom.value()
    return isinstance(custom, dict) and bool(custom.get("_skipme"))

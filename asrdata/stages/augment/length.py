"""Changing the length of clips. Before `Decode` that is only planned, so batches are made of the new lengths."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from asrdata.errors import ConfigError
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.tensors import TENSORS
from asrdata.stages.augment.base import Augmentation, check_is_audio
from asrdata.stages.duration import FindDuration, with_duration
from asrdata.stages.edits import edited
from asrdata.stages.edits.combinations import Join, combined
from asrdata.stages.edits.steps import Cut, Pad, Speed
from asrdata.validation import Flag, NonNegative, check_number, check_text

_MOST_SECONDS = 86_400
_Seconds = Annotated[float, Meta(ge=0.01, le=_MOST_SECONDS)]
_UNTIMED = [name for name, kind in TENSORS.items() if not kind.is_timed]
_SHARE_BEFORE = {"right": 0.0, "both": 0.5, "left": 1.0}


@dataclass(frozen=True)
class _ChangesLength(Augmentation):
    def check_after(self, earlier: Component) -> None:
        if Trait.BUDGETS_SECONDS in earlier.traits:
            raise ConfigError(
                f"{self.label} changes the durations that {earlier.label} has planned with: "
                f"move {self.label} before {earlier.label}"
            )

    def _measured(self, sample: Sample) -> tuple[Sample, float]:
        check_is_audio(sample, self.label)
        if sample.audio is not None and sample.sample_rate:
            return sample, sample.audio.shape[-1] / sample.sample_rate
        return with_duration(sample)


@dataclass(frozen=True)
class _ChangesCount(_ChangesLength):
    """A stage that splits or joins samples. It must come early, since batches and saved positions count samples."""

    def check_after(self, earlier: Component) -> None:
        if earlier.scope in (Scope.BATCH, Scope.LOAD):
            raise ConfigError(
                f"{self.label} changes the number of samples, which is settled before any is batched or loaded: "
                f"move {self.label} before {earlier.label}"
            )


@dataclass(frozen=True)
class SpeedPerturb(_ChangesLength, in_recipes=True):
    """Play each clip at one of `factors`, which changes tempo and pitch together. Above 1 is shorter and higher."""

    factors: Sequence[float] = (0.9, 1.0, 1.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.factors, Sequence) or not self.factors:
            raise ConfigError(f"factors must be a list of speeds, such as [0.9, 1.0, 1.1], not {self.factors!r}")
        for factor in self.factors:
            check_number("each of factors", factor, least=0.1, most=10)
        object.__setattr__(self, "factors", tuple(self.factors))

    def augment(self, sample: Sample, key: int) -> Sample:
        factor = self.factors[key % len(self.factors)]
        return sample if factor == 1 else edited(self._measured(sample)[0], Speed(factor))


@dataclass(frozen=True)
class PadAudio(_ChangesLength, in_recipes=True):
    """Add silence to clips that are shorter than `min_seconds`."""

    min_seconds: Annotated[float, Meta(ge=0, le=_MOST_SECONDS)]
    side: Literal["right", "left", "both"] = "right"

    def augment(self, sample: Sample, key: int) -> Sample:
        # Also for a clip that seems long enough, as its duration may be wrong.
        return edited(self._measured(sample)[0], Pad(self.min_seconds, _SHARE_BEFORE[self.side]))


@dataclass(frozen=True)
class CutWindows(_ChangesCount, in_recipes=True):
    """Cut clips longer than `seconds` into windows, one every `hop_seconds`, with the ids `id@0`, `id@1` and so on.

    A window has no text, unless `keep_text` gives each the whole clip's. A last window that is shorter than the
    others and than `min_seconds` is left out.
    """

    seconds: _Seconds
    hop_seconds: _Seconds | None = None
    min_seconds: NonNegative = 0.25
    keep_text: Flag = False

    traits = Trait.SHORTENS

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        report = current().report
        for sample in FindDuration()(items):
            windows = self._windows(*self._measured(sample)) if self._chooses(sample) else [sample]
            report.added += len(windows) - 1
            yield from windows

    def _windows(self, sample: Sample, duration: float) -> list[Sample]:
        if round(duration - self.seconds, 6) <= 0:
            return [edited(sample, Cut(self.seconds))]
        hop = self.hop_seconds or self.seconds
        last = math.ceil(round(duration - self.seconds, 6) / hop - 1e-9)
        if (rest := round(duration - last * hop, 6)) <= 0:
            last -= 1
        elif rest < min(self.min_seconds, self.seconds):
            current().report.notes["short last window left out"] += 1
            last -= 1
        whole = sample if self.keep_text else sample.replace(text=None, **dict.fromkeys(_UNTIMED))
        windows = [edited(whole, Cut(self.seconds, skip=number * hop)) for number in range(last + 1)]
        for number, window in enumerate(windows):
            window.id, window.fields = f"{sample.id}@{number}", dict(sample.fields)
        return windows


@dataclass(frozen=True)
class JoinClips(_ChangesCount, in_recipes=True):
    """Join clips in their order of arrival, up to `max_seconds`, and their texts with `separator`.

    Clips are joined only if they agree on `same`: "language", or the names of fields, such as a speaker's.
    """

    max_seconds: _Seconds
    gap_seconds: float = 0.0
    separator: str = " "
    same: Sequence[str] = ("language",)

    traits = Trait.AUGMENTS | Trait.COMBINES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("gap_seconds", self.gap_seconds, least=0, most=self.max_seconds)
        if not isinstance(self.separator, str):
            raise ConfigError(f"separator must be a string, not {self.separator!r}")
        names = tuple(self.same) if isinstance(self.same, list | tuple) else (self.same,)
        for name in names:
            check_text("each of same", name)
        object.__setattr__(self, "same", names)

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        groups: list[list[Sample]] = []
        filling: dict[object, tuple[list[Sample], float]] = {}
        for sample in FindDuration()(items):
            seconds = self._measured(sample)[1]
            if seconds >= self.max_seconds or not self._chooses(sample):
                groups.append([sample])
                continue
            group, end = filling.get(key := self._group_key(sample), ([], math.inf))
            if round(end := end + self.gap_seconds + seconds, 8) > self.max_seconds:
                groups.append(group := [])
                end = seconds
            group.append(sample)
            filling[key] = group, end
        current().report.added -= sum(len(group) - 1 for group in groups)
        for group in groups:
            yield self._joined(group) if len(group) > 1 else group[0]

    def _group_key(self, sample: Sample) -> object:
        """What clips must share to be joined. All or none must have text, or the joined text would miss speech."""
        if missing := [name for name in self.same if name != "language" and name not in sample.fields]:
            raise ConfigError(f"JoinClips joins clips with the same {missing[0]!r}, a field that {sample.id!r} lacks")
        values = (sample.language if name == "language" else repr(sample.fields[name]) for name in self.same)
        return sample.text is None, sample.audio is None, *values

    def _joined(self, clips: list[Sample]) -> Sample:
        first = clips[0]
        joined = Sample(
            "+".join(clip.id for clip in clips),
            None if first.text is None else self.separator.join(clip.text for clip in clips if clip.text),
            first.language if all(clip.language == first.language for clip in clips) else None,
            None,
            None,
            first.sample_rate,
            {name: value for name, value in first.fields.items() if _all_have(clips[1:], name, value)},
            first.origin,
        )
        joined = combined(joined, Join(tuple(clips), self.gap_seconds))
        return edited(joined, Cut(self.max_seconds))  # in case the clips are longer than their stated durations


def _all_have(clips: list[Sample], name: str, value: Any) -> bool:
    """Whether the field has this value in every clip. Arrays always count as different."""
    return all(name in clip.fields and (clip.fields[name] == value) is True for clip in clips)

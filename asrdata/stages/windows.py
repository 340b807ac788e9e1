"""Cutting long clips into several samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from asrdata.errors import ConfigError
from asrdata.model.component import Component, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.segments import Untimed
from asrdata.model.stage import Stage
from asrdata.model.tensors import UNTIMED_TENSORS, common_frame_rate
from asrdata.model.timeline import edge_before
from asrdata.stages.augment.length import ChangesCount, Seconds, check_count_is_open, measured
from asrdata.stages.duration import FindDuration
from asrdata.stages.edits import edited
from asrdata.stages.edits.steps import Cut
from asrdata.stages.spans import At, Speech, whole_clip
from asrdata.validation import Flag, NonNegative

_USUAL_SEGMENT_SECONDS = 5


@dataclass(frozen=True)
class CutWindows(ChangesCount, in_recipes=True):
    """Cut clips longer than `seconds` into windows, with the ids `id@0`, `id@1` and so on.

    With `at="segments"` or `at="words"` it cuts only between those, and a window's text is what is said in it.

    Otherwise a window starts every `hop_seconds`, and has no text unless `keep_text` gives each the whole clip's.
    A last window that is shorter than the others and than `min_seconds` is then left out.
    """

    seconds: Seconds
    hop_seconds: Seconds | None = None
    min_seconds: NonNegative = 0.25
    keep_text: Flag = False
    at: At | None = field(default=None, kw_only=True)

    traits = Trait.SHORTENS | Trait.SPLITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.at and (self.hop_seconds or self.keep_text):
            raise ConfigError(
                f"with at={self.at!r} the speech decides windows and texts: drop hop_seconds and keep_text"
            )

    @property
    def seconds_a_sample(self) -> float | None:
        return self.seconds if self.at else None

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        for sample in FindDuration()(items):
            yield from _counted(self._windows(*measured(sample, self.label)) if self._chooses(sample) else [sample])

    def _windows(self, sample: Sample, duration: float) -> list[Sample]:
        if round(duration - self.seconds, 6) <= 0:
            whole = whole_clip(sample, duration) if self.at else sample
            return [edited(whole, Cut(self.seconds))] if whole else []
        if self.at is None:
            return _numbered(sample, self._on_grid(sample, duration))
        speech = Speech(sample, duration)
        spans = speech.windows(speech.uncuttable("segments", self.seconds), self.seconds, filled=self.at == "words")
        return _numbered(sample, list(map(speech.cut, spans)))

    def _on_grid(self, sample: Sample, duration: float) -> list[Sample]:
        frame_rate = common_frame_rate(sample._attached)
        seconds, hop = (
            edge_before(each, frame_rate) or each for each in (self.seconds, self.hop_seconds or self.seconds)
        )
        last = math.ceil(round(duration - seconds, 6) / hop - 1e-9)
        if (rest := round(duration - last * hop, 6)) <= 0:
            last -= 1
        elif rest < min(self.min_seconds, seconds):
            current().report.notes["short last window left out"] += 1
            last -= 1
        whole = sample if self.keep_text else sample.replace(text=None, **dict.fromkeys(UNTIMED_TENSORS))
        windows = [edited(whole, Cut(seconds, skip=number * hop)) for number in range(last + 1)]
        for window in windows:
            window.fields = dict(sample.fields)
        return windows


@dataclass(frozen=True)
class SplitSegments(Stage, in_recipes=True):
    """Make a sample of each segment, with its text and its speaker, and the ids `id@0`, `id@1` and so on."""

    traits = Trait.SHORTENS | Trait.SPLITS
    seconds_a_sample = _USUAL_SEGMENT_SECONDS

    def check_after(self, earlier: Component) -> None:
        check_count_is_open(self.label, earlier)

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        for sample in FindDuration()(items):
            if type(sample.segments) is Untimed and not sample.turns:
                yield sample
            else:
                speech = Speech(*measured(sample, self.label))
                yield from _counted(_numbered(sample, list(map(speech.cut, speech.each_segment()))))


def _numbered(sample: Sample, parts: list[Sample]) -> list[Sample]:
    for number, part in enumerate(parts):
        part.id = f"{sample.id}@{number}"
    return parts


def _counted(parts: list[Sample]) -> list[Sample]:
    """Enter in the report what has become of one sample."""
    context = current()
    if parts:
        context.report.added += len(parts) - 1
    else:
        context.report.filtered[context.stage] += 1
    return parts

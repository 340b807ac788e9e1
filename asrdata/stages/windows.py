"""Cutting long clips into several samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cytoolz import groupby

from asrdata.errors import ConfigError
from asrdata.model.compact import held_fields
from asrdata.model.component import Component, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.segments import Untimed
from asrdata.model.stage import Stage
from asrdata.model.tensors import UNTIMED_TENSORS, common_frame_rate
from asrdata.model.timed import SUPERVISIONS_FIELD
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
    """Cut each clip that is longer than `seconds` into several samples, called windows.

    The windows have the ids `id@0`, `id@1` and so on. A clip that fits one window stays whole, and keeps its id and any
    text. Put the stage before batching and before `Decode`, which then reads only the span of each window. Each extra
    window raises `added` in the report by one.

    **On a grid**, without `at`, a window starts every `hop_seconds` until one reaches the end of the clip. A transcript
    does not say which words fall in which window, so a window's `text` is `None`. Its segments still follow the cut.

    **Between speech**, with `at`, a window runs from the start of some speech to the end of the last segment or word
    that still fits.

    - A window's `text` is what is said in it. Its field `speaker` is set if one person says all of that. Lhotse's field
      `supervisions` is dropped, because it describes the whole cut.
    - Every word lands in exactly one window. A stretch with no speech makes no window. A clip that gives no window is
      filtered, with a warning if it was given no segments.
    - Segments that overlap stay together. A run of them that is longer than a window is cut between its words. If
      speakers overlap so densely that they share no pause, the windows overlap by a word.
    - Such a run without word timings is left out, and noted in the report. A window of other speakers' words still has
      the segment that was left out, but without its text.
    - A segment that is cut keeps its own spelling and punctuation if most of its words can be found in its text.
      Otherwise its words are joined by spaces.

    **Memory.** With `at`, the option `window_rows` counts the resulting samples and not the recordings: the engine
    plans about half that many at a time. It estimates the length of a recording from the first shard of each file, or
    of the first file if there are over 16. On a stream, `window_rows` still counts rows. Until `Decode`, segments stay
    encoded or in their index, and `sample.segments` is a sequence that decodes them when it is read.

    Args:
        seconds: The greatest length of a window.
        hop_seconds: On a grid, the time from the start of one window to the start of the next. Without it, the windows
            lie end to end.
        min_seconds: On a grid, a last window that is shorter than this, and than the others, is left out and noted in
            the report.
        keep_text: On a grid, give each window the text of the whole clip. That suits a label, such as a language.
        probability: The chance that a clip is cut.
        at: `"segments"` cuts between segments, and `"words"` also between the words of a segment, which fills the
            windows better. It cannot be used with `hop_seconds` or `keep_text`.

    Examples:
        ```python
        words = ad.Segment(28.0, 29.5, "good"), ad.Segment(30.5, 31.5, "morning")
        talk = [ad.Segment(1.0, 4.0, "Hello.", "A"), ad.Segment(28.0, 31.5, "Good morning!", "B", words)]
        meeting = ad.Pipeline([ad.Sample("meeting", duration=3600, segments=talk)])

        first, second = meeting.then(ad.CutWindows(30, at="segments"))
        assert (first.text, second.text) == ("Hello.", "Good morning!")
        assert (second.offset, second.segments[0].words[1].start) == (28.0, 2.5)
        ```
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
    """Make one sample of each segment, with the text and the speaker of that segment.

    A segment of a Lhotse cut also gets the language, gender and custom fields of its supervision.

    The samples have the ids `id@0`, `id@1` and so on. A clip that was given no segments passes unchanged, and one in
    which nobody speaks is filtered. Put the stage before batching and before `Decode`. The option `window_rows` counts
    the resulting samples, as it does for `CutWindows` with `at`.

    Examples:
        ```python
        talk = [ad.Segment(1.0, 4.0, "Hello.", "A"), ad.Segment(5.0, 6.5, "Hi!", "B")]
        first, second = ad.Pipeline([ad.Sample("call", duration=60, segments=talk)]).then(ad.SplitSegments())
        assert (second.id, second.text, second.fields["speaker"], second.offset) == ("call@1", "Hi!", "B", 5.0)
        ```
    """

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
                parts = list(map(speech.cut, speech.each_segment()))
                yield from _counted(_numbered(sample, _as_supervised(parts, sample)))


def _as_supervised(parts: list[Sample], whole: Sample) -> list[Sample]:
    """Give each segment of a Lhotse cut, in place, the language, gender and custom fields of its own supervision."""
    given = whole._own_fields().get(SUPERVISIONS_FIELD) if SUPERVISIONS_FIELD in held_fields(whole) else None
    if not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
        return parts
    by_speaker = groupby(lambda each: str(each.get("speaker")), given)
    by_text = groupby(lambda each: (str(each.get("speaker")), str(each.get("text"))), given)
    for part in parts:
        speaker = str((fields := held_fields(part)).get("speaker"))
        spoken = by_speaker.get(speaker, [])
        own = by_text.get((speaker, str(part.text))) or [s for s in spoken if str(part.text) in str(s.get("text"))]
        language, gender, custom = (_agreed(own or spoken, key) for key in ("language", "gender", "custom"))
        part.language = str(language) if language else part.language
        fields |= (custom if isinstance(custom, dict) else {}) | ({"gender": str(gender)} if gender else {})
    return parts


def _agreed(supervisions: list[dict[str, Any]], key: str) -> Any:
    values = [each.get(key) for each in supervisions]
    return values[0] if values and values.count(values[0]) == len(values) else None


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

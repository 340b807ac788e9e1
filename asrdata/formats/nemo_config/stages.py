"""What NeMo's readers do to samples, where no public stage does the same."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from asrdata.errors import DataError
from asrdata.formats.shared.rows import as_float, as_text
from asrdata.model.compact import held_fields, with_fields
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.segments import SAME_SECONDS, UNTIMED, Segment, Untimed, text_of
from asrdata.model.stage import SampleStage, Stage
from asrdata.model.timed import SUPERVISIONS_FIELD
from asrdata.stages.decode import OWN_CHANNEL, Decode
from asrdata.stages.duration import Truncate, with_duration
from asrdata.stages.edits import edited, edits_of, own_edits
from asrdata.stages.edits.steps import Cut
from asrdata.stages.inputs import audio_of
from asrdata.stages.windows import CutWindows
from asrdata.storage.table import malformed
from asrdata.validation import Text

_STATUS, _ALT_TEXT = "validation_status", "alt_text"
_ABOUT_AUDIO = (OWN_CHANNEL, _STATUS, "speaker", "gender", "recording_id")
"""The fields of a row that are also true of its other texts."""
_LEAST_SHARE, _EDGE = 0.01, 0.001
"""Lhotse's limits: for the overlap of a supervision with a window, and in seconds for one that lies within it."""
_FRAME, _HOP = 2048, 512
_SILENT_SHARE, _LEAST_POWER = 1e-6, 1e-10


@dataclass(frozen=True)
class KeepStatus(Stage):
    """Leave out the rows that have a `validation_status` other than `keep`."""

    keep: str = "pass"

    revision = 1

    @property
    def traits(self) -> Trait:
        return Trait.IMPLIED if self.keep == "pass" else Trait.NONE

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        filtered = current().report.filtered
        for sample in items:
            if held_fields(sample).get(_STATUS, self.keep) == self.keep:
                yield sample
            else:
                filtered[_STATUS] += 1


@dataclass(frozen=True)
class ExpandAltText(Stage):
    """After each row, give one more sample for each entry of its `alt_text`, with the id `id@name`."""

    channel_field: str | None = None

    revision = 1
    traits = Trait.IMPLIED

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context = current()
        for sample in items:
            if held_fields(sample).get(_ALT_TEXT) is None:
                yield sample
                continue
            try:
                samples = self._expanded(sample)
            except DataError as error:
                context.fail(error, sample)
                continue
            context.report.added += len(samples) - 1
            yield from samples

    def _expanded(self, sample: Sample) -> list[Sample]:
        fields = dict(sample.fields)
        if not isinstance(entries := fields.pop(_ALT_TEXT), dict):
            raise malformed(f"alt_text is {entries!r:.80}, not a mapping of names to a text and a lang")
        shared = {key: value for key, value in fields.items() if key in (*_ABOUT_AUDIO, self.channel_field)}
        samples = [sample.replace(fields=fields)]
        for name, entry in entries.items():
            if entry is None:  # a Parquet column has every name in every row
                continue
            if not isinstance(entry, dict) or entry.get("text") is None:
                raise malformed(f"the entry {name!r} of alt_text is {entry!r:.80}, which has no text")
            own = shared | entry
            text, language = as_text("text", own.pop("text")), as_text("lang", own.pop("lang", None))
            other = sample.replace(id=f"{sample.id}@{name}", text=text, language=language, fields=own)
            samples.append(other.replace(segments=UNTIMED))  # they time the row's own text
        return samples


@dataclass(frozen=True)
class LanguageFrom(SampleStage):
    """Take the language from a field, where a sample has it."""

    lang_field: Text

    traits = Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        language = as_text(self.lang_field, held_fields(sample).get(self.lang_field))
        return sample.replace(language=language) if language else sample


@dataclass(frozen=True)
class KeepInFields(SampleStage):
    """Put the text and the language back among the fields, where prompts look for a slot such as `target_lang`."""

    text_field: str = "text"
    lang_field: str = "lang"

    traits = Trait.ONE_TO_ONE | Trait.IMPLIED

    def apply(self, sample: Sample) -> Sample:
        fields = {}
        if self.text_field != "text" and sample.text is not None:
            fields[self.text_field] = sample.text
        if self.lang_field != "lang" and sample.language is not None:
            fields[self.lang_field] = sample.language
        return with_fields(sample, fields)


@dataclass(frozen=True)
class DecodeCuts(Decode):
    """`Decode`, where an index counts the channels of a cut and not those of its file."""

    stored_name = "Decode"
    revision = 1

    def _channel(self, sample: Sample) -> int | str:
        channel = super()._channel(sample)
        if (own := held_fields(sample).get(OWN_CHANNEL)) is None:
            return channel
        if isinstance(channel, int) and channel > 0:
            message = f"channel_selector asks for channel {channel}, but the cut has only one, which counts as 0"
            raise DataError(message, reason="no such channel")
        return int(own)


@dataclass(frozen=True)
class CutSupervisedWindows(CutWindows):
    """`CutWindows`, where a window has the text of the supervisions that it overlaps, or without `keep_text` holds."""

    stored_name = "CutWindows"

    def _on_grid(self, sample: Sample, duration: float) -> list[Sample]:
        windows = super()._on_grid(sample, duration)
        return _with_supervised_text(sample, duration, windows, _LEAST_SHARE if self.keep_text else None)


@dataclass(frozen=True)
class TruncateSupervised(Truncate):
    """`Truncate`, where the part has the text of the supervisions that it overlaps."""

    stored_name = "Truncate"

    def _cut(self, sample: Sample) -> Sample:
        (sample, duration), part = with_duration(sample), super()._cut(sample)
        return _with_supervised_text(sample, duration, [part], 0)[0] if duration > self.max_seconds else part


@dataclass(frozen=True)
class TruncateHolding(Truncate):
    """`Truncate`, where the part has the text of the supervisions that it holds whole."""

    def _cut(self, sample: Sample) -> Sample:
        (sample, duration), part = with_duration(sample), super()._cut(sample)
        if duration <= self.max_seconds:
            return part
        return _with_supervised_text(sample, duration, [part.replace(text=None)], None)[0]


def _with_supervised_text(sample: Sample, duration: float, parts: list[Sample], share: float | None) -> list[Sample]:
    """Give each part, which its latest edit has cut from `sample`, the text of the supervisions that Lhotse keeps.

    Those overlap it by more than that `share` of the shorter of the two. With None, they lie within it.
    """
    if type(sample.segments) is Untimed or sample.text is None:
        if parts and parts[0].text:
            current().account.note("cut row whose parts keep all of its text", sample)
        return parts
    segments = _uncut_segments(sample, duration) if share is None else list(sample.segments)

    def text(start: float, end: float) -> str | None:
        if share is None:
            return text_of(each for each in segments if each.start >= start - _EDGE and each.end <= end + _EDGE)
        return text_of(each for each in segments if _overlaps(each, start, end, share)) or ""

    return [part.replace(text=text(*own_edits(part)[-1].time_map(duration)[:2])) for part in parts]


def _overlaps(segment: Segment, start: float, end: float, share: float) -> bool:
    least = max(share * min(segment.end - segment.start, end - start), SAME_SECONDS)
    return segment.end - start > least and end - segment.start > least


def _uncut_segments(sample: Sample, duration: float) -> list[Segment]:
    """Without those that were clipped at an edge of their cut, which only its list of supervisions tells."""
    if not isinstance(listed := sample._own_fields().get(SUPERVISIONS_FIELD), list):
        return list(sample.segments)
    seconds = edits_of(sample).whole[1] or duration
    inside = [
        each.get("text")
        for each in listed
        if isinstance(each, dict)
        and -_EDGE <= as_float(each.get("start")) <= seconds + _EDGE - as_float(each.get("duration"))
    ]
    if len(inside) == len(listed):
        return list(sample.segments)
    return [each for each in sample.segments if each.text in inside or _EDGE < each.start < each.end < duration - _EDGE]


@dataclass(frozen=True)
class TrimSilence(SampleStage):
    """Cut off the frames at both ends that are 60 dB or more below the clip's loudest, as `librosa.effects.trim`."""

    scope = Scope.LOAD
    on_clips = True
    traits = Trait.ONE_TO_ONE | Trait.SHORTENS | Trait.MAY_USE_AUDIO

    def apply(self, sample: Sample) -> Sample:
        audio, rate = audio_of(sample, "trim_silence")
        centred = torch.constant_pad_nd(audio.square(), (_FRAME // 2, _FRAME // 2))
        power = centred.unfold(-1, _FRAME, _HOP).mean(-1).clamp(min=_LEAST_POWER)
        loud = (power > power.max() * _SILENT_SHARE).nonzero()[:, -1]
        if not len(loud):  # the audio is not finite
            return sample
        start, end = int(loud.min()) * _HOP, (int(loud.max()) + 1) * _HOP
        return edited(sample, Cut((end - start) / rate, skip=start / rate))

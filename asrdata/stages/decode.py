"""Decoding audio."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import torch
from msgspec import Meta

from asrdata.audio.decode import Frames, locate, open_recording, read_frames, read_resampled, select_channel
from asrdata.audio.recording import Recording, check_size
from asrdata.audio.transform import Transform
from asrdata.audio.wav import Pcm16
from asrdata.errors import ConfigError, DataError
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Edits, Sample, Span, place
from asrdata.model.segment_fields import refuse_unfollowed
from asrdata.model.stage import Decoding, SampleStage
from asrdata.stages.edits import Cut, Join, Speed, as_stated, clips_of, edits_of, resampled
from asrdata.storage.blob import Blob
from asrdata.storage.parquet import Cell
from asrdata.storage.ranges import Range, Read, whole_member
from asrdata.storage.sources import as_blob
from asrdata.validation import check_integer, check_text

BYTES_A_SECOND = 48_000
"""A guess at the size of audio that has not been fetched yet."""
OWN_CHANNEL = "_channel"
"""The field that says which channel of its file a sample is. `Decode` then takes that channel, and not the mean."""
WITHOUT_FIELD = "row without the channel field"
"""How the note begins for a row that lacks the field which `channel` names."""


@dataclass(frozen=True)
class Decode(SampleStage, in_recipes=True):
    """Fill `audio` from `source`, at `sample_rate` or else at the file's own rate.

    `channel` is "mean", an index from 0, "all" for `(C, T)`, or the name of a field that holds one of those. A row
    without that field gets the default.
    """

    sample_rate: Annotated[int, Meta(ge=1_000, le=768_000)] | None = None
    channel: int | str = "mean"
    _into_batch: bool = field(default=False, repr=False, compare=False, kw_only=True)

    scope = Scope.LOAD

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.channel, str):
            check_text("channel", self.channel)
        else:
            check_integer("channel", self.channel, least=0)

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.sample_rate, self.channel, self._field)

    @property
    def _field(self) -> str | None:
        return str(self.channel) if _as_channel(self.channel) is None else None

    def before_collate(self) -> Decode:
        """Let `collate` convert 16-bit WAV straight into the batch, which saves a third of the time."""
        return replace(self, _into_batch=True)

    def check_after(self, earlier: Component) -> None:
        if Trait.CHANGES_SOUND in earlier.traits:
            raise ConfigError(
                f"Decode reads the source afresh, which would undo {earlier.label}: move {earlier.label} after it"
            )

    def remote_reads(self, sample: Sample) -> list[Range | Read]:
        if sample._edits is None and not getattr(sample.source, "is_remote", False):
            return []
        return [read for clip in clips_of(sample) for read in source_reads(clip, self.apply)]

    def apply(self, sample: Sample) -> Sample:
        if sample._edits is None:
            audio, rate, offset = self._read(sample, (sample.offset, sample.duration), [])
            return sample.replace(audio=audio, sample_rate=rate, offset=offset, duration=audio.shape[-1] / rate)
        whole, steps, _ = edits_of(sample)
        left = [step for step in steps if not isinstance(step, Transform)]
        if left and isinstance(left[0], Join):
            (audio, rate), offset = self._join(left.pop(0)), None
        else:
            audio, rate, offset = self._read(sample, whole, left)
        for edit in left:
            audio, offset = edit.apply(audio, rate), edit.span(offset, audio.shape[-1] / rate)[0]
        duration = audio.shape[-1] / rate
        edits = Edits(whole, steps, (offset, duration))  # kept, so that a second Decode gives the same clip
        return sample.replace(audio=audio, sample_rate=rate, offset=offset, duration=duration, _edits=edits)

    def _read(self, sample: Sample, span: Span, edits: list[Any]) -> tuple[Any, int, float | None]:
        """Return the audio, its rate and its offset.

        Leading cuts and changes of speed are removed from `edits` and done here, with one seek and one resampling.
        """
        if sample.source is None:
            raise DataError("it has no source to decode", reason="no audio")
        channel, offset, speed = self._channel(sample), span[0], 1.0
        source = as_blob(sample.source)
        if sample.offset == 0:  # the start of what may be a long recording, so its size decides how it is read
            source = source.for_reading(whole=False)
        recording = as_stated(open_recording(source, whole=not offset and not sample.offset), sample)
        frames = located = locate(recording, *span)
        if span[0] is None:
            refuse_unfollowed(sample, recording.frames / recording.sample_rate, recording.sample_rate)
            if sample.text and located.length < recording.frames:
                current().account.note("duration shorter than the file", sample)
        while edits and isinstance(edits[0], Cut | Speed):
            if isinstance(edit := edits.pop(0), Cut):
                frames = edit.kept(frames, recording.sample_rate, speed)
            else:
                speed *= edit.factor
        if frames != located:
            offset = frames.start / recording.sample_rate

        rate = self.sample_rate or recording.sample_rate
        is_unchanged = not sample._edits and rate == recording.sample_rate and recording.channels == 1
        if self._into_batch and is_unchanged and channel in ("mean", 0) and isinstance(recording, Pcm16):
            check_size(frames.length)
            audio: Any = recording.unconverted(frames.start, frames.length)
        else:
            audio = _audio(recording, frames, channel, rate, speed)
        if frames.clamped:
            current().report.notes["clamped segment"] += 1
        return audio, rate, offset and offset / speed

    def _join(self, join: Join) -> tuple[torch.Tensor, int]:
        decode = replace(self, _into_batch=False).apply
        clips = [decode(join.clips[0])]
        for clip in join.clips[1:]:
            try:
                clips.append(decode(clip))
            except DataError as error:
                error.args = (f"joined with {place(clip)}: {error}",)
                raise
        return join.audio(clips)

    def _channel(self, sample: Sample) -> int | str:
        key, value = self.channel, self.channel
        if isinstance(key, str) and key not in ("mean", "all"):
            value = sample.fields.get(key, key)
            if value is None or (self._field and key not in sample.fields):
                current().account.note(f"{WITHOUT_FIELD} {key!r}", sample)
                key = "mean"
        if key == "mean":
            key, value = OWN_CHANNEL, sample.fields.get(OWN_CHANNEL, "mean")
        if (channel := _as_channel(value)) is None:
            raise DataError(
                f'a channel is "mean", "all", an index or a field, and the field {key!r} holds {value!r}',
                reason="no such channel",
            )
        return channel


def _as_channel(value: object) -> int | str | None:
    if (text := str(value).lower()).isdecimal():
        return int(text)
    return text if text in ("mean", "average", "all") else None


def _audio(recording: Recording, frames: Frames, channel: int | str, rate: int, speed: float) -> torch.Tensor:
    if channel == "all":
        return resampled(read_frames(recording, frames), recording.sample_rate, rate, speed)
    index = channel if isinstance(channel, int) else None
    if speed == 1 and (samples := read_resampled(recording, frames, index, rate)) is not None:
        return torch.from_numpy(samples)
    return resampled(select_channel(read_frames(recording, frames), index), recording.sample_rate, rate, speed)


def source_reads(clip: Sample, decode: Callable[[Sample], object] | None = None) -> list[Range | Read]:
    """How to fetch a clip's remote audio. Only a decoder knows where a segment lies, so that is decoded twice."""
    if not isinstance(source := clip.source, Blob) or not source.is_remote:
        return []
    if member := whole_member(source, is_segment=clip.offset is not None):
        return [member]
    size = (
        0 if isinstance(source, Cell) else round(BYTES_A_SECOND * (clip.duration or 10))
    )  # its row group holds a cell
    if clip.offset is None or isinstance(source, Cell):
        return [Read(functools.partial(source.for_reading, whole=True), size)]
    return [Read(functools.partial(decode, clip), size)] if decode else []

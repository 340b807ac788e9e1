"""Loading a sample's extras. Of one that is timed, only the part that the sample's edits keep is read."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from asrdata.audio.decode import Frames, open_recording, to_frames
from asrdata.audio.recording import Floats, Recording, check_size
from asrdata.errors import DataError
from asrdata.model.sample import Sample, place
from asrdata.model.tensors import Extra, ExtraArray, ExtraAudio, type_holding
from asrdata.model.timeline import Placed
from asrdata.stages.edits import as_stated, own_edits, transform_of
from asrdata.stages.edits.following import as_long_as, with_parts
from asrdata.stages.edits.rendering import read_audio, take_leading
from asrdata.stages.edits.steps import exact_edits, time_map
from asrdata.storage.sources import as_blob

_SLACK_SECONDS, _SLACK_FRAMES = 0.05, 2
"""A timed extra may be longer or shorter than its audio by the larger of these, since encoders and models pad."""
_WIDER: dict[str, Any] = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64, "float128": np.float64}
"""For the types that torch cannot pad."""


class Extent(NamedTuple):
    """Where a sample's audio lies in its recording before any edit, in seconds."""

    offset: float
    seconds: float
    recording_seconds: float | None = None
    """None for stored features or codes, whose offset may count in audio that was edited."""

    def start_in(self, seconds: float, slack: float) -> float:
        """Where it starts in an extra that is that long, which covers either the clip or its whole recording."""
        if (error := abs(seconds - self.seconds)) <= slack:
            is_recording = self.recording_seconds is not None and abs(seconds - self.recording_seconds) < error
            return self.offset if is_recording else 0.0
        if self.recording_seconds is not None and abs(seconds - self.recording_seconds) <= slack:
            return self.offset
        is_part = self.recording_seconds and self.recording_seconds > self.seconds + slack
        whole = f", or its whole recording {self.recording_seconds:g} s" if is_part else ""
        raise _wrong_length(f"it lasts {seconds:g} s, but the audio {self.seconds:g} s{whole}")


Decoder = Callable[[Sample], Sample]
ChannelOf = Callable[[Sample, Sample, int], int | str]
"""The channel to take for a sample, from the clip of its aligned audio that has so many."""


def load_extras(sample: Sample, clip: Extent, decode: Decoder, channel_of: ChannelOf) -> None:
    """Fill, in place, the `extras` of a copy. `decode` is for waveforms that are not aligned."""
    sample.extras = dict(sample.extras)
    table = list(sample._attached)
    for number, extra in enumerate(table):
        try:
            table[number] = _load(sample, extra, clip, decode, channel_of)
        except DataError as error:
            error.args = (f"its extra {extra.name!r}: {error}",)
            raise
    sample._attached = tuple(table)


def _load(sample: Sample, extra: Extra, clip: Extent, decode: Decoder, channel_of: ChannelOf) -> Extra:
    if extra.source is None:
        return extra
    if isinstance(extra, ExtraArray):
        return _array(sample, extra, clip)
    other = clip_of(extra)
    if extra.is_timed:
        sample.extras[extra.name] = _aligned(sample, other, clip, channel_of)
        return extra
    try:
        sample.extras[extra.name] = torch.as_tensor(decode(other).audio)
    except DataError as error:
        error.args = (f"{place(other)}: {error}" if other.origin else str(error),)
        raise
    if other.origin:  # another row of the corpus
        sample.fields = sample.fields | {f"{extra.name}_id": other.id, f"{extra.name}_text": other.text}
    return extra._replace(source=other)


def clip_of(extra: ExtraAudio) -> Sample:
    assert extra.source is not None
    return extra.source() if callable(extra.source) else extra.source


def _aligned(sample: Sample, other: Sample, clip: Extent, channel_of: ChannelOf) -> torch.Tensor:
    """The sample's edits, on the same span of another recording."""
    assert other.source is not None
    recording = as_stated(open_recording(as_blob(other.source), whole=sample.offset is None), other)
    own_rate, edits = recording.sample_rate, exact_edits(own_edits(sample), clip.seconds)
    start = clip.start_in(recording.frames / own_rate, _SLACK_SECONDS)
    frames, speed = take_leading(edits, Frames(to_frames(start, own_rate), to_frames(clip.seconds, own_rate)), own_rate)
    channel, rate = channel_of(sample, other, recording.channels), sample.sample_rate or own_rate
    is_short = frames.start + frames.length > recording.frames
    audio = read_audio(_Padded(recording) if is_short else recording, frames, channel, rate, speed)
    for edit in edits:
        audio = edit.apply(audio, rate)
    sample.sample_rate = rate
    return as_long_as(sample, audio)


class _Padded:
    """A `Recording` that is followed by silence."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.sample_rate, self.channels, self.frames = recording.sample_rate, recording.channels, recording.frames

    def read(self, start: int, count: int) -> Floats:
        samples = np.zeros((count, self.channels), np.float32)
        if start < self.frames:
            read = self._recording.read(start, min(count, self.frames - start))[:count]
            samples[: len(read)] = read
        return samples


def _array(sample: Sample, extra: ExtraArray, clip: Extent) -> ExtraArray:
    assert extra.source is not None
    rows, rate = extra.source.open(whole=sample.offset is None or not extra.is_timed), extra.frame_rate
    if rate is None:
        check_size(math.prod(rows.shape))
        sample.extras[extra.name] = _tensor(rows[:], extra.pad_value)
        return extra
    if not (count := rows.shape[0]):
        raise _wrong_length("it has no frames")
    seconds, slack = count / rate, max(_SLACK_SECONDS, _SLACK_FRAMES / rate) + 1e-6
    is_at_own_speed = (transform := transform_of(sample)) is None or transform.speed == 1
    if extra.source.start is None or not is_at_own_speed:  # only its length can then show at which speed it was made
        start = clip.start_in(seconds, slack)
    elif not -slack <= (start := clip.offset - extra.source.start) <= seconds - clip.seconds + slack:
        covered = f"{seconds:g} s from {extra.source.start:g} s on"
        raise _wrong_length(f"it covers {covered}, but the audio {clip.seconds:g} s from {clip.offset:g} s on")
    start = max(start, 0)
    kept = time_map(own_edits(sample), clip.seconds)
    first = min(math.floor((start + kept.start) * rate), count - 1)
    last = min(math.ceil((start + kept.end) * rate) + math.ceil(slack * rate), count)
    check_size((last - first) * math.prod(rows.shape[1:]))
    shift, ends_with_clip = start - first / rate, abs(start + clip.seconds - seconds) <= slack
    kept = kept._replace(start=kept.start + shift, end=kept.end + shift)
    part = Placed(
        _tensor(rows[first:last], extra.pad_value), clip.seconds + shift if ends_with_clip else math.inf, kept
    )
    return with_parts(sample, extra, [part])


def _tensor(array: NDArray[Any], pad_value: float) -> torch.Tensor:
    """A copy that torch can write to, in a type that holds the padding too."""
    tensor = torch.from_numpy(np.array(array, _WIDER.get(array.dtype.name, array.dtype.name), order="C"))
    return tensor.to(type_holding(tensor.dtype, pad_value))


def _wrong_length(message: str) -> DataError:
    return DataError(message, reason="extra of the wrong length")

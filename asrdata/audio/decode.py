"""From a blob and a span in seconds to samples."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
import soxr

from asrdata.audio.ffmpeg import Ffmpeg, ffmpeg_format
from asrdata.audio.flac import is_flac, open_flac
from asrdata.audio.mp3 import Mp3, open_mp3
from asrdata.audio.mp3.index import first_frame, has_frames
from asrdata.audio.opus import open_opus
from asrdata.audio.recording import Floats, Recording, check_size, empty
from asrdata.audio.sndfile import SndFile
from asrdata.audio.wav import is_wav, open_wav
from asrdata.errors import DataError
from asrdata.storage.blob import Blob, Slice

WHOLE_FILE_SLACK = 0.2
"""With no offset, a duration this close to the file's length, in seconds, means the whole file."""

_HEAD_BYTES = 4096
_MOST_TAGS = 8
_MOST_JUNK_BYTES = 72 << 10
"""The 64 KiB that libsndfile passes over, and a few frames."""


class Frames(NamedTuple):
    start: int
    length: int
    clamped: bool = False
    """The span ran past the end of the recording."""


def to_frames(seconds: float, sample_rate: int) -> int:
    """Lhotse's rounding: to 8 decimals, which absorbs float error, and then halves upward."""
    exact = seconds * sample_rate
    if 0.4999 < exact % 1 < 0.5:  # `round` is slow, and matters only here
        exact = round(exact, 8)
    return math.floor(exact + 0.5)


def open_recording(blob: Blob, *, whole: bool = False) -> Recording:
    """Read the header. `whole` says that the rest will be wanted too, so a small file takes one read."""
    blob = blob.for_reading(whole=whole)
    head = blob.read(0, _HEAD_BYTES)
    if not head:
        raise empty("the audio file is empty")
    for _ in range(_MOST_TAGS):
        if head[:3] != b"ID3" or len(head) < 10:
            break
        size = (20 if head[5] & 0x10 else 10) + sum(byte << 7 * i for i, byte in enumerate(reversed(head[6:10])))
        size += len(padded := blob.read(size, _HEAD_BYTES)) - len(padded.lstrip(b"\0"))
        blob = Slice(blob, size, max(blob.size - size, 0))
        head = blob.read(0, _HEAD_BYTES)
    recording = _open(blob, head)
    if not recording.frames:
        raise empty("the audio has no samples")
    return recording


def _open(blob: Blob, head: bytes) -> Recording:
    """By content, whatever the file is called."""
    if is_wav(head):
        return open_wav(blob, head)
    if is_flac(head):
        return open_flac(blob, head)
    if head.startswith(b"\xff") and not has_frames(head, 0, 2) and (mp3 := _mp3_after_junk(blob)):
        return mp3  # its first bytes could be taken for a header of MP3 or AAC
    if format := ffmpeg_format(head):
        return Ffmpeg.open(blob, format)
    try:
        file = SndFile.open(blob)
    except DataError as error:
        if error.reason == "damaged audio" and (mp3 := _mp3_after_junk(blob)):
            return mp3
        raise
    if file.format == "MP3":
        return open_mp3(file)
    return open_opus(file) if file.format == "OPUS" else file


def _mp3_after_junk(blob: Blob) -> Recording | None:
    """An MP3 that begins with padding or inside a frame. libsndfile finds one only in a file that is named .mp3."""
    if not (start := first_frame(blob.read(0, _MOST_JUNK_BYTES))):
        return None
    return open_mp3(SndFile.open(Slice(blob, start, blob.size - start)))


def locate(recording: Recording, offset: float | None, duration: float | None) -> Frames:
    """The frames that an offset and a duration stand for."""
    rate, total = recording.sample_rate, recording.frames
    start = to_frames(offset or 0, rate)
    if not 0 <= start < total:
        raise DataError(
            f"the segment starts at {offset} s, {'past the end' if start > 0 else 'before the start'} "
            f"of the audio ({total / rate:g} s)",
            reason="offset out of range",
        )
    if duration is None:
        return Frames(start, total - start)
    length = to_frames(duration, rate)
    if offset is None and abs(length - total) <= WHOLE_FILE_SLACK * rate:
        return Frames(0, total)
    if length < 1:
        raise empty(f"a duration of {duration} s holds no sample")
    return Frames(start, min(length, total - start), clamped=length > total - start)


def crop(frames: Frames, most: int, position: float) -> Frames:
    """At most `most` of the frames: the first at position 0, the last at 1."""
    spare = max(frames.length - most, 0)
    return Frames(frames.start + round(spare * position), frames.length - spare, frames.clamped)


def read_frames(recording: Recording, frames: Frames) -> Floats:
    """`(T, channels)`."""
    check_size(frames.length * recording.channels)
    samples = recording.read(frames.start, frames.length)
    if not len(samples):
        raise empty("no sample decodes")
    return samples


def read_resampled(recording: Recording, frames: Frames, channel: int | None, rate: int) -> Floats | None:
    """`read_frames`, `select_channel` and `resample` in one, where that is faster. Otherwise None."""
    if not isinstance(recording, Mp3):
        return None
    check_size(frames.length * recording.channels)
    to_mono = functools.partial(select_channel, channel=channel)
    return recording.read_resampled(frames.start, frames.length, rate, to_mono)


def select_channel(samples: Floats, channel: int | None) -> Floats:
    """One channel of `(T, channels)`, or with None their mean."""
    channels = samples.shape[1]
    if channel is None and channels > 1:
        # `mean` is slow along a short axis, and a matrix product would start BLAS's threads in every worker.
        total: Floats = functools.reduce(np.add, samples.T)
        return np.multiply(total, np.float32(1 / channels), out=total)
    if channel is not None and channel >= channels:
        raise DataError(f"there is no channel {channel}: the audio has {channels}", reason="no such channel")
    return np.ascontiguousarray(samples[:, channel or 0])


def resample(samples: Floats, source_rate: float, target_rate: float) -> Floats:
    """Along the first axis."""
    if source_rate == target_rate:
        return samples
    check_size(int(samples.size * target_rate // source_rate))
    resampled: Floats = soxr.resample(samples, source_rate, target_rate)
    if not len(resampled):
        raise empty(f"no sample is left at {target_rate} Hz")
    return resampled

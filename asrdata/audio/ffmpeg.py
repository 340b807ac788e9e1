"""What libsndfile cannot read, through PyAV: M4A, AAC, WebM, and SPHERE compressed with Shorten."""

from __future__ import annotations

import functools
import gc
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from asrdata.audio.recording import Floats, check_size, damaged, opened
from asrdata.dependencies import require
from asrdata.storage.blob import Blob

# FFmpeg is told the format, so that a file cannot pass itself off as a playlist that names others.
_FORMATS = {
    "mov": re.compile(rb"....ftyp", re.S),
    "matroska": re.compile(rb"\x1a\x45\xdf\xa3"),
    "aac": re.compile(rb"\xff[\xf0\xf1\xf8\xf9]"),
    "nistsphere": re.compile(rb"NIST_1A.{0,1016}embedded-shorten", re.S),
}
_NOT_PCM = re.compile(rb".*sample_coding +-s\d+ +(m?u|a)-?law", re.S | re.I)
_LEAD_SECONDS = 0.5
"""Decoded before a segment and dropped, while the decoder settles."""
_SLACK_SECONDS = 0.15


def ffmpeg_format(head: bytes) -> str | None:
    return next((name for name, magic in _FORMATS.items() if magic.match(head)), None)


@dataclass
class Ffmpeg:
    blob: Blob
    format: str
    sample_rate: int
    channels: int
    frames: int
    exact: bool
    """WebM gives its length in milliseconds, and with the codec's delay."""

    @classmethod
    def open(cls, blob: Blob, format: str) -> Ffmpeg:
        if format == "nistsphere" and _NOT_PCM.match(blob.read(0, 1024)):
            raise damaged(
                "this SPHERE file is mu-law or A-law compressed with shorten, which FFmpeg cannot decode. "
                "Convert it with sph2pipe, as in: sph2pipe -p -f wav in.sph out.wav"
            )
        with audio_stream(blob, format) as (container, stream):
            rate, channels = stream.codec_context.sample_rate, stream.codec_context.channels
            if not rate or not channels:
                raise damaged("the audio has no sample rate or no channel")
            exact = True
            if format in ("mov", "nistsphere") and stream.duration:
                frames = round(stream.duration * stream.time_base * rate)
            elif format == "matroska" and container.duration and len(container.streams) == 1:
                frames, exact = round((container.duration - max(container.start_time or 0, 0)) * rate / 1e6), False
            else:
                frames = sum(frame.samples for frame in container.decode(stream))
            return cls(blob, format, rate, channels, frames, exact)

    def read(self, start: int, count: int) -> Floats:
        slack = round(_SLACK_SECONDS * self.sample_rate)
        end = start + count + (slack if start + count == self.frames and not self.exact else 0)
        check_size((end - start) * self.channels)
        parts = [np.empty((0, self.channels), np.float32)]
        with audio_stream(self.blob, self.format) as (container, stream):
            to_floats = load_av().AudioResampler(format="flt")
            position, frames = self._frames_from(container, stream, start)
            for frame in frames:
                if frame.sample_rate != self.sample_rate or frame.layout.nb_channels != self.channels:
                    raise damaged("the audio changes its sample rate or its channels")
                if position + frame.samples > start:
                    samples = np.concatenate([each.to_ndarray() for each in to_floats.resample(frame)], axis=1)
                    parts.append(samples.reshape(-1, self.channels)[max(start - position, 0) : end - position])
                if (position := position + frame.samples) >= end:
                    break
        if count - sum(map(len, parts)) > (0 if self.format == "nistsphere" else slack):
            raise damaged(f"the audio is cut or damaged: {sum(map(len, parts)):,} of {count:,} frames decode")
        return np.concatenate(parts)

    def _frames_from(self, container: Any, stream: Any, start: int) -> tuple[int, Iterator[Any]]:
        """Frames from at or before `start`, and the position of the first.

        Timestamps may be rounded, so seeking is exact only where all frames but the first have one size.
        """
        frames, rate = container.decode(stream), self.sample_rate
        opening = list(itertools.islice(frames, 2))
        lead = start - round(_LEAD_SECONDS * rate)
        if len(opening) < 2 or lead < rate or stream.codec_context.name not in ("aac", "opus", "libopus"):
            return 0, itertools.chain(opening, frames)
        first, second = opening
        container.seek(second.pts + int((lead - first.samples) / rate / stream.time_base), stream=stream)
        frames = container.decode(stream)
        if (found := next(itertools.islice(frames, 1, None), None)) is None:  # the first may have been trimmed
            return start, frames
        steps = round((found.pts - second.pts) * stream.time_base * rate / second.samples)
        if (position := first.samples + steps * second.samples) > start:
            raise damaged("the audio's index is damaged: seeking overshot")
        return position, itertools.chain([found], frames)


@functools.cache
def _guard_forks() -> None:
    """PyAV leaves garbage that owns threads. A forked worker that collected it would wait for them for ever."""
    os.register_at_fork(after_in_child=gc.freeze)


def load_av() -> Any:
    _guard_forks()
    return require("av", "av", "Reading M4A, AAC, WebM or shortened SPHERE")


@contextmanager
def audio_stream(blob: Blob, format: str) -> Iterator[tuple[Any, Any]]:
    av = load_av()
    try:
        with opened(blob) as file, av.open(file, format=format, metadata_errors="ignore") as container:
            if not container.streams.audio or container.streams.audio[0].codec_context is None:
                raise damaged("the file has no audio stream")
            yield container, container.streams.audio[0]
    except av.FFmpegError as error:
        raise damaged(f"the audio cannot be decoded: {error.strerror}") from error

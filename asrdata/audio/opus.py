"""Ogg Opus. PyAV's build of libopus is about twice as fast as libsndfile's, so it takes whole files if it is there."""

from __future__ import annotations

import functools
import importlib.util
from dataclasses import dataclass

import numpy as np

from asrdata.audio.ffmpeg import audio_stream, load_av
from asrdata.audio.recording import Floats, Recording
from asrdata.audio.sndfile import SndFile, is_chained
from asrdata.errors import DataError, StorageError

_RATE = 48_000
"""FFmpeg decodes at no other."""


@dataclass
class Opus:
    file: SndFile
    sample_rate: int
    channels: int
    frames: int

    def read(self, start: int, count: int) -> Floats:
        """FFmpeg passes over damage. So unless it gives every frame, libsndfile has the last word."""
        if count == self.frames and not is_chained(self.file.blob):
            try:
                if len(samples := self._by_ffmpeg()) == count:
                    return samples
            except StorageError:
                raise
            except DataError:
                pass
        return self.file.read(start, count)

    def _by_ffmpeg(self) -> Floats:
        av = load_av()
        with audio_stream(self.file.blob, "ogg") as (container, stream):
            decoder, fifo = av.CodecContext.create("libopus", "r"), av.AudioFifo()
            decoder.extradata, decoder.options = stream.codec_context.extradata, {"request_sample_fmt": "flt"}
            for packet in container.demux(stream):
                for frame in decoder.decode(packet):
                    frame.pts = None
                    fifo.write(frame)
            whole = fifo.read()
        return np.empty(0, np.float32) if whole is None else whole.to_ndarray().reshape(-1, self.channels)


def open_opus(file: SndFile) -> Recording:
    suits = file.sample_rate == _RATE and file.channels <= 2 and _has_libopus()
    return Opus(file, file.sample_rate, file.channels, file.frames) if suits else file


@functools.cache
def _has_libopus() -> bool:
    return importlib.util.find_spec("av") is not None and "libopus" in load_av().codecs_available

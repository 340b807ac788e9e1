"""FLAC. A whole file goes through dr_flac, which is twice as fast as libsndfile."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from miniaudio import ffi, lib

from asrdata.audio.recording import Floats, check_size, damaged
from asrdata.audio.sndfile import SndFile
from asrdata.storage.blob import Blob

_STREAMINFO_END = 42


@dataclass
class Flac:
    blob: Blob
    sample_rate: int
    channels: int
    frames: int
    seekable: bool

    def read(self, start: int, count: int) -> Floats:
        # dr_flac passes over a frame whose checksum is wrong. Only in a whole file does the length show that.
        if count < self.frames and self.seekable:
            return SndFile.open(self.blob).read(start, count)
        samples = np.empty((self.frames, self.channels), np.float32)
        with _decoder(self.blob) as fill:
            decoded = fill(samples)
        if decoded != self.frames:
            raise damaged(f"the FLAC is cut or damaged: {decoded:,} of its {self.frames:,} frames decode")
        return samples if count == self.frames else samples[start : start + count].copy()


def is_flac(head: bytes) -> bool:
    return head[:4] == b"fLaC"


def open_flac(blob: Blob, head: bytes) -> Flac:
    if len(head) < _STREAMINFO_END or head[4] & 0x7F:
        raise damaged("the FLAC is cut or damaged: it has no stream header")
    packed = int.from_bytes(head[18:26], "big")  # bits: 20 rate, 3 channels, 5 depth, 36 frames
    sample_rate, channels, frames = packed >> 44, (packed >> 41 & 7) + 1, packed & (1 << 36) - 1
    if not sample_rate:
        raise damaged("the FLAC is damaged: its sample rate is 0")
    return Flac(blob, sample_rate, channels, frames or _count_frames(blob, channels), seekable=frames > 0)


def _count_frames(blob: Blob, channels: int) -> int:
    """A file that was written to a pipe has no length in its header."""
    frames, scrap = 0, np.empty((1 << 16, channels), np.float32)
    with _decoder(blob) as fill:
        while decoded := fill(scrap):
            frames += decoded
            check_size(frames * channels)
    return frames


@contextmanager
def _decoder(blob: Blob) -> Iterator[Callable[[Floats], int]]:
    """A function that decodes the next frames into a `(frames, channels)` array, and counts them."""
    data = blob.read()
    handle = lib.ma_dr_flac_open_memory(data, len(data), ffi.NULL)
    if handle == ffi.NULL:
        raise damaged("the FLAC is cut or damaged: its metadata cannot be read")
    try:
        yield lambda out: int(lib.ma_dr_flac_read_pcm_frames_f32(handle, len(out), ffi.from_buffer("float[]", out)))
    finally:
        lib.ma_dr_flac_close(handle)

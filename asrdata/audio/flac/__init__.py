"""FLAC. Our kernel decodes the common shapes, and dr_flac, which is twice as fast as libsndfile, the rest.

dr_flac passes over a frame whose checksum is wrong, and only the length shows that. So it is always given
a run of frames whose length is known.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from miniaudio import ffi, lib

from asrdata.audio.flac.seeking import FrameFinder, first_frame
from asrdata.audio.recording import Floats, check_size, damaged
from asrdata.audio.sndfile import SndFile
from asrdata.native import load_kernels
from asrdata.storage.blob import Blob, BytesBlob

_STREAMINFO_END = 42
_FRAMES_IN_A_BYTE = 65_536 // 8
"""At most: the longest block, of one constant value."""


@dataclass
class Flac:
    blob: Blob
    sample_rate: int
    channels: int
    frames: int
    seekable: bool
    head: bytes
    """Up to the end of the stream header."""

    def read(self, start: int, count: int) -> Floats:
        if count < self.frames and self.seekable:
            segment = self._segment(start, count)
            return SndFile.open(self.blob).read(start, count) if segment is None else segment
        data, samples = self.blob.read(), np.empty((self.frames, self.channels), np.float32)
        if self._by_kernel(data, first_frame(BytesBlob(data)), samples) is None:
            with _decoder(data) as fill:
                decoded = fill(samples)
            if decoded != self.frames:
                raise damaged(f"the FLAC is cut or damaged: {decoded:,} of its {self.frames:,} frames decode")
        return samples if count == self.frames else samples[start : start + count].copy()

    def _segment(self, start: int, count: int) -> Floats | None:
        """From the blocks that hold it. None if they vary in size, cannot be found or do not all decode."""
        least, size = struct.unpack_from(">HH", self.head, 8)
        if least != size or not size:
            return None
        blocks = -(-self.frames // size)
        first, end = max(min(start // size, blocks - 2), 0), -(-(start + count) // size)
        if end == blocks - 1:  # the last frame cannot be found by its header
            end = blocks
        finder = FrameFinder(self.blob, blocks)
        if (begin := finder.offset(first)) is None or (stop := finder.offset(end)) is None or stop <= begin:
            return None
        wanted = min(end * size, self.frames) - first * size
        data, samples = self.blob.read(begin, stop - begin), np.empty((wanted + 1, self.channels), np.float32)
        if self._by_kernel(data, 0, samples[:wanted]) != len(data):
            with _decoder(b"fLaC\x80" + self.head[5:] + data) as fill:
                if fill(samples) != wanted:
                    return None
        return samples[start - first * size :][:count]

    def _by_kernel(self, data: bytes, start: int, samples: Floats) -> int | None:
        """Fill `samples` from the frames at byte `start`, and return where they end. None leaves it to dr_flac."""
        most_size, packed = struct.unpack_from(">H8xH", self.head, 10)
        depth = (packed >> 4 & 31) + 1
        if depth not in (8, 16) or self.channels > 2 or not (kernel := load_kernels("asrdata.audio.flac.kernel")):
            return None
        end: int | None = kernel.decode(data, start, depth, most_size, samples)
        return end


def is_flac(head: bytes) -> bool:
    return head[:4] == b"fLaC"


def open_flac(blob: Blob, head: bytes) -> Flac:
    if len(head) < _STREAMINFO_END or head[4] & 0x7F:
        raise damaged("the FLAC is cut or damaged: it has no stream header")
    packed = int.from_bytes(head[18:26], "big")  # bits: 20 rate, 3 channels, 5 depth, 36 frames
    sample_rate, channels, frames = packed >> 44, (packed >> 41 & 7) + 1, packed & (1 << 36) - 1
    if not sample_rate:
        raise damaged("the FLAC is damaged: its sample rate is 0")
    if frames > blob.size * _FRAMES_IN_A_BYTE:
        raise damaged(f"the FLAC is cut or damaged: {blob.size:,} bytes cannot hold the {frames:,} frames it promises")
    total = frames or _count_frames(blob, channels)
    return Flac(blob, sample_rate, channels, total, seekable=frames > 0, head=head[:_STREAMINFO_END])


def _count_frames(blob: Blob, channels: int) -> int:
    """A file that was written to a pipe has no length in its header."""
    frames, scrap = 0, np.empty((1 << 16, channels), np.float32)
    with _decoder(blob.read()) as fill:
        while decoded := fill(scrap):
            frames += decoded
            check_size(frames * channels)
    return frames


@contextmanager
def _decoder(data: bytes) -> Iterator[Callable[[Floats], int]]:
    """A function that decodes the next frames into a `(frames, channels)` array, and counts them."""
    handle = lib.ma_dr_flac_open_memory(data, len(data), ffi.NULL)
    if handle == ffi.NULL:
        raise damaged("the FLAC is cut or damaged: its metadata cannot be read")
    try:
        yield lambda out: int(lib.ma_dr_flac_read_pcm_frames_f32(handle, len(out), ffi.from_buffer("float[]", out)))
    finally:
        lib.ma_dr_flac_close(handle)

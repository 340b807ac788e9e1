"""FLAC, through dr_flac, which is twice as fast as libsndfile.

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

from asrdata.audio.recording import Floats, check_size, damaged
from asrdata.audio.sndfile import SndFile
from asrdata.storage.blob import Blob

_STREAMINFO_END = 42
_FRAMES_IN_A_BYTE = 65_536 // 8
"""At most: the longest block, of one constant value."""
_PROBE_BYTES = 48 << 10
_MOST_PROBES = 20
_MOST_BLOCKS = 100
_HEADER_BYTES = 16
_SYNC = b"\xff\xf8"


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
        samples = np.empty((self.frames, self.channels), np.float32)
        with _decoder(self.blob.read()) as fill:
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
        finder = _FrameFinder(self.blob, blocks)
        if (begin := finder.offset(first)) is None or (stop := finder.offset(end)) is None or stop <= begin:
            return None
        wanted = min(end * size, self.frames) - first * size
        samples = np.empty((wanted + 1, self.channels), np.float32)
        with _decoder(b"fLaC\x80" + self.head[5:] + self.blob.read(begin, stop - begin)) as fill:
            return samples[start - first * size :][:count] if fill(samples) == wanted else None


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


def _crc_table() -> bytes:
    table = list(range(256))
    for _ in range(8):
        table = [(value << 1 ^ (7 if value & 0x80 else 0)) & 0xFF for value in table]
    return bytes(table)


_CRC = _crc_table()


class _FrameFinder:
    """Finds frames by number, in a read or two, in a stream whose `count` frames have one size.

    Audio may look like a frame's header, so callers must verify the result.
    """

    def __init__(self, blob: Blob, count: int) -> None:
        self._blob, start = blob, 4
        for _ in range(_MOST_BLOCKS):  # of metadata
            header = blob.read(start, 4)
            start += 4 + int.from_bytes(header[1:], "big")
            if header[:1] >= b"\x80":
                break
        first = blob.read(start, _HEADER_BYTES)
        # The first frame must have the number 0, or libsndfile would seek to the wrong place too.
        if first[:2] == _SYNC and _frame_number(first.ljust(_HEADER_BYTES)):
            raise damaged("the FLAC was cut out of a longer one, whose frame numbers it still has; re-encode it")
        self._opening = first[:3]  # the sync code, the frame size and the rate: only the last frame's differ
        self._offsets = {0: start, count: blob.size}

    def offset(self, number: int) -> int | None:
        """The position in bytes of any frame but the last. `count` stands for the end of the stream."""
        offsets = self._offsets
        for _ in range(_MOST_PROBES):
            if number in offsets or len(self._opening) < 3:
                break
            low, high = max(n for n in offsets if n < number), min(n for n in offsets if n > number)
            guess = offsets[low] + (offsets[high] - offsets[low]) * (number - low) // (high - low)
            for found, offset in self._headers(max(guess - _PROBE_BYTES // 2, offsets[low])):
                if low < found < high and offsets[low] < offset < offsets[high]:
                    offsets[found] = offset
        return offsets.get(number)

    def _headers(self, start: int) -> Iterator[tuple[int, int]]:
        data, at = self._blob.read(start, _PROBE_BYTES), -1
        while (at := data.find(self._opening, at + 1, -_HEADER_BYTES)) >= 0:
            if (number := _frame_number(data[at : at + _HEADER_BYTES])) is not None:
                yield number, start + at


def _frame_number(header: bytes) -> int | None:
    """The frame's number, which is coded as in UTF-8, if the header's checksum holds."""
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, end = header[4] & 0x7F >> ones, 4 + max(ones, 1)
    for byte in header[5:end]:
        number = number << 6 | byte & 0x3F
    end += {6: 1, 7: 2}.get(header[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)
    crc = 0
    for byte in header[: end + 1]:
        crc = _CRC[crc ^ byte]
    return None if crc else number

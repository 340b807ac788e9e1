"""RIFF WAV. 16-bit PCM needs no decoder: one read and one multiplication."""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.recording import Floats, Recording, damaged
from asrdata.audio.sndfile import SndFile
from asrdata.errors import StorageError
from asrdata.storage.blob import Blob, BytesBlob, Slice

_PCM, _EXTENSIBLE = 1, 0xFFFE
_MAX_CHUNKS = 1000
_SCALE = np.float32(1 / 32768)


@dataclass(slots=True)
class Unconverted:
    """16-bit samples that stand in for a tensor of floats, until there is a place for those in a batch."""

    integers: NDArray[np.int16]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.integers.shape

    def convert_into(self, out: Floats) -> None:
        out[:] = self.integers
        out *= _SCALE


@dataclass
class Pcm16:
    blob: Blob
    data_start: int
    sample_rate: int
    channels: int
    frames: int

    def read(self, start: int, count: int) -> Floats:
        samples = np.empty(count * self.channels, np.float32)
        self.unconverted(start, count).convert_into(samples)
        return samples.reshape(-1, self.channels)

    def unconverted(self, start: int, count: int) -> Unconverted:
        width = 2 * self.channels
        data = self.blob.view(self.data_start + start * width, count * width)
        if len(data) < count * width:
            raise StorageError(f"{self.blob} became shorter while it was being read")
        return Unconverted(np.frombuffer(data, "<i2"))


def is_wav(head: bytes) -> bool:
    return head[:4] == b"RIFF" and head[8:12] == b"WAVE"


def open_wav(blob: Blob, head: bytes) -> Recording:
    fmt, start, declared = _find_chunks(blob, head)
    code, channels, sample_rate, _, width, bits = struct.unpack_from("<HHIIHH", fmt)
    if code == _EXTENSIBLE:
        code = int.from_bytes(fmt[24:26], "little")
    present = blob.size - start
    if _is_placeholder(declared, width, riff_size=int.from_bytes(head[4:8], "little"), data_start=start):
        if not declared:  # libsndfile knows the other placeholders
            blob = BytesBlob(b"RIFF\xff\xff\xff\xff" + blob.read(8, start - 12) + b"\xff" * 4 + blob.read(start))
        declared = present
    if declared > present:
        raise damaged(f"the WAV is cut: its header promises {declared:,} bytes of audio, it has {present:,}")
    if code == _PCM and bits == 16 and channels and width == 2 * channels and 0 < sample_rate < 1 << 31:
        return Pcm16(blob, start, sample_rate, channels, declared // width)
    end = start + declared + declared % 2  # libsndfile would take what follows for more chunks, even stray bytes
    return SndFile.open(Slice(blob, 0, end) if end < blob.size else blob)


def _find_chunks(blob: Blob, head: bytes) -> tuple[bytes, int, int]:
    """The format chunk, and the start and declared size of the data."""

    def read(start: int, size: int) -> bytes:
        return head[start : start + size] if start + size <= len(head) else blob.read(start, size)

    fmt, position = b"", 12
    for _ in range(_MAX_CHUNKS):
        if len(header := read(position, 8)) < 8:
            break
        name, size = struct.unpack("<4sI", header)
        position += 8
        if name == b"data":
            if len(fmt) < 16:
                raise damaged("the WAV has no valid format chunk before its data")
            return fmt, position, size
        if name == b"fmt ":
            fmt = read(position, min(size, 40))
        position += size + size % 2
    raise damaged("the WAV is cut or damaged: it has no data chunk")


def _is_placeholder(declared: int, width: int, riff_size: int, data_start: int) -> bool:
    """Whether the size is what a program writes when it streams and cannot go back to the header."""
    if declared == 0:
        return riff_size + 8 <= data_start or riff_size == 0xFFFFFFFF
    sox = 0x7FFFF000 - 0x7FFFF000 % max(width, 1)
    return declared in (sox, 0x7FFFFFFF, 0x80000000) or declared >= 0xFFFFFF00

"""What the decoders have in common."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from asrdata.errors import DataError
from asrdata.storage.blob import Blob, BlobReader, BytesBlob

Floats = NDArray[np.float32]

MAX_SAMPLES = 1 << 30
"""The most that one clip may decode to, over all its channels: 4 GiB, or 18 hours of 16 kHz mono."""


class Recording(Protocol):
    """An audio file whose header has been read."""

    sample_rate: int
    channels: int
    frames: int

    def read(self, start: int, count: int) -> Floats:
        """`(count, channels)` in ±1. Another number of frames only where the format's header merely estimates them."""


class Unsupported(Exception):
    """A fast path met a rare shape or damage. The file goes to a library, which decodes it or names the fault."""


def damaged(message: str) -> DataError:
    return DataError(message, reason="damaged audio")


def empty(message: str) -> DataError:
    return DataError(message, reason="empty audio")


def check_size(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise DataError(
            f"the audio would decode to {samples:,} samples, beyond the limit of {MAX_SAMPLES:,}; read it in segments",
            reason="audio too large",
        )


class _Reader(BlobReader):
    """Keeps a read error for later, since an exception cannot pass through a C library."""

    error: DataError | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            return super().readinto(buffer)
        except DataError as error:
            self.error = error
            return 0


@contextmanager
def opened(blob: Blob) -> Iterator[BinaryIO]:
    """A file for a decoder. A read error is raised in place of whatever the decoder made of it."""
    reader = _Reader(blob)
    try:
        yield io.BytesIO(blob.data) if isinstance(blob, BytesBlob) else io.BufferedReader(reader, 1 << 16)
    finally:
        if reader.error:
            raise reader.error

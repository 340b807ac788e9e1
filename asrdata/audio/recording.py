"""What the decoders have in common."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from asrdata.errors import DataError

Floats = NDArray[np.float32]

MAX_SAMPLES = 1 << 30
"""The most that one clip may decode to, over all its channels: 4 GiB, or 18 hours of 16 kHz mono."""


class Recording(Protocol):
    """An audio file whose header has been read."""

    sample_rate: int
    channels: int
    frames: int

    def read(self, start: int, count: int) -> Floats:
        """`(count, channels)` in ±1. Fewer frames only where the format's header merely estimates them."""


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

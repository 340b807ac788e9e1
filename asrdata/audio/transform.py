"""A recording at another speed, volume or sample rate, computed only for the part that is read."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from asrdata.audio.decode import Frames, read_frames, resample
from asrdata.audio.recording import Floats, Recording

_ROUNDING_SECONDS = 0.002
"""How far the lengths that a corpus has rounded, once for each change, may be from the true one."""


class Transform(NamedTuple):
    """What a corpus says is done to a file. The offset and duration of its sample count in the result."""

    speed: float
    gain: float
    sample_rate: int
    lowest_rate: float
    """The lowest rate that the audio passes through on the way, which limits its band."""
    end: int
    """The frame at which the sample ends. A result that misses it only by rounding is made to end there."""


class Transformed:
    """A `Recording` as it is after a `Transform`."""

    def __init__(self, original: Recording, transform: Transform) -> None:
        self._original, self._transform = original, transform
        self._played_rate = original.sample_rate * transform.speed
        self._rounding = math.ceil(_ROUNDING_SECONDS * transform.sample_rate)
        self.sample_rate, self.channels = transform.sample_rate, original.channels
        frames = round(original.frames * self.sample_rate / self._played_rate)
        self.frames = transform.end if abs(frames - transform.end) <= self._rounding else frames

    def read(self, start: int, count: int) -> Floats:
        step, total = self._played_rate / self.sample_rate, self._original.frames
        exact = round(start * step, 8)
        nearest = math.ceil(exact - 0.5) if self._transform.speed > 1 else math.floor(exact + 0.5)  # Lhotse's ties
        first = min(nearest, total - 1)
        samples = read_frames(self._original, Frames(first, min(math.ceil(count * step), total - first)))
        rate = self._played_rate
        if self._transform.lowest_rate < min(rate, self.sample_rate):
            samples, rate = resample(samples, rate, self._transform.lowest_rate), self._transform.lowest_rate
        samples = resample(samples, rate, self.sample_rate)[:count]
        if 0 < (missing := count - len(samples)) <= 2 * self._rounding:
            samples = np.pad(samples, ((0, missing), (0, 0)), "edge")
        return samples if self._transform.gain == 1 else samples * np.float32(self._transform.gain)

"""Padding and speed of a stream of batches."""

from __future__ import annotations

import time

from asrdata.model.batch import Batch
from asrdata.model.sample import Sample
from asrdata.model.tensors import TENSORS


class Meter:
    def __init__(self) -> None:
        self.batches = self.samples = 0
        self.audio_seconds = 0.0
        self._used = self._padded = 0.0
        self._start = self._last = time.perf_counter()
        self._first: float | None = None

    def add(self, item: object) -> None:
        self._last = time.perf_counter()
        self._first = self._first or self._last
        if isinstance(item, Batch):
            self.batches += 1
            lengths = _lengths(item)
            self._used += sum(lengths)
            self._padded += max(lengths) * len(lengths)
        if isinstance(item, Batch) and not item.is_filler:
            self.samples += len(item)
            self.audio_seconds += sum(seconds or 0 for seconds in item.durations)
        elif isinstance(item, Sample) and not item.is_filler:
            self.samples += 1
            self.audio_seconds += item.duration or 0

    @property
    def padding(self) -> float:
        """The share of the batches that is padding."""
        return 1 - self._used / self._padded if self._padded else 0.0

    @property
    def wall_seconds(self) -> float:
        return self._last - self._start

    @property
    def speed(self) -> float:
        """Seconds of audio per second of wall time."""
        return self.audio_seconds / max(self.wall_seconds, 1e-9)

    def batching(self) -> str:
        return f"{self.batches:,} batches of {self.samples / self.batches:.1f} samples, {self.padding:.1%} padding"

    def timing(self) -> str:
        first = (self._first or self._start) - self._start
        return (
            f"speed: {_clock(self.audio_seconds)} of audio in {_clock(self.wall_seconds)}, "
            f"{self.speed:,.0f}x real time (first output after {_clock(first)})"
        )


def _lengths(batch: Batch) -> list[float]:
    """The lengths of the tensor that was made last, which is most likely the model's input."""
    for kind in reversed(TENSORS.values()):
        if kind.is_timed and (lengths := getattr(batch, kind.lengths)) is not None:
            return list(lengths.tolist())
    return [seconds or 0 for seconds in batch.durations]


def _clock(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds:,.2f} s"

"""The spectral core: frames, window, FFT, power and filters, in one kernel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.recording import Floats
from asrdata.errors import ConfigError, DataError

Doubles = NDArray[np.float64]

WINDOWS: dict[str, Callable[[int], Doubles]] = {  # all symmetric
    "blackman": np.blackman,
    "hamming": np.hamming,
    "hann": np.hanning,
    "povey": lambda length: np.hanning(length) ** 0.85,
    "rectangular": np.ones,
}

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000


class Spectrum:
    """Filter energies of a signal's frames.

    `filters` is `(count, fft_size // 2 + 1)`. `center` and `emphasis` act within each frame, as in Kaldi.
    A window longer than the FFT is cut to it.
    """

    def __init__(
        self,
        window: Doubles,
        step: int,
        fft_size: int,
        filters: Doubles,
        *,
        center: bool = False,
        emphasis: float = 0.0,
    ) -> None:
        self._length, self._step = len(window), step
        self._window = (window[:fft_size] / 2).astype(np.float32)  # the kernel's power is four times too high
        self._center, self._emphasis = center, emphasis
        if fft_size % 2:  # its bins are the even ones of an FFT twice as long
            fft_size, filters = 2 * fft_size, np.kron(filters, [1, 0]).astype(np.float64)
        self._roots = np.exp(-2j * np.pi * np.arange(fft_size) / fft_size).astype(np.complex64)
        self._radices = np.array(_radices(fft_size // 2), np.int64)
        weights = [np.trim_zeros(row) for row in filters]
        self._starts = (filters != 0).argmax(axis=1)
        self._bounds = np.cumsum([0, *map(len, weights)])
        self._weights = np.concatenate(weights).astype(np.float32)

    def __call__(self, signal: Floats) -> Floats:
        """`(frames, filters)`, for the frames that fit whole in the signal."""
        from asrdata.features.kernels import filter_energies
        from asrdata.features.simd import LANES

        signal = np.require(signal, np.float32, ["C", "W"])
        count = max((len(signal) - self._length) // self._step + 1, 0)
        whole = count - count % LANES
        energies = np.empty((whole + LANES, len(self._starts)), np.float32)
        # The kernel takes frames by the vector, so the last few get a padded copy of their own.
        rest = np.zeros((LANES - 1) * self._step + self._length, np.float32)
        tail = signal[whole * self._step :][: len(rest)]
        rest[: len(tail)] = tail
        frames = self._step, self._window, self._center, self._emphasis
        for part, out in (signal, energies[:whole]), (rest, energies[whole:]):
            filter_energies(part, *frames, self._roots, self._radices, self._starts, self._bounds, self._weights, out)
        return energies[:count]


def _radices(size: int) -> list[int]:
    radices, factor = [], 2
    while size > 1:
        if size % (radix := 4 if size % 4 == 0 else factor):
            factor += 1
        else:
            radices.append(radix)
            size //= radix
    return radices


def load_kernels() -> None:
    """Import Numba now, before any fork, so that no worker has to. Programs without features never do."""
    import asrdata.features.kernels  # noqa: F401


def band_edges(low_hz: float, high_hz: float, sample_rate: int) -> Doubles:
    """The two ends of a filterbank. A `high_hz` of zero or less counts down from half the sample rate."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise DataError(
            f"features need a sample rate from {MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,} Hz, not {sample_rate:,}",
            reason="implausible sample rate",
        )
    high_hz = high_hz if high_hz > 0 else sample_rate / 2 + high_hz
    if not low_hz < high_hz <= sample_rate / 2:
        raise ConfigError(f"filters from {low_hz} to {high_hz} Hz do not fit audio at {sample_rate} Hz")
    return np.array([low_hz, high_hz])


def triangles(edges: Doubles, positions: Doubles) -> Doubles:
    """Filter `j` rises from `edges[j]` to 1 at `edges[j + 1]`, and falls to 0 at `edges[j + 2]`."""
    left, peak, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.where(positions < peak, (positions - left) / (peak - left), (right - positions) / (right - peak))
    return np.where((left <= positions) & (positions < right), slopes, 0.0)

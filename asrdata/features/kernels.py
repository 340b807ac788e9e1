"""The loops on either side of the FFT, compiled by Numba and cached on disk.

They are compiled on import, so that workers forked afterwards inherit them. They start no thread.
"""

from __future__ import annotations

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_REORDER_SUMS = {"reassoc", "contract", "nsz"}


@numba.njit("void(f4[::1], i8, f4[::1], b1, f4, f4[:, ::1])", cache=True, nogil=True, fastmath=_REORDER_SUMS)
def cut_frames(signal: Floats, step: int, window: Floats, center: bool, emphasis: float, out: Floats) -> None:
    """Fill each row of `out` with a frame: less its mean, pre-emphasised within itself, and windowed."""
    length = len(window)
    for index in range(len(out)):
        frame, row = signal[index * step : index * step + length], out[index]
        mean = np.float32(0)
        if center:
            for n in range(length):
                mean += frame[n]
            mean /= np.float32(length)
        # The mean passes through the filter as a constant.
        bias = mean - emphasis * mean
        row[0] = (frame[0] - emphasis * frame[0] - bias) * window[0]
        later, weights, target = frame[1:], window[1:], row[1:]
        for n in range(length - 1):
            target[n] = (later[n] - emphasis * frame[n] - bias) * weights[n]


@numba.njit("void(f4[:, ::1], i8[::1], i8[::1], f4[::1], f4[:, ::1])", cache=True, nogil=True, fastmath=_REORDER_SUMS)
def apply_filters(
    spectra: Floats, starts: NDArray[np.int64], bounds: NDArray[np.int64], weights: Floats, out: Floats
) -> None:
    """Sum the power of `spectra`, whose rows alternate real and imaginary parts, under each filter.

    Filter `f` has `weights[bounds[f]:bounds[f + 1]]` from bin `starts[f]` on. Filters are a few bins wide,
    too few to vectorise over, so the power is transposed and the inner loop runs over frames.
    """
    frames, bins = len(spectra), spectra.shape[1] // 2
    power, row_power = np.empty((bins, frames), np.float32), np.empty(bins, np.float32)
    for frame in range(frames):
        row = spectra[frame]
        for k in range(bins):
            row_power[k] = row[2 * k] * row[2 * k] + row[2 * k + 1] * row[2 * k + 1]
        for k in range(bins):
            power[k, frame] = row_power[k]
    total = np.empty(frames, np.float32)
    for f in range(len(starts)):
        total[:] = 0
        for j in range(bounds[f + 1] - bounds[f]):
            weight, column = weights[bounds[f] + j], power[starts[f] + j]
            for frame in range(frames):
                total[frame] += weight * column[frame]
        for frame in range(frames):
            out[frame, f] = total[frame]

"""The kernel of all spectral features: from a clip to log energies or cepstra, with a frame in each vector lane.

It does the framing, the window, the FFT, the sparse filters, the log and the DCT. There are 16 lanes with AVX-512, and
otherwise 8. It works in one small array of vectors, which stays in cache. It starts no thread.

It is compiled on import, when the first feature stage is built, and cached on disk. Workers that are forked afterwards
inherit it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from asrdata.features.fft import power_spectrum
from asrdata.features.framing import Ends
from asrdata.native.compiling import inline, kernel
from asrdata.native.simd import LANES, aligned, load, log, splat, store, transpose, where_below

_SPARSE = "Tuple((u8[::1], i8[::1], f4[::1]))"
_SIGNATURE = f"""f4[:, ::1](
    f4[::1], i8, i8, i8, i8, i8, f4, f4[::1], b1, f4, b1,
    Tuple((c8[::1], i8[::1], i8[::1])), f4, {_SPARSE}, f4, f4, f4, {_SPARSE}
)"""


@intrinsic
def _sqrt(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), arguments)

    return vector(vector), emit


@inline
def _sample(clip: Any, at: int, size: int, ends: int, emphasis: float) -> Any:
    """At any place, of a clip that zeros fill up to `size`."""
    if ends != Ends.CONSTANT and not 0 <= at < size:
        repeat = int(ends == Ends.SYMMETRIC)
        period = 2 * (size - 1 + repeat)
        at = min(at % period, period - repeat - at % period)
    if not 0 <= at < len(clip):
        return np.float32(0)
    return clip[at] - emphasis * clip[at - 1] if at else clip[0]


@inline
def _fetch(clip: Any, start: int, count: int, size: int, ends: int, emphasis: float, stretch: Any) -> None:
    """Copy `count` samples. Only those at the clip's ends go one by one."""
    first = min(max(1 - start, 0), count)
    last = max(min(len(clip) - start, count), first)
    for n in range(first):
        stretch[n] = _sample(clip, start + n, size, ends, emphasis)
    for n in range(first, last):
        stretch[np.uint64(n)] = clip[np.uint64(start + n)] - emphasis * clip[np.uint64(start + n - 1)]
    for n in range(last, count):
        stretch[n] = _sample(clip, start + n, size, ends, emphasis)


@inline
def _cut_frames(stretch: Any, step: int, length: int, fft_size: int, work: Any) -> None:
    for n in range(0, length, LANES):
        transpose(stretch, n, step, work, n * LANES, LANES)
    for n in range(length, fft_size + 2):
        store(work, n, splat(0))


@inline
def _mean(work: Any, length: int) -> Any:
    a = b = c = splat(0)
    for n in range(0, length, 3):  # three sums, as each addition waits for the one before; zeros follow the frame
        a, b, c = a + load(work, n), b + load(work, n + 1), c + load(work, n + 2)
    return (a + b + c) / splat(length)


@inline
def _energy(work: Any, length: int, mean: Any) -> Any:
    total = splat(0)
    for n in range(length):
        total = total + (load(work, n) - mean) * (load(work, n) - mean)
    return total


@inline
def _shape_frames(work: Any, mean: Any, emphasis: float, window: Any) -> None:
    """Each frame less its mean, pre-emphasised within itself, and windowed."""
    before, factor = load(work, 0) - mean, splat(emphasis)
    for n in range(len(window)):
        sample = load(work, n) - mean
        store(work, n, (sample - factor * before) * splat(window[n]))
        before = sample


@inline
def _dot(matrix: Any, row: int, work: Any, source: int) -> Any:
    (bounds, slots, weights), total = matrix, splat(0)
    for j in range(bounds[row], bounds[row + 1]):
        total = total + splat(weights[j]) * load(work, source + slots[j])
    return total


@kernel(_SIGNATURE, makes_arrays=True)
def features(
    clip: Any, frames: int, step: int, lead: int, pad_to: int, ends: int, clip_emphasis: float, window: Any,
    center: bool, emphasis: float, frame_energy: bool, transform: Any, root_offset: float, filters: Any,
    offset: float, floor: float, silence: float, cepstrum: Any,
) -> Any:  # fmt: skip
    """The arguments are those of `Spectrum` and its `Framing`, with tables for the FFT and the matrices."""
    fft_size, bins, orders = len(transform[0]), len(filters[0]) - 1, len(cepstrum[0]) - 1
    logs, width = fft_size + 2, orders or bins  # the slot after the FFT's holds the energy
    work = aligned(logs + max(bins + orders, fft_size) + LANES, np.float32)
    stretch = np.zeros((LANES - 1) * step + len(window) + LANES, np.float32)
    out = np.empty((frames + LANES) * width + LANES, np.float32)
    for first in range(0, frames, LANES):
        count = (min(frames - first, LANES) - 1) * step + len(window)
        _fetch(clip, first * step - lead, count, max(len(clip), pad_to), ends, clip_emphasis, stretch)
        _cut_frames(stretch, step, len(window), fft_size, work)
        mean = _mean(work, len(window)) if center else splat(0)
        if frame_energy:
            store(work, fft_size, _energy(work, len(window), mean))
        _shape_frames(work, mean, emphasis, window)
        power_spectrum(work, transform[0], transform[1], transform[2])
        if root_offset:
            for slot in transform[2]:
                store(work, slot, _sqrt(load(work, slot) + splat(root_offset)))
        for row in range(bins):
            energy = _dot(filters, row, work, 0) + splat(offset)
            store(work, logs + row, where_below(energy, splat(floor), splat(silence), log(energy)))
        for row in range(orders):
            store(work, logs + bins + row, _dot(cepstrum, row, work, logs))
        result = logs + bins if orders else logs
        for n in range((width - 1) // LANES * LANES, -1, -LANES):  # backwards, over what the last tile spills
            transpose(work, (result + n) * LANES, LANES, out, first * width + n, width)
    return out[: frames * width].reshape(frames, width)

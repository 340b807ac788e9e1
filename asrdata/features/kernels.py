"""The kernel of all spectral features: frames to filter energies, with a frame in each vector lane.

It works in one small array of vectors, which stays in cache. A complex vector takes two slots of it, real then
imaginary. The kernel is compiled on import and cached on disk, so that workers forked afterwards inherit it.
It starts no thread.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from asrdata.features.simd import LANES, gather, load, splat, store

_inline = numba.njit(forceinline=True, error_model="numpy")


@_inline
def _get(work: Any, at: int) -> Any:
    return load(work, 2 * at), load(work, 2 * at + 1)


@_inline
def _put(work: Any, at: int, value: Any) -> None:
    store(work, 2 * at, value[0])
    store(work, 2 * at + 1, value[1])


@_inline
def _times(a: Any, root: Any) -> Any:
    real, imaginary = splat(root.real), splat(root.imag)
    return a[0] * real - a[1] * imaginary, a[0] * imaginary + a[1] * real


@_inline
def _cut_frames(signal: Any, start: int, step: int, window: Any, center: bool, emphasis: float, work: Any) -> None:
    """Each frame less its mean, pre-emphasised within itself, and windowed."""
    total = splat(0)
    for n in range(len(window)):
        sample = gather(signal, start + n, step)
        store(work, n, sample)
        total = total + sample
    mean, factor = total * splat(center / len(window)), splat(emphasis)
    before = load(work, 0) - mean
    for n in range(len(window)):
        sample = load(work, n) - mean
        store(work, n, (sample - factor * before) * splat(window[n]))
        before = sample


@_inline
def _radix_4_pass(work: Any, source: int, target: int, stride: int, groups: int, roots: Any) -> None:
    quarter = stride * groups
    for group in range(groups):
        turn = 2 * stride * group
        root_1, root_2, root_3 = roots[turn], roots[2 * turn], roots[3 * turn]
        for q in range(stride):
            at, to = source + stride * group + q, target + 4 * stride * group + q
            (ar, ai), (br, bi) = _get(work, at), _get(work, at + quarter)
            (cr, ci), (dr, di) = _get(work, at + 2 * quarter), _get(work, at + 3 * quarter)
            ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
            br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
            _put(work, to, (ar + br, ai + bi))
            _put(work, to + stride, _times((cr + di, ci - dr), root_1))
            _put(work, to + 2 * stride, _times((ar - br, ai - bi), root_2))
            _put(work, to + 3 * stride, _times((cr - di, ci + dr), root_3))


@_inline
def _any_pass(work: Any, source: int, target: int, stride: int, groups: int, radix: int, roots: Any) -> None:
    part = stride * groups
    for group in range(groups):
        for k in range(radix):
            for q in range(stride):
                (real, imaginary), turn = _get(work, source + stride * group + q), 0
                for j in range(1, radix):
                    turn += k if turn + k < radix else k - radix
                    term = _times(_get(work, source + stride * group + q + j * part), roots[2 * part * turn])
                    real, imaginary = real + term[0], imaginary + term[1]
                to = target + stride * (radix * group + k) + q
                _put(work, to, _times((real, imaginary), roots[2 * stride * group * k]))


@_inline
def _power(work: Any, source: int, target: int, half: int, roots: Any) -> None:
    """Four times the power of a real signal, from the FFT of its even and odd samples as one complex signal."""
    for k in range(half // 2 + 1):
        (ar, ai), (br, bi) = _get(work, source + k), _get(work, source + (half - k if k else 0))
        even, odd = (ar + br, ai - bi), _times((ai + bi, br - ar), roots[k])
        real, imaginary = even[0] + odd[0], even[1] + odd[1]
        store(work, 2 * target + k, real * real + imaginary * imaginary)
        real, imaginary = even[0] - odd[0], even[1] - odd[1]
        store(work, 2 * target + half - k, real * real + imaginary * imaginary)


def _compiled(function: Any) -> Any:
    signature = "void(f4[::1], i8, f4[::1], b1, f4, c8[::1], i8[::1], i8[::1], i8[::1], f4[::1], f4[:, ::1])"
    try:
        return numba.njit(signature, cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # a read-only container has nowhere to cache it
        return numba.njit(signature, nogil=True, error_model="numpy")(function)


@_compiled
def filter_energies(
    signal: Any, step: int, window: Any, center: bool, emphasis: float, roots: Any, radices: Any,
    starts: Any, bounds: Any, weights: Any, out: Any,
) -> None:  # fmt: skip
    """Fill the rows of `out`, a multiple of `LANES`, whose frames must all lie within `signal`.

    `roots` are the FFT's roots of unity, an even number, and `radices` multiply to half of it.
    Filter `f` has `weights[bounds[f]:bounds[f + 1]]` from bin `starts[f]` on.
    """
    half = len(roots) // 2
    work, energy = np.empty(4 * half * LANES, np.float32), np.empty(LANES, np.float32)
    for first in range(0, len(out), LANES):
        _cut_frames(signal, first * step, step, window, center, emphasis, work)
        for n in range(len(window), 2 * half):
            store(work, n, splat(0))
        source, target, stride = 0, half, 1
        for radix in radices:  # Stockham's FFT, which goes back and forth between two buffers
            if radix == 4:
                _radix_4_pass(work, source, target, stride, half // (4 * stride), roots)
            else:
                _any_pass(work, source, target, stride, half // (radix * stride), radix, roots)
            source, target, stride = target, source, stride * radix
        _power(work, source, target, half, roots)
        for f in range(len(starts)):
            total, bin_slot = splat(0), 2 * target + starts[f] - bounds[f]
            for j in range(np.uint64(bounds[f]), np.uint64(bounds[f + 1])):
                total = total + splat(weights[j]) * load(work, bin_slot + np.int64(j))
            store(energy, 0, total)
            for lane in range(LANES):
                out[np.uint64(first + lane), f] = energy[lane]

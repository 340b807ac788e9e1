"""The kernel's FFT, which works in place on an array of vectors and leaves its bins in digit-reversed order.

A complex vector takes two slots, real then imaginary. `roots` are the roots of unity of twice the FFT's size.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from asrdata.native.compiling import inline
from asrdata.native.simd import load, splat, store

_COS_72, _SIN_72 = math.cos(2 * math.pi / 5), math.sin(2 * math.pi / 5)
_COS_144, _SIN_144 = math.cos(4 * math.pi / 5), math.sin(4 * math.pi / 5)


@inline
def _get(work: Any, at: int) -> Any:
    return load(work, 2 * at), load(work, 2 * at + 1)


@inline
def _put(work: Any, at: int, value: Any) -> None:
    store(work, 2 * at, value[0])
    store(work, 2 * at + 1, value[1])


@inline
def _turned(a: Any, roots: Any, turn: int) -> Any:
    root = roots[np.uint64(turn)]  # unsigned, which spares the test for an index from the end
    real, imaginary = splat(root.real), splat(root.imag)
    return a[0] * real - a[1] * imaginary, a[0] * imaginary + a[1] * real


@inline
def _sum_and_difference(a: Any, b: Any) -> Any:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@inline
def _crossed(a: Any, b: Any) -> Any:
    """`a - ib` and `a + ib`."""
    return (a[0] + b[1], a[1] - b[0]), (a[0] - b[1], a[1] + b[0])


@inline
def _mix(a: Any, x: float, b: Any, y: float) -> Any:
    return a[0] * splat(x) + b[0] * splat(y), a[1] * splat(x) + b[1] * splat(y)


@inline
def _radix_2(work: Any, at: int, span: int) -> Any:
    return _sum_and_difference(_get(work, at), _get(work, at + span))


@inline
def _radix_4(work: Any, at: int, span: int) -> Any:
    (a, c), (b, d) = _radix_2(work, at, 2 * span), _radix_2(work, at + span, 2 * span)
    (y0, y2), (y1, y3) = _sum_and_difference(a, b), _crossed(c, d)
    return y0, y1, y2, y3


@inline
def _radix_5(work: Any, at: int, span: int) -> Any:
    (real, imaginary), (a, c), (b, d) = (
        _get(work, at),
        _radix_2(work, at + span, 3 * span),
        _radix_2(work, at + 2 * span, span),
    )
    near, far = _mix(a, _COS_72, b, _COS_144), _mix(a, _COS_144, b, _COS_72)
    y1, y4 = _crossed((real + near[0], imaginary + near[1]), _mix(c, _SIN_72, d, _SIN_144))
    y2, y3 = _crossed((real + far[0], imaginary + far[1]), _mix(c, _SIN_144, d, -_SIN_72))
    return (real + a[0] + b[0], imaginary + a[1] + b[1]), y1, y2, y3, y4


@inline
def _pass(work: Any, butterfly: Any, blocks: int, span: int, roots: Any) -> None:
    size = len(roots) // 2 // blocks
    for block in range(blocks):  # a block's first butterfly needs no turning, and the last pass has no other
        values = butterfly(work, block * size, span)
        for k in range(len(values)):
            _put(work, block * size + k * span, values[k])
        for j in range(1, span):
            at = block * size + j
            values = butterfly(work, at, span)
            _put(work, at, values[0])
            for k in range(1, len(values)):
                _put(work, at + k * span, _turned(values[k], roots, 2 * blocks * j * k))


@inline
def _any_pass(work: Any, radix: int, blocks: int, span: int, roots: Any) -> None:
    spare = len(roots) // 2 + 1
    for block in range(blocks):
        for j in range(span):
            at = block * radix * span + j
            for k in range(radix):
                _put(work, spare + k, _get(work, at + k * span))
            for k in range(radix):
                (real, imaginary), turn = _get(work, spare), 0
                for q in range(1, radix):
                    turn += k if turn + k < radix else k - radix
                    term = _turned(_get(work, spare + q), roots, 2 * blocks * span * turn)
                    real, imaginary = real + term[0], imaginary + term[1]
                _put(work, at + k * span, _turned((real, imaginary), roots, 2 * blocks * j * k))


@inline
def power_spectrum(work: Any, roots: Any, radices: Any, slots: Any) -> None:
    """Turn the real signal in the first `len(roots)` slots into four times its power, with bin `k` in `slots[k]`.

    The next two slots are left alone, and twice the largest radix after them are overwritten.
    """
    half = span = len(roots) // 2
    blocks = np.int64(1)  # a literal would have each pass compiled twice
    for radix in radices:  # the even and odd samples go through as one complex signal
        span //= radix
        if radix == 4:
            _pass(work, _radix_4, blocks, span, roots)
        elif radix == 2:
            _pass(work, _radix_2, blocks, span, roots)
        elif radix == 5:
            _pass(work, _radix_5, blocks, span, roots)
        else:
            _any_pass(work, radix, blocks, span, roots)
        blocks *= radix
    for k in range(half // 2 + 1):
        low, high = slots[k], slots[np.uint64(half - k)]
        (ar, ai), (br, bi) = _get(work, low >> 1), _get(work, high >> 1)
        a, b = _sum_and_difference((ar + br, ai - bi), _turned((ai + bi, br - ar), roots, k))
        store(work, low, a[0] * a[0] + a[1] * a[1])
        store(work, high, b[0] * b[0] + b[1] * b[1])

"""A product of small matrices that starts no thread."""

from __future__ import annotations

from typing import Any

from asrdata.native.compiling import routine
from asrdata.native.simd import LANES, load, splat, store

COLUMNS = 32


@routine
def multiply(left: Any, left_step: int, places: Any, right: Any, out: Any, out_step: int, rows: int) -> None:
    """`out[i * out_step + j]` is the sum over `k` of `left[i * left_step + places[k]] * right[k, j]`, for 32 columns.

    It works on six rows of two vectors at a time, which fit in the 16 registers of AVX2.
    """
    width, last = COLUMNS // LANES, rows - 1
    for row in range(0, rows, 6):
        a, b = left[row * left_step :], left[min(row + 1, last) * left_step :]
        c, d = left[min(row + 2, last) * left_step :], left[min(row + 3, last) * left_step :]
        e, f = left[min(row + 4, last) * left_step :], left[min(row + 5, last) * left_step :]
        for column in range(0, width, 2):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = e0 = e1 = f0 = f1 = splat(0)
            for k in range(len(places)):
                x, y, at = load(right, k * width + column), load(right, k * width + column + 1), places[k]
                a0, a1 = a0 + splat(a[at]) * x, a1 + splat(a[at]) * y
                b0, b1 = b0 + splat(b[at]) * x, b1 + splat(b[at]) * y
                c0, c1 = c0 + splat(c[at]) * x, c1 + splat(c[at]) * y
                d0, d1 = d0 + splat(d[at]) * x, d1 + splat(d[at]) * y
                e0, e1 = e0 + splat(e[at]) * x, e1 + splat(e[at]) * y
                f0, f1 = f0 + splat(f[at]) * x, f1 + splat(f[at]) * y
            sums = (a0, a1), (b0, b1), (c0, c1), (d0, d1), (e0, e1), (f0, f1)
            for i in range(6):
                slot = min(row + i, last) * (out_step // LANES) + column
                store(out, slot, sums[i][0])
                store(out, slot + 1, sums[i][1])

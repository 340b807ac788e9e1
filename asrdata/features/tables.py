"""Matrices and FFT sizes in the form that the kernel takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Table = tuple[NDArray[Any], ...]


def fft_table(size: int) -> Table:
    """For an even size: the roots of unity, the radices of half the size, and the slot in which each bin ends up."""
    radices = _radices(size // 2)
    slots = 2 * np.arange(size // 2).reshape(radices).T.ravel()  # an FFT in place reverses the digits of a bin
    roots = np.exp(-2j * np.pi * np.arange(size) / size)
    return roots.astype(np.complex64), np.array(radices, np.int64), np.append(slots, 1)


def sparse_table(matrix: NDArray[Any], slots: NDArray[Any]) -> Table:
    """Where each row starts, and the slots and weights of its entries. Column `j` is in `slots[j]`."""
    rows, columns = np.nonzero(matrix)
    bounds = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return bounds.astype(np.uint64), slots[columns].astype(np.int64), matrix[rows, columns].astype(np.float32)


def _radices(size: int) -> list[int]:
    radices, factor = [], 2
    while size > 1:
        if size % (radix := 4 if size % 4 == 0 else factor):
            factor += 1
        else:
            radices.append(radix)
            size //= radix
    return radices

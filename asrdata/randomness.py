"""Random numbers that depend on a key alone: not on the process, the platform or the version of NumPy.

A saved state resumes only if the plan comes out the same. NumPy promises that of a bit generator's raw
output, but not of `Generator`'s methods.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")


def keyed(*key: object) -> int:
    """64 bits. The key's parts are numbers, strings, or tuples of them."""
    text = "\0".join(map(str, key)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def uniform(count: int, *key: object) -> NDArray[np.float64]:
    """From 0 up to 1."""
    return (np.random.PCG64(keyed(*key)).random_raw(count) >> np.uint64(11)) * 2.0**-53


def random_order(count: int, *key: object) -> NDArray[np.intp]:
    """The fast sort is not stable, so its result would depend on the processor if two values were equal."""
    order = np.argsort(values := uniform(count, *key))
    return order if np.diff(values[order]).all() else np.argsort(values, kind="stable")


def shuffled(items: Sequence[_T], *key: object) -> list[_T]:
    return in_order(items, random_order(len(items), *key))


def in_order(items: Sequence[_T], order: NDArray[np.intp]) -> list[_T]:
    """The items at those places. The array's `data` makes one Python number at a time, where `tolist` holds all."""
    return [items[index] for index in order.data]


def permuted(places: range, size: int, *key: object) -> list[int]:
    """A slice of a random permutation of `range(size)`, at a cost that does not depend on `size`.

    A Feistel network permutes the numbers of an even count of bits. Those beyond `size` go through it again.
    """
    half = np.uint64(max((size - 1).bit_length() + 1, 8) // 2)
    mask, round_keys = (np.uint64(1) << half) - np.uint64(1), np.random.PCG64(keyed(*key)).random_raw(6)
    values, todo = np.arange(places.start, places.stop, dtype=np.uint64), np.arange(len(places))
    while len(todo):
        left, right = values[todo] >> half, values[todo] & mask
        for round_key in round_keys:
            mixed = (right + round_key) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ mixed >> np.uint64(64) - half
        values[todo] = left << half | right
        todo = todo[values[todo] >= size]
    return list(values.tolist())

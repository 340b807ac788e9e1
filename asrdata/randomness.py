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


def shuffled(items: Sequence[_T], *key: object) -> list[_T]:
    return [items[index] for index in np.argsort(uniform(len(items), *key), kind="stable").tolist()]

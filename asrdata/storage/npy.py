"""Codes in `.npy` files. Nothing is ever unpickled."""

from __future__ import annotations

import io
import math
import tokenize

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from asrdata.errors import DataError
from asrdata.storage.blob import Blob

_HEADER_BYTES = 4096


def codes_shape(blob: Blob) -> tuple[int, int]:
    """`(codebooks, frames)`, from the header alone."""
    blob = blob.for_reading(whole=False)
    head = io.BytesIO(blob.read(0, _HEADER_BYTES))
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(head)
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise _bad(f"not a .npy file: {error}") from None
    if dtype.kind not in "iu":
        raise _bad(f"codes must be integers, not {dtype}")
    if not shape or set(shape[:-2]) - {1} or min(shape) < 0 or bool in map(type, shape):
        raise _bad(f"codes are (codebooks, frames), not {shape}")
    if blob.size < head.tell() + math.prod(shape) * dtype.itemsize:
        raise _bad(f"the file is cut: {blob.size:,} bytes cannot hold {shape} of {dtype}")
    return shape[-2] if len(shape) > 1 else 1, shape[-1]


def read_codes(blob: Blob) -> NDArray[np.int64]:
    """As int64, since ids overflow the int16 that codes often come in."""
    shape = codes_shape(blob := blob.for_reading(whole=True))
    codes: NDArray[np.int64] = np.load(io.BytesIO(blob.read()), allow_pickle=False).reshape(shape).astype(np.int64)
    return codes


def _bad(message: str) -> DataError:
    return DataError(message, reason="bad codes file")

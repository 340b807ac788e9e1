"""Arrays and codes in `.npy` files. Nothing is ever unpickled."""

from __future__ import annotations

import io
import math
import tokenize
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from asrdata.errors import DataError
from asrdata.storage.blob import Blob

_HEADER_BYTES = 4096


class NpyRows:
    """A file whose header has been read. A slice of it reads only those rows."""

    def __init__(self, blob: Blob, fault: Callable[[str], DataError]) -> None:
        head = io.BytesIO(blob.read(0, _HEADER_BYTES))
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
            self.shape, self._is_by_column, self.dtype = read_header(head)
        except (ValueError, SyntaxError, tokenize.TokenError) as error:
            raise fault(f"not a .npy file: {error}") from None
        self._blob, self._start, self._fault = blob, head.tell(), fault

    def check_size(self) -> None:
        if min(self.shape, default=0) < 0 or bool in map(type, self.shape):
            raise self._fault(f"no array has the shape {self.shape}")
        if self._blob.size < self._start + math.prod(self.shape) * self.dtype.itemsize:
            raise self._fault(f"the file is cut: {self._blob.size:,} bytes cannot hold {self.shape} of {self.dtype}")

    def opened(self) -> NpyRows:
        """Itself, once it is known to hold numbers. A single one counts as a row."""
        if self.dtype.kind not in "biufc":
            raise self._fault(f"it holds {self.dtype}, not numbers")
        self.check_size()
        self.shape = self.shape or (1,)
        return self

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        if self._is_by_column:
            return self._values(0, math.prod(self.shape)).reshape(self.shape, order="F")[rows]
        wanted, width = range(self.shape[0])[rows], math.prod(self.shape[1:])
        return self._values(wanted.start * width, len(wanted) * width).reshape(len(wanted), *self.shape[1:])

    def _values(self, start: int, count: int) -> NDArray[Any]:
        size = self.dtype.itemsize
        return np.frombuffer(self._blob.read(self._start + start * size, count * size), self.dtype)


def codes_shape(blob: Blob) -> tuple[int, int]:
    """`(codebooks, frames)`, from the header alone."""
    return _codes(blob.for_reading(whole=False))[1]


def read_codes(blob: Blob) -> NDArray[np.int64]:
    """As int64, since ids overflow the int16 that codes often come in."""
    file, shape = _codes(blob.for_reading(whole=True))
    return file[:].reshape(shape).astype(np.int64, order="C")


def _codes(blob: Blob) -> tuple[NpyRows, tuple[int, int]]:
    shape = (file := NpyRows(blob, _bad)).shape
    if file.dtype.kind not in "iu":
        raise _bad(f"codes must be integers, not {file.dtype}")
    if not shape or set(shape[:-2]) - {1} or min(shape) < 0 or bool in map(type, shape):
        raise _bad(f"codes are (codebooks, frames), not {shape}")
    file.check_size()
    return file, (shape[-2] if len(shape) > 1 else 1, shape[-1])


def _bad(message: str) -> DataError:
    return DataError(message, reason="bad codes file")

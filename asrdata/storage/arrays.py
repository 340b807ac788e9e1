"""Arrays that are read a few rows at a time."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from asrdata.errors import DataError
from asrdata.storage.blob import Blob
from asrdata.storage.npy import NpyRows


class Rows(Protocol):
    """An opened array, which may be one of NumPy's."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> NDArray[Any]: ...


class StoredArray:
    """Where an array is. It holds no open file."""

    blob: Blob | None = None
    """The bytes that it is read from, for reading ahead."""
    start: float | None = None
    """The time of its first row in its recording, in seconds, if the corpus says."""
    frame_rate: float | None = None
    """Its rows a second, if the corpus says."""

    def open(self, *, whole: bool) -> Rows:
        """`whole` says that all the rows will be wanted."""
        raise NotImplementedError


@dataclass(frozen=True)
class NpyFile(StoredArray):
    blob: Blob

    def open(self, *, whole: bool) -> Rows:
        return NpyRows(self.blob.for_reading(whole=whole), bad_array).opened()


@dataclass(frozen=True)
class Numbers(StoredArray):
    """A number or lists of them from a row, also as text: in JSON, or parted by spaces or commas."""

    value: Any
    """It may be encoded, and then has the method `value`."""

    def open(self, *, whole: bool) -> Rows:
        value = self.value.value() if hasattr(self.value, "value") else self.value
        try:
            if isinstance(value, str):
                value = json.loads(value if "[" in value else f"[{','.join(value.replace(',', ' ').split())}]")
            array = np.atleast_1d(np.asarray(value))
        except (ValueError, RecursionError):
            raise bad_array(f"it is not lists of numbers, all of one length: {value!r:.80}") from None
        if array.dtype.kind not in "biuf":
            raise bad_array(f"it is not a list of numbers: {value!r:.80}")
        return array.astype(np.float32) if array.dtype.kind == "f" and not hasattr(value, "dtype") else array


def bad_array(message: str) -> DataError:
    return DataError(message, reason="damaged array")

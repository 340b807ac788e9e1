"""Lhotse's ways to store an array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.audio.recording import check_size
from asrdata.dependencies import require
from asrdata.errors import DataError
from asrdata.storage.arrays import NpyFile, Rows, StoredArray, bad_array
from asrdata.storage.blob import Blob, BlobReader, Slice
from asrdata.storage.table import malformed, unsupported

_STORAGES = "numpy_files", "lilcom_files", "lilcom_chunky", "numpy_hdf5", "lilcom_hdf5"
_CHUNK_ROWS = 500


class Array(msgspec.Struct):
    storage_type: str
    storage_key: str
    shape: tuple[int, ...]
    storage_path: str | None = None

    def stored(self, file: Callable[[str], Blob]) -> StoredArray:
        if (kind := self.storage_type) not in _STORAGES:
            raise unsupported(f"an array stored as {kind!r:.40}", f"only {', '.join(_STORAGES)} and Shar are")
        if not self.storage_path:
            raise malformed("the array has no storage_path")
        if kind.endswith("files"):
            return ArrayFile(file(f"{self.storage_path.rstrip('/')}/{self.storage_key.lstrip('/')}"))
        if kind.endswith("hdf5"):
            return _InHdf5(self.storage_key, kind == "lilcom_hdf5", Slice(file(self.storage_path), 0, 0))
        if not self.shape or not all(map(str.isdecimal, numbers := self.storage_key.split(","))):
            raise malformed(f"the array has the shape {self.shape} and the chunks {self.storage_key!r:.80}")
        first, *sizes = map(int, numbers)
        return _Chunked(tuple(sizes), self.shape, Slice(file(self.storage_path), first, sum(sizes)))


@dataclass(frozen=True)
class ArrayFile(StoredArray):
    """A file or a member of NumPy's format, or else of lilcom's."""

    blob: Blob

    def open(self, *, whole: bool) -> Rows:
        blob = self.blob.for_reading(whole=whole)
        return _decompressed(blob.read()) if blob.read(0, 1) == b"L" else NpyFile(blob).open(whole=whole)


@dataclass(frozen=True)
class Temporal(StoredArray):
    """An array with an axis of time, which is made its first."""

    array: StoredArray
    axis: int
    frame_rate: float
    start: float | None
    blob: Blob | None

    def open(self, *, whole: bool) -> Rows:
        rows = self.array.open(whole=whole or self.axis != 0)
        if not -len(rows.shape) <= self.axis < len(rows.shape):
            raise bad_array(f"its temporal_dim is {self.axis}, but its shape is {rows.shape}")
        if self.axis % len(rows.shape) == 0:
            return rows
        check_size(math.prod(rows.shape))
        return np.moveaxis(rows[:], self.axis, 0)


@dataclass(frozen=True)
class _Chunked(StoredArray):
    """A part of a file, in which each run of 500 rows is compressed on its own."""

    sizes: tuple[int, ...]
    shape: tuple[int, ...]
    blob: Slice

    def open(self, *, whole: bool) -> Rows:
        if self.blob.whole.size < self.blob.start + self.blob.length:
            raise bad_array(f"the file is cut: it ends before byte {self.blob.start + self.blob.length:,}")
        if min(self.shape) < 0 or len(self.sizes) != math.ceil(self.shape[0] / _CHUNK_ROWS):
            raise bad_array(f"{len(self.sizes)} chunk(s) cannot hold the shape {self.shape}")
        return self

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        if not (wanted := range(self.shape[0])[rows]):
            return np.zeros((0, *self.shape[1:]), np.float32)
        first, last = wanted.start // _CHUNK_ROWS, math.ceil(wanted.stop / _CHUNK_ROWS)
        edges = list(itertools.accumulate(self.sizes[first:last], initial=0))
        data, chunks = self.blob.read(sum(self.sizes[:first]), edges[-1]), []
        for number, (start, end) in enumerate(itertools.pairwise(edges), first):
            chunks.append(_decompressed(data[start:end]))
            if chunks[-1].shape != (min(self.shape[0] - number * _CHUNK_ROWS, _CHUNK_ROWS), *self.shape[1:]):
                raise bad_array(f"a chunk has the shape {chunks[-1].shape}, but the whole {self.shape}")
        return np.concatenate(chunks)[wanted.start - first * _CHUNK_ROWS :][: len(wanted)]


@dataclass(frozen=True)
class _InHdf5(StoredArray):
    key: str
    is_compressed: bool
    blob: Slice
    """An empty part of the file, since the rest is not worth reading ahead."""

    def open(self, *, whole: bool) -> Rows:
        h5py = require("h5py", "hdf5", "An array in HDF5")
        try:
            with h5py.File(BlobReader(self.blob.whole.for_reading(whole=False)), "r") as file:
                check_size(file[self.key].size)
                array: NDArray[Any] = np.atleast_1d(file[self.key][()])
        except DataError:
            raise
        except (OSError, KeyError, ValueError, AttributeError) as error:
            raise bad_array(f"{self.key!r} cannot be read from its HDF5 file: {error}") from None
        if self.is_compressed:
            return _decompressed(array.tobytes())
        if array.dtype.kind not in "biufc":
            raise bad_array(f"it holds {array.dtype}, not numbers")
        return array


def _decompressed(data: bytes) -> NDArray[Any]:
    lilcom = require("lilcom", "lilcom", "An array compressed with lilcom")
    try:
        check_size(math.prod(lilcom.get_shape(data)))
        array: NDArray[Any] = lilcom.decompress(data)
    except DataError:
        raise
    except (ValueError, RuntimeError) as error:
        raise bad_array(f"lilcom cannot decompress it: {error}") from None
    return array

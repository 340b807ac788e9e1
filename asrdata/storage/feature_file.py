"""Feature caches in HDF5. `docs/reference/stored-files.md` describes the format, which extends DeepSpeech's."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.dependencies import require
from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.storage.watched import WatchedFile

VERSION = 1
MAGIC = b"\x89HDF\r\n\x1a\n"
_DEEPSPEECH_DATASETS = ("features", "features_len", "transcript", "transcript_len")
_DEEPSPEECH_STEP = 0.02


class Stored(NamedTuple):
    """What is written for one sample."""

    id: str
    duration: float
    metadata: dict[str, Any]
    features: NDArray[np.float32]
    """Without context padding."""
    labels: NDArray[np.int32] | None


class Described(NamedTuple):
    """What is known of a row without reading its arrays."""

    number: int
    id: str
    duration: float
    metadata: dict[str, Any]
    frames: int
    labels: int


class _UnfailingFile(io.FileIO):
    """A file that keeps its first write error for later, and from then on keeps what is written in memory.

    HDF5 cannot close a file after a failed write, and crashes the process when it tries again at exit.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        start, left = self.tell(), memoryview(data)
        try:
            while left and not self.error:
                left = left[os.write(self.fileno(), left) :]
        except OSError as error:
            self.error = error.with_traceback(None)  # the traceback would hold a view of HDF5's memory
        if self.error:
            self._unwritten.append((start, bytes(data)))
        return len(data)

    def readinto(self, buffer: Any) -> int:
        start, size = self.tell(), len(buffer)
        content = bytearray(self.read(size).ljust(size, b"\0"))
        for at, data in self._unwritten:
            first, end = max(start, at), min(start + size, at + len(data))
            if first < end:
                content[first - start : end - start] = data[first - at : end - at]
        memoryview(buffer).cast("B")[:] = content
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def check(self) -> None:
        if self.error:
            raise self.error


class FeatureWriter:
    """Writes a cache. A failed write is an `OSError` from `append` or `close`."""

    def __init__(self, path: Path, context: int) -> None:
        h5py, self._disk = _h5py(), _UnfailingFile(path)
        self._file, self._context = h5py.File(self._disk, "w"), context
        self._dim: int | None = None
        types = {
            "features": h5py.vlen_dtype(np.float32), "features_len": np.int64,
            "transcript": h5py.vlen_dtype(np.int32), "transcript_len": np.int64,
            "ids": h5py.string_dtype(), "durations": np.float64, "metadata": h5py.string_dtype(),
        }  # fmt: skip
        self._datasets = {
            name: self._file.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(1024,))
            for name, dtype in types.items()
        }

    def append(self, rows: Sequence[Stored]) -> None:
        start = len(self._datasets["ids"])
        for dataset in self._datasets.values():
            dataset.resize((start + len(rows),))
        for number, row in enumerate(rows, start):
            self._dim = self._dim or row.features.shape[1]
            if row.features.shape[1] != self._dim:
                raise DataError(f"{row.id!r} has {row.features.shape[1]} features a frame, and others {self._dim}")
            self._datasets["features"][number] = np.pad(row.features, ((self._context,) * 2, (0, 0))).ravel()
            if row.labels is not None and len(row.labels):
                self._datasets["transcript"][number] = row.labels
        columns = {
            "features_len": [len(row.features) for row in rows],
            "transcript_len": [0 if row.labels is None else len(row.labels) for row in rows],
            "ids": [row.id.encode(errors="backslashreplace").replace(b"\0", b"") for row in rows],
            "durations": [row.duration for row in rows],
            "metadata": [_json(row.id, row.metadata | {"has_labels": row.labels is not None}) for row in rows],
        }
        for name, values in columns.items():
            self._datasets[name][start:] = values
        self._disk.check()

    def finish(self, fingerprint: str, settings: dict[str, Any]) -> None:
        texts = {"fingerprint": fingerprint, "settings": json.dumps(settings)}
        self._file.attrs.update({name: np.bytes_(text) for name, text in texts.items()})  # as PyTables reads them
        self._file.attrs.update(dim=self._dim or 0, context=self._context, asrdata_version=VERSION)

    def close(self) -> None:
        with self._disk:
            self._file.close()
        self._disk.check()


class FeatureFile:
    """A cache of ours, or of DeepSpeech 0.2 to 0.4, whose `dim` and `context` have to be given."""

    def __init__(self, path: str, dim: int = 26, context: int = 9) -> None:
        self.path, self._watched = path, _watched(path)
        self._readers: list[Callable[[int], NDArray[Any]]] = []
        self._opened: tuple[int, dict[str, Any]] | None = None
        with self._reading() as datasets:
            attributes = datasets["/"].attrs
            if missing := [name for name in _DEEPSPEECH_DATASETS if name not in datasets]:
                raise DataError(f"{path} is not a feature cache: it has no dataset {missing[0]!r}")
            self.is_ours = "ids" in datasets
            if self.is_ours and "asrdata_version" not in attributes:
                raise DataError(f"{path} was not written to its end; build it again")
            if self.is_ours and attributes["asrdata_version"] != VERSION:
                raise ConfigError(
                    f"{path} has version {attributes['asrdata_version']}, and this release reads {VERSION}"
                )
            if len({len(dataset) for name, dataset in datasets.items() if name != "/"}) != 1:
                raise DataError(f"{path} was not written to its end: its datasets differ in length")
            self.rows, self.fingerprint = len(datasets["features"]), bytes(attributes.get("fingerprint", b"")).decode()
            self.settings = json.loads(attributes.get("settings", "{}"))
            self._dim, self._context = int(attributes.get("dim", dim)), int(attributes.get("context", context))
            # Releases 0.2 and 0.3 count the padding in features_len.
            first = self.rows and (len(datasets["features"][0]), datasets["features_len"][0] * self._dim)
            self._counted_padding = 2 * self._context if first and not self.is_ours and first[0] == first[1] else 0

    def describe(self, rows: range) -> Iterator[Described]:
        with self._reading() as datasets:
            block = slice(rows.start, rows.stop)
            frames, labels = datasets["features_len"][block] - self._counted_padding, datasets["transcript_len"][block]
            if self.is_ours:
                ids, metadata = datasets["ids"].asstr()[block], map(json.loads, datasets["metadata"][block])
                known = ids, datasets["durations"][block].tolist(), list(metadata)
            else:
                known = list(map(str, rows)), (frames * _DEEPSPEECH_STEP).tolist(), [{} for _ in rows]
        return map(Described, rows, *known, frames.tolist(), labels.tolist())

    def arrays(self, row: Described) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The features without their padding, and the labels."""
        with self._reading() as datasets:
            flat, labels = (read(row.number) for read in self._row_readers(datasets))
        frames, count = row.frames, row.labels
        if frames < 1 or len(flat) != (frames + 2 * self._context) * self._dim or len(labels) != count:
            raise DataError(
                f"it has {len(flat):,} values and {len(labels)} labels, not {frames} frames of {self._dim} with a "
                f"context of {self._context}, and {count} labels. Check num_coefficients and context",
                reason="damaged cache row",
            )
        features = flat.reshape(-1, self._dim)[self._context : self._context + frames]
        return features.astype(np.float32, copy=False), labels.astype(np.int64)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None, "_readers": []}

    def _row_readers(self, datasets: dict[str, Any]) -> list[Callable[[int], NDArray[Any]]]:
        self._readers = self._readers or [_row_reader(datasets[name]) for name in ("features", "transcript")]
        return self._readers

    @contextmanager
    def _reading(self) -> Iterator[dict[str, Any]]:
        self._watched.check()
        try:
            if self._opened is None or self._opened[0] != os.getpid():
                file = _h5py().File(self.path, "r", locking=False)
                known = (*_DEEPSPEECH_DATASETS, "ids", "durations", "metadata")
                self._readers = []
                self._opened = os.getpid(), {"/": file, **{name: file[name] for name in known if name in file}}
            yield self._opened[1]
        except (OSError, KeyError, RuntimeError) as error:
            raise StorageError(f"{self.path} is not an HDF5 file, or is cut or damaged: {error}") from error


def _row_reader(dataset: Any) -> Callable[[int], NDArray[Any]]:
    """As `dataset[row]`, which spends most of its time on preparations that can be made once."""
    h5py, dtype = _h5py(), dataset.dtype
    memory_type, one, rows = h5py.h5t.py_create(dtype), h5py.h5s.create_simple((1,)), dataset.id.get_space()

    def read(row: int) -> NDArray[Any]:
        (chosen := rows.copy()).select_hyperslab((row,), (1,))
        dataset.id.read(one, chosen, out := np.empty(1, dtype), memory_type)
        values: NDArray[Any] = out[0]
        return values

    return read


def is_other_hdf5(path: Path) -> bool:
    try:
        with _h5py().File(path, "r", locking=False) as file:
            return bool(set(file)) and set(file).isdisjoint(_DEEPSPEECH_DATASETS)
    except (OSError, RuntimeError):
        return False


def _watched(path: str) -> WatchedFile:
    try:
        return WatchedFile.of(path, os.stat(path))
    except OSError as error:
        raise StorageError(f"cannot read {path!r}: {error.strerror}") from error


def _json(sample_id: str, metadata: dict[str, Any]) -> str:
    try:
        return json.dumps(metadata)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"the fields of {sample_id!r} cannot be cached, as they are not JSON: {error}") from None


def _h5py() -> Any:
    return require("h5py", "hdf5", "A feature cache")

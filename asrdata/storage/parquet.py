"""Parquet files, and the audio that one of their columns holds."""

from __future__ import annotations

import functools
import json
import os
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from asrdata.dependencies import require
from asrdata.errors import DataError, StorageError
from asrdata.storage.blob import Blob, BlobReader, BytesBlob
from asrdata.storage.buffer import hold
from asrdata.storage.cache import CachedFile, entry_name
from asrdata.storage.files import per_file, version_of
from asrdata.storage.locations import is_local
from asrdata.storage.ranges import Ranges
from asrdata.storage.replies import Replies, forgetting
from asrdata.storage.settings import settings
from asrdata.storage.sources import as_blob
from asrdata.storage.tasks import stop_if_cancelled
from asrdata.storage.watched import local_file

_BUFFER_BYTES, _ONE_PIECE_BYTES = 8 << 20, 32 << 20
_GROUPS_AT_ONCE = 4
"""Unpacking a row group takes several times its size, and a few of them keep a connection busy."""
_BATCH_ROWS = 16
_PAGE_HEADER_BYTES = 1 << 16
"""How far a value is looked for after the one before it."""


@contextmanager
def open_parquet(location: str, group: int | None = None) -> Iterator[Any]:
    """`group` is the row group that will be read. A small one is then read in one piece."""
    parquet = require("pyarrow.parquet", "parquet", "reading Parquet")
    arrow = require("pyarrow", "parquet", "reading Parquet")
    try:
        blob = _file(location)
        footer = _footer(parquet, location, _version(blob, location))
        is_small = group is not None and footer.row_group(group).total_byte_size <= _ONE_PIECE_BYTES
        buffer_size = 0 if is_small else _BUFFER_BYTES
        with parquet.ParquetFile(BlobReader(blob), metadata=footer, pre_buffer=False, buffer_size=buffer_size) as file:
            yield file
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"{location} is not Parquet, or is damaged: {error}", reason="damaged Parquet") from None


@functools.lru_cache(maxsize=64)
def _footer(parquet: Any, location: str, version: object) -> Any:
    """It describes every row group, so reading it again for each would take quadratic time."""
    return parquet.read_metadata(BlobReader(_file(location)))


def _file(location: str) -> Blob:
    """The file as this iteration first saw it. Reading it fails if it has changed since."""
    if is_local(location):
        return local_file(location)
    return CachedFile(location, name=_entry_name(location)) if settings().cache_dir else _remote_file(location)


def _version(file: Blob, location: str) -> object:
    if isinstance(file, CachedFile):
        return file.name
    return file.status if isinstance(file, Ranges) else version_of(location)


_entry_name = per_file(entry_name)


@per_file
def _remote_file(location: str) -> Blob:
    return as_blob(location).for_reading(whole=False)


def audio_columns(file: Any) -> list[str]:
    """Those that `datasets` marked as audio, or else all that have their shape."""
    leaves = {file.schema.column(number).path for number in range(len(file.schema))}
    shaped = [name for name in file.schema_arrow.names if {f"{name}.bytes", f"{name}.path"} <= leaves]
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return [name for name in shaped if features[name]["_type"] == "Audio"] or shaped
    except (TypeError, KeyError, ValueError):
        return shaped


def plain_start(file: Any, group: int, column: str) -> int | None:
    """Where a row group's audio starts in the file, if it is not compressed."""
    chunks = map(file.metadata.row_group(group).column, range(file.metadata.num_columns))
    chunk = next(chunk for chunk in chunks if chunk.path_in_schema == f"{column}.bytes")
    return (chunk.dictionary_page_offset or chunk.data_page_offset) if chunk.compression == "UNCOMPRESSED" else None


def find_value(file: Blob, value: bytes, after: int) -> int | None:
    """Where the next value of an uncompressed column lies, if it is stored in one piece."""
    near = file.read(after, _PAGE_HEADER_BYTES + len(value))
    at = near.find(len(value).to_bytes(4, "little") + value[:64])
    return after + at + 4 if at >= 0 and near.startswith(value, at + 4) else None


@functools.cache
def _turns(pid: int) -> threading.Semaphore:
    return threading.Semaphore(_GROUPS_AT_ONCE)


class GroupAudio:
    """The audio of a row group. It is read once, when first wanted, and held as a stream's is."""

    def __init__(self, location: str, group: int, column: str) -> None:
        self._location, self._group, self._column, self._settings = location, group, column, settings()
        self.is_remote, self._replies = not is_local(location), Replies()

    def values(self) -> Generator[bytes | None, None, None]:
        with _turns(os.getpid()), open_parquet(self._location, self._group) as file:
            stop_if_cancelled()
            for batch in file.iter_batches(_BATCH_ROWS, [self._group], [f"{self._column}.bytes"], use_threads=False):
                yield from (cell and cell["bytes"] for cell in batch.column(0).to_pylist())

    @property
    def held(self) -> list[Blob | None]:
        """The first thread to ask reads it, and the others wait."""
        with self._settings.in_force(), forgetting():  # or the raw bytes would be kept as well
            return self._replies.once("cells", self._hold)

    def _hold(self) -> list[Blob | None]:
        with closing(self.values()) as values:  # or an error's traceback would keep it open, and keep its turn
            return [None if value is None else hold([value]) for value in values]

    def cell(self, row: int, size: int) -> Blob:
        blob = self.held[row] if row < len(self.held) else None
        if blob is None or blob.size != size:
            raise StorageError(f"{self._location} has changed since it was indexed; start again")
        return blob


@dataclass(slots=True)
class Cell(Blob):
    group: GroupAudio
    row: int
    length: int

    @property
    def is_remote(self) -> bool:
        return self.group.is_remote

    def for_reading(self, *, whole: bool) -> Blob:
        return self.group.cell(self.row, self.length)

    @property
    def size(self) -> int:
        return self.length

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return self.group.cell(self.row, self.length).read(start, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return BytesBlob, (self.read(),)

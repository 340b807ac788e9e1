"""Files as plain values, so that an index can lead back to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from asrdata.storage.blob import Blob, BytesBlob, FileBlob
from asrdata.storage.drivers.base import Status
from asrdata.storage.index import Index, index_folder
from asrdata.storage.ranges import Ranges
from asrdata.storage.sources import RemoteFile
from asrdata.storage.watched import local_file


@dataclass(slots=True)
class StoredBytes(Blob):
    """A block of an index, such as the audio that a row held in base64."""

    index: str
    """Its path in the folder of indexes."""
    signature: str
    number: int
    length: int

    @classmethod
    def of(cls, index: Index, number: int, length: int) -> StoredBytes:
        return cls(f"{index.path.parent.name}/{index.path.name}", index.signature, number, length)

    @property
    def size(self) -> int:
        return self.length

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return self.for_reading(whole=True).read(start, size)

    def for_reading(self, *, whole: bool) -> Blob:
        return BytesBlob(Index(index_folder() / self.index, self.signature, {}).block(self.number))


def address_of(blob: Blob) -> tuple[Any, ...] | None:
    """None for bytes that only this process has."""
    if isinstance(blob, FileBlob):
        return "file", blob.path, blob.fallback
    if isinstance(blob, Ranges):
        return "ranges", blob.url, *blob.status
    if isinstance(blob, StoredBytes):
        return "stored", blob.index, blob.signature, blob.number, blob.length
    return ("remote", blob.location) if isinstance(blob, RemoteFile) else None


def blob_at(address: Sequence[Any]) -> Blob:
    kind, location, *more = address
    if kind == "file":
        return FileBlob(location, *more) if any(more) else local_file(location)
    if kind == "stored":
        return StoredBytes(location, *more)
    return Ranges(location, Status(*more)) if kind == "ranges" else RemoteFile(location)

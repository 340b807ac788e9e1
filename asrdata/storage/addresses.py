"""Files as plain values, so that an index can lead back to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asrdata.storage.blob import Blob, FileBlob
from asrdata.storage.drivers.base import Status
from asrdata.storage.ranges import Ranges
from asrdata.storage.sources import RemoteFile
from asrdata.storage.watched import local_file


def address_of(blob: Blob) -> tuple[Any, ...] | None:
    """None for bytes that only this process has."""
    if isinstance(blob, FileBlob):
        return "file", blob.path, blob.fallback
    if isinstance(blob, Ranges):
        return "ranges", blob.url, *blob.status
    return ("remote", blob.location) if isinstance(blob, RemoteFile) else None


def blob_at(address: Sequence[Any]) -> Blob:
    kind, location, *more = address
    if kind == "file":
        return FileBlob(location, *more) if any(more) else local_file(location)
    return Ranges(location, Status(*more)) if kind == "ranges" else RemoteFile(location)

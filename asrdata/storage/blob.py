"""Undecoded bytes, wherever they are."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass, field
from typing import Any

import msgspec

from asrdata.errors import DataError, StorageError

_ONE_READ_BYTES = 4 << 20
_MAX_READ = 1 << 30  # one system call returns at most 2 GiB


class Blob:
    """A run of bytes that can be read in any order. It holds no open file."""

    __slots__ = ()

    @property
    def is_remote(self) -> bool:
        """Whether reading it waits for a server, so that it is worth reading ahead."""
        return False

    @property
    def size(self) -> int:
        raise NotImplementedError

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        """`size` bytes from `start`, or as many as there are. By default, everything."""
        raise NotImplementedError

    def view(self, start: int, size: int) -> bytes | memoryview:
        """As `read`, without a copy where the bytes are in memory."""
        return self.read(start, size)

    def for_reading(self, *, whole: bool) -> Blob:
        """The same bytes, made ready for several reads. `whole` says that all of them will be wanted."""
        return BytesBlob(self.read()) if whole and self.size <= _ONE_READ_BYTES else self


@dataclass(slots=True)
class BytesBlob(Blob):
    data: bytes = field(repr=False)

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return self.data[start : None if size is None else start + size]

    def view(self, start: int, size: int) -> memoryview:
        return memoryview(self.data)[start : start + size]


class FileBlob(Blob, msgspec.Struct, gc=False):
    """A whole file, or the one at `fallback` if there is none at `path`. Nothing is looked at until used."""

    path: str
    fallback: str | None = None

    @property
    def size(self) -> int:
        try:
            return os.stat(self._found()).st_size
        except (OSError, ValueError) as error:
            raise read_error(self.path, error) from error

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        try:
            descriptor = os.open(self._found(), os.O_RDONLY)
            try:
                size = self.size - start if size is None else size
                return self._read_open(descriptor, start, size)
            finally:
                os.close(descriptor)
        except (OSError, ValueError) as error:
            raise self._failure(error) from error

    def _read_open(self, descriptor: int, start: int, size: int) -> bytes:
        return read_at(descriptor, start, size)

    def _failure(self, error: Exception) -> DataError:
        return read_error(self.path, error)

    def _found(self) -> str:
        if self.fallback and not os.path.exists(self.path) and os.path.exists(self.fallback):
            return self.fallback
        return self.path


class Slice(Blob, msgspec.Struct, gc=False):
    """A range of another blob, such as a tar member. One is made for every row, and a struct is the quickest."""

    whole: Blob
    start: int
    length: int

    @property
    def is_remote(self) -> bool:
        return self.whole.is_remote

    @property
    def size(self) -> int:
        return self.length

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        left = max(self.length - start, 0)
        size = left if size is None else min(size, left)
        data = self.whole.read(self.start + start, size)
        if len(data) < size:
            raise StorageError(f"{self.whole} became shorter while it was being read")
        return data


class Attachment(Blob):
    """A file that is kept unread in a field. It is not a dataclass, which a serializer would flatten silently."""

    def __init__(self, content: Blob) -> None:
        self.content = content

    @property
    def size(self) -> int:
        return self.content.size

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return self.content.read(start, size)


class BlobReader(io.RawIOBase):
    """A blob as a seekable file."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self._size, self._position = blob, blob.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        """Without the two copies that the inherited method makes."""
        left = max(self._size - self._position, 0)
        data = self._blob.read(self._position, left if size is None or size < 0 else min(size, left)) if left else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def read_at(descriptor: int, start: int, size: int) -> bytes:
    """`size` bytes, or all up to the end of the file. The descriptor's position, shared after a fork, is unused."""
    parts = []
    while size > 0 and (part := os.pread(descriptor, min(size, _MAX_READ), start)):
        parts.append(part)
        start, size = start + len(part), size - len(part)
    return b"".join(parts)


def read_error(path: str, error: Exception) -> DataError:
    """A file that is not there is bad data; any other failure may be this machine's alone."""
    if isinstance(error, DataError):
        return error
    message = f"cannot read {path!r}: {getattr(error, 'strerror', None) or error}"
    if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError | ValueError):
        return DataError(message, reason="missing file")
    return StorageError(message)

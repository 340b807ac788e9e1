"""The members of a tar: byte ranges where storage can seek, and held bytes where it cannot."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import closing

from asrdata.storage.blob import Blob, FileBlob, Slice, read_at, read_error
from asrdata.storage.buffer import hold
from asrdata.storage.cache import CachedFile
from asrdata.storage.locations import is_local
from asrdata.storage.settings import settings
from asrdata.storage.stream import (
    CHUNK_BYTES,
    MAGIC_BYTES,
    CompressionError,
    as_file,
    content_chunks,
    drain,
    is_compressed,
)
from asrdata.storage.tar_format import TarError, scan

Members = Iterator[tuple[str, Blob]]


def read_members(location: str) -> Members:
    if is_local(location) and not is_compressed(FileBlob(location).read(0, MAGIC_BYTES)):
        return _from_file(location)
    return _from_cache(location) if settings().cache_dir else _from_stream(location)


def _from_file(path: str) -> Members:
    try:
        with open(path, "rb", buffering=0) as file:
            fd = file.fileno()
            yield from scan(_Seeking(FileBlob(path), os.fstat(fd).st_size, lambda at, size: read_at(fd, at, size)))
    except OSError as error:
        raise read_error(path, error) from error


def _from_cache(location: str) -> Members:
    whole = CachedFile(location)
    try:
        size = whole.size
    except CompressionError:  # not cached, but some members may be saved
        yield from _from_stream(location)
        return
    try:
        yield from scan(_Seeking(whole, size, whole.read))
    except TarError:
        whole.forget()  # the fault may have been the download's
        raise


def _from_stream(location: str) -> Members:
    """No member is given out before the end, where a command's status and a checksum vouch for them all."""
    members: list[tuple[str, Blob]] = []
    damage = None
    with closing(content_chunks(location)) as chunks:
        try:
            try:
                members.extend(scan(_Streaming(chunks)))
            except TarError as error:
                damage = error
            drain(chunks)
        except CompressionError as error:
            damage = TarError(str(error).removeprefix(f"{location}: "))
            members = members if error.cut else []
    yield from members
    if damage:
        raise damage


class _Seeking:
    def __init__(self, whole: Blob, size: int, read: Callable[[int, int], bytes]) -> None:
        self._whole, self._size, self._read = whole, size, read
        self.position = 0

    def read(self, size: int) -> bytes:
        data = self._read(self.position, size)
        self.position += len(data)
        return data

    def take(self, size: int) -> Blob:
        start = self.position
        self.skip(size)
        return Slice(self._whole, start, self.position - start)

    def skip(self, size: int) -> None:
        self.position = min(self.position + size, self._size)


class _Streaming:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._file = as_file(chunks)
        self.position = 0

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self.position += len(data)
        return data

    def take(self, size: int) -> Blob:
        end = self.position + size
        return hold(iter(lambda: self.read(min(end - self.position, CHUNK_BYTES)), b""))

    def skip(self, size: int) -> None:
        self.read(size)

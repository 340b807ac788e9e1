"""Any location, read from start to end."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

from asrdata.errors import DataError
from asrdata.storage.blob import Blob
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.pipe import read_pipe
from asrdata.storage.remote import download
from asrdata.storage.watched import local_file

Chunks = Generator[bytes, None, None]

CHUNK_BYTES = 1 << 20
MAGIC_BYTES = 10
_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}


class CompressionError(DataError):
    """`cut` says that the data merely ends early, so that what came before is sound."""

    def __init__(self, message: str = "", cut: bool = False) -> None:
        super().__init__(message)
        self.cut = cut


def raw_chunks(location: str) -> Chunks:
    if is_local(location):
        return blob_chunks(local_file(location))
    return read_pipe(location) if is_pipe(location) else download(location)


def blob_chunks(blob: Blob) -> Chunks:
    for start in range(0, blob.size, CHUNK_BYTES):
        yield blob.read(start, CHUNK_BYTES)


def is_compressed(head: bytes) -> bool:
    return _opener(head) is not None


def content_chunks(location: str) -> Chunks:
    """Unpacked, if the bytes are gzip, bzip2 or xz."""
    with closing(raw_chunks(location)) as chunks:
        head = b""
        while len(head) < MAGIC_BYTES and (chunk := next(chunks, b"")):
            head += chunk
        if (opener := _opener(head)) is None:
            yield from filter(None, [head])
            yield from chunks
            return
        try:
            with opener(as_file(chunks, head)) as file:
                yield from iter(lambda: file.read1(CHUNK_BYTES), b"")
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            drain(chunks)
            message = f"{location}: the compressed data is cut or damaged ({error})"
            raise CompressionError(message, cut=isinstance(error, EOFError)) from error


def drain(chunks: Iterator[bytes]) -> None:
    """Before blaming the data, read on: the command or connection may have a better explanation."""
    for _ in chunks:
        pass


def as_file(chunks: Iterator[bytes], head: bytes = b"") -> io.BufferedReader:
    return io.BufferedReader(_ChunkReader(chunks, head))


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], head: bytes) -> None:
        self._chunks, self._left = chunks, memoryview(head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count


def _opener(head: bytes) -> Callable[[Any], Any] | None:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)

"""The two ways to go through a tar's bytes. Both are a `tar_format.Archive`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from asrdata.storage.blob import Blob, Slice
from asrdata.storage.stream import CHUNK_BYTES, as_file


class Seeking:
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


class Streaming:
    """`keep` makes a member's blob from its position and its chunks, which it must use up."""

    def __init__(self, chunks: Iterator[bytes], keep: Callable[[int, Iterator[bytes]], Blob]) -> None:
        self._file, self._keep = as_file(chunks), keep
        self.position = 0

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self.position += len(data)
        return data

    def take(self, size: int) -> Blob:
        end = self.position + size
        return self._keep(self.position, iter(lambda: self.read(min(end - self.position, CHUNK_BYTES)), b""))

    def skip(self, size: int) -> None:
        self.read(size)

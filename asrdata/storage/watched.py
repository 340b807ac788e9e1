"""Local files that must not change while an iteration runs, since it holds offsets into them and rows from them."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from asrdata.errors import DataError, StorageError
from asrdata.storage.blob import FileBlob, read_at, read_error
from asrdata.storage.locations import is_local
from asrdata.storage.settings import settings


class _Stamp(NamedTuple):
    content: tuple[int, int]
    """The size, and the time of the last write."""
    changed: int
    """The inode's time. It also shows a replacement that has the same size and was copied with its date."""
    attributes: tuple[int, ...]
    """Those that move the inode's time too, and do no harm."""

    @classmethod
    def of(cls, found: os.stat_result) -> _Stamp:
        attributes = found.st_mode, found.st_uid, found.st_gid, found.st_nlink
        return cls((found.st_size, found.st_mtime_ns), found.st_ctime_ns, attributes)


class WatchedFile(FileBlob):
    """A file of which every read fails, once it is no longer as `found` describes it."""

    __slots__ = ("_stamp",)

    def __init__(self, path: str, found: os.stat_result) -> None:
        super().__init__(path)
        self._stamp = _Stamp.of(found)

    @property
    def size(self) -> int:
        return self._stamp.content[0]

    def _read_open(self, descriptor: int, start: int, size: int) -> bytes:
        data = read_at(descriptor, start, size)
        self._compare(os.fstat(descriptor))
        return data

    def check(self) -> None:
        try:
            self._compare(os.stat(self.path))
        except OSError as error:
            raise self._failure(error) from error

    def _compare(self, found: os.stat_result) -> None:
        if found.st_ctime_ns == self._stamp.changed and (found.st_size, found.st_mtime_ns) == self._stamp.content:
            return
        now = _Stamp.of(found)
        if now.content != self._stamp.content or now.attributes == self._stamp.attributes:
            raise StorageError(f"{self.path} was replaced or changed while it was being read: start again")
        self._stamp = now

    def _failure(self, error: Exception) -> DataError:
        if (failure := read_error(self.path, error)).reason == "missing file":
            return StorageError(f"{self.path} was deleted while it was being read")
        return failure


def watch(locations: Iterable[str]) -> None:
    """From now to the end of this iteration, a change to one of these is an error. Only local files count."""
    seen = settings().seen
    for path in locations:
        if path not in seen and is_local(path):
            with suppress(OSError, ValueError):  # reading reports a file that is missing from the start
                if stat.S_ISREG((found := os.stat(path)).st_mode):
                    seen[path] = WatchedFile(path, found)


def local_file(path: str) -> FileBlob:
    """The watched file at that path, or else a plain one."""
    return settings().seen.get(path) or FileBlob(path)


def check_unchanged(locations: Iterable[str]) -> None:
    for path in locations:
        if watched := settings().seen.get(path):
            watched.check()

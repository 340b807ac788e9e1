"""Local files that must not change while an iteration runs, since it holds offsets into them and rows from them.

An iteration notes the size and times of its tars, manifests, tables, Parquet files and caches when it starts. A change
of permissions, owner or links is allowed. A file that is overwritten in place, and given its old size and date, is told
from such a change by three samples of 4 kB.
"""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Iterable
from contextlib import suppress

from asrdata.errors import DataError, StorageError
from asrdata.storage.blob import FileBlob, read_at, read_error
from asrdata.storage.locations import is_local
from asrdata.storage.settings import settings

_SAMPLE_BYTES = 4096


class WatchedFile(FileBlob, kw_only=True):
    """A file of which every read fails, once it is no longer as it was found.

    A copy can have the same size and date, and then only the inode's time shows it. But that time also moves with a
    change of permissions, owner or links. So when it alone moves, the inode's number and three samples decide.
    """

    _stamp: tuple[int, int, int]
    _changed: int
    _samples: int | None = None

    @classmethod
    def of(cls, path: str, found: os.stat_result) -> WatchedFile:
        return cls(path, _stamp=(found.st_size, found.st_mtime_ns, found.st_ino), _changed=found.st_ctime_ns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WatchedFile) and other.path == self.path

    def __repr__(self) -> str:
        return f"WatchedFile(path={self.path!r}, fallback=None)"

    @property
    def size(self) -> int:
        return self._stamp[0]

    def _read_open(self, descriptor: int, start: int, size: int) -> bytes:
        data = read_at(descriptor, start, size)
        self._compare(descriptor)
        return data

    def check(self) -> None:
        self.read(0, 0)

    def start_using(self) -> None:
        """Take the samples. They are not taken sooner, since a worker may use few of a corpus's files."""
        if self._samples is None:
            self.check()

    def _compare(self, descriptor: int) -> None:
        now, (size, written, inode) = os.fstat(descriptor), self._stamp
        is_same = (now.st_size, now.st_mtime_ns) == (size, written)
        if is_same and now.st_ctime_ns == self._changed and self._samples is not None:
            return
        places = 0, size // 2, max(size - _SAMPLE_BYTES, 0)
        samples = zlib.crc32(b"".join(read_at(descriptor, place, _SAMPLE_BYTES) for place in places))
        if now.st_ctime_ns != self._changed:
            is_same = is_same and now.st_ino == inode and self._samples in (None, samples)
        if not is_same:
            raise StorageError(f"{self.path} was replaced or changed while it was being read: start again")
        self._changed, self._samples = now.st_ctime_ns, samples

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
                    seen[path] = WatchedFile.of(path, found)


def local_file(path: str) -> FileBlob:
    """The watched file at that path, or else a plain one."""
    watched: WatchedFile | None = settings().seen.get(path)
    if watched is None:
        return FileBlob(path)
    watched.start_using()
    return watched


def check_unchanged(locations: Iterable[str]) -> None:
    for path in locations:
        if watched := settings().seen.get(path):
            watched.check()

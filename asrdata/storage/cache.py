"""The local cache of remote and compressed files, shared by all the processes of a node.

An entry is the file's unpacked content, named by a hash of its location and version. It is written as
`<name>.part` under a lock on that file, and renamed when whole. Room is made before each write, by deleting
the entries that were used longest ago. The folder's name carries the version of this format.

A shard that a worker is still using keeps its disk space until that window is done. One that cannot fit is used and not
kept, and a damaged tar is not kept. Nor is a text file with a line over 16 MiB, so a remote JSON array on one such line
is fetched each time it is read.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from asrdata.errors import DataError, StorageError
from asrdata.storage.atomic import is_at, locked
from asrdata.storage.blob import Blob, read_at
from asrdata.storage.drivers.signatures import unsigned
from asrdata.storage.locations import is_local, is_pipe, nominal_path
from asrdata.storage.remote import status
from asrdata.storage.settings import StorageSettings, settings
from asrdata.storage.stream import Chunks, content_chunks

_FOLDER = "asrdata-shards-v1"
_ENTRY = re.compile(r"[0-9a-f]{32}(\.part)?")
_MAX_OPEN = 200
_kept_open: weakref.WeakSet[CachedFile] = weakref.WeakSet()


Check = Callable[[str, Chunks], Chunks]
"""Passes on the chunks of a location before they are stored. If it raises an error, nothing is kept."""


class CachedFile(Blob):
    """It keeps its entry open, so that eviction cannot take a shard from a window that is using it."""

    def __init__(
        self,
        location: str,
        in_force: StorageSettings | None = None,
        check: Check | None = None,
        name: str | None = None,
    ) -> None:
        """`name` is the entry of the version to read. By default that is the version at the first read."""
        self._location, self._settings, self._check = location, in_force or settings(), check
        self.name = name
        self._descriptor: int | None = None

    @property
    def size(self) -> int:
        with self._opened() as descriptor:
            return os.fstat(descriptor).st_size

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        with self._opened() as descriptor:
            return read_at(descriptor, start, os.fstat(descriptor).st_size - start if size is None else size)

    def forget(self) -> None:
        """Remove the entry. This object can still read it."""
        if self.name:
            with self._settings.in_force():
                (_folder() / self.name).unlink(missing_ok=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedFile, (self._location, self._settings, self._check, self.name)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        if self._descriptor is not None:
            yield self._descriptor
            return
        with self._settings.in_force():
            self.name = self.name or entry_name(self._location)
            try:
                descriptor = _open_entry(self._location, self.name, self._check)
            except OSError as error:
                raise StorageError(f"cannot cache {self._location} in {self._settings.cache_dir}: {error}") from error
        if keep := len(_kept_open) < _MAX_OPEN:
            self._descriptor = descriptor
            _kept_open.add(self)
            weakref.finalize(self, os.close, descriptor)
        try:
            yield descriptor
        finally:
            if not keep:
                os.close(descriptor)


def _folder() -> Path:
    return Path(settings().cache_dir or "", _FOLDER).expanduser()


def entry_name(location: str) -> str:
    names = _names(location)
    return next((name for name in names[1:] if os.path.exists(_folder() / name)), names[0])


def _names(location: str) -> list[str]:
    """The names under which the file's present content may be stored. The first is for a new entry."""
    keys: list[object]
    if is_local(location):
        found = os.stat(location)
        keys = [(os.path.abspath(location), found.st_size, found.st_mtime_ns)]
    elif is_pipe(location):
        keys = [(location, os.getcwd())]
    else:
        known = status(location)
        lasting = unsigned(location) if known.version else location  # a size is too little to know a file by
        keys = [(each, *known) for each in dict.fromkeys([lasting, location])]
    return [hashlib.blake2b(ascii(key).encode(), digest_size=16).hexdigest() for key in keys]


def _current_chunks(location: str, name: str, check: Check | None) -> Chunks:
    """The content for an entry. It must be the version in the entry's name, into which readers may hold offsets."""
    changed = StorageError(f"{nominal_path(location)} changed or was deleted while it was being read")
    try:
        chunks = content_chunks(location)
        yield from check(location, chunks) if check else chunks
        if name not in _names(location):
            raise changed
    except DataError as error:
        if error.reason == "missing file":
            raise changed from error
        raise


def _open_entry(location: str, name: str, check: Check | None) -> int:
    folder = _folder()
    entry, part = folder / name, folder / f"{name}.part"
    while (whole := _open_whole(entry)) is None:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(part) as descriptor:
            if not is_at(descriptor, part):  # its writer finished, or gave up, while we waited
                continue
            try:
                if not entry.exists():
                    _fill(descriptor, _current_chunks(location, name, check), part, entry)
                    return os.dup(descriptor)
            finally:
                _unlink_own(descriptor, part)
    return whole


def _open_whole(entry: Path) -> int | None:
    try:
        descriptor = os.open(entry, os.O_RDONLY)
    except FileNotFoundError:
        return None
    with suppress(OSError):  # the cache may be another user's
        os.utime(descriptor)
    return descriptor


def _fill(descriptor: int, chunks: Chunks, part: Path, entry: Path) -> None:
    """A file that does not fit loses its name: it serves this process, and is not kept."""
    os.ftruncate(descriptor, 0)
    written, reserved, kept = 0, 0, True
    with closing(chunks), open(descriptor, "wb", closefd=False) as file:
        for chunk in chunks:
            written += len(chunk)
            if kept and written > reserved:
                reserved = _reserve(descriptor, part, written)
                if not (kept := reserved > 0):
                    _unlink_own(descriptor, part)
            file.write(chunk)
    os.ftruncate(descriptor, written)
    if kept:
        os.fsync(descriptor)
        with locked(part.with_name("lock")):
            part.replace(entry)


def _reserve(descriptor: int, part: Path, needed: int) -> int:
    """Grow the part to `needed` bytes, and a little more to save coming back. Returns its size, or 0."""
    with locked(part.with_name("lock")):
        free, entries = settings().cache_bytes, []
        for other in part.parent.iterdir():
            if other != part and _ENTRY.fullmatch(other.name):
                with suppress(FileNotFoundError):
                    found = other.stat()
                    if not other.suffix:
                        entries.append((found.st_mtime_ns, found.st_size, other))
                    if not other.suffix or not _remove_if_abandoned(other):
                        free -= found.st_size
        if needed > free + sum(size for _, size, _ in entries):
            return 0
        wanted = needed + needed // 8
        for _, size, other in sorted(entries):
            if free >= needed:
                break
            other.unlink(missing_ok=True)
            free += size
        os.ftruncate(descriptor, size := int(min(wanted, free)))
        return size


def _remove_if_abandoned(part: Path) -> bool:
    """The lock of a killed writer is free."""
    try:
        with locked(part, fcntl.LOCK_NB) as descriptor:
            _unlink_own(descriptor, part)
    except BlockingIOError:
        return False
    return True


def _unlink_own(descriptor: int, path: Path) -> None:
    if is_at(descriptor, path):
        path.unlink()

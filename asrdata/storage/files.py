"""Whether files are there, and remembering what was learnt from them."""

from __future__ import annotations

import functools
import os
import zlib
from collections.abc import Callable, Iterable
from typing import TypeVar

from asrdata.errors import StorageError, listing
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.remote import status
from asrdata.storage.settings import settings
from asrdata.storage.stream import raw_chunks

_T = TypeVar("_T")


def is_absent(location: str) -> bool:
    """Whether it is a local path at which there is nothing."""
    return is_local(location) and not os.path.exists(location)


def require_files(kind: str, locations: Iterable[str]) -> None:
    """Fail now, not hours into an epoch. A missing file is never skipped: another node may have it."""
    watched = settings().seen
    if missing := [path for path in locations if path not in watched and is_local(path) and not os.path.isfile(path)]:
        raise StorageError(f"no such {kind}: {listing(missing)}")


def per_file(fn: Callable[[str], _T]) -> Callable[[str], _T]:
    """Remember what was learnt from a file for the rest of the iteration."""

    @functools.wraps(fn)
    def cached(location: str) -> _T:
        seen, key = settings().seen, (fn, location)
        if key not in seen:
            seen[key] = fn(location)
        result: _T = seen[key]
        return result

    return cached


def version_of(location: str) -> object:
    """What changes when the file does, and is the same from any node. What does not tell is read."""
    if is_local(location):
        require_files("file", [location])
        return (found := os.stat(location)).st_size, found.st_mtime_ns
    if not is_pipe(location) and (known := status(location)).version:
        return tuple(known)
    return functools.reduce(lambda crc, chunk: zlib.crc32(chunk, crc), raw_chunks(location), 0)

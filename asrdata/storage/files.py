"""Whether files are there, and remembering what was learnt from them."""

from __future__ import annotations

import functools
import os
import time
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
    if missing := [path for path in locations if is_local(path) and not os.path.isfile(path)]:
        raise StorageError(f"no such {kind}: {listing(missing)}")


def per_file(fn: Callable[[str], _T]) -> Callable[[str], _T]:
    """Remember what was learnt from a file for the rest of the iteration."""
    results: dict[str, tuple[float, _T]] = {}

    @functools.wraps(fn)
    def cached(location: str) -> _T:
        key = os.path.abspath(location) if is_local(location) else location
        if key not in results or results[key][0] < settings().since:
            result = fn(location)
            results[key] = time.monotonic(), result
        return results[key][1]

    return cached


def version_of(location: str) -> object:
    """What changes when the file does, and is the same from any node. What does not tell is read."""
    if is_local(location):
        require_files("file", [location])
        return (found := os.stat(location)).st_size, found.st_mtime_ns
    if not is_pipe(location) and (known := status(location)).version:
        return tuple(known)
    return functools.reduce(lambda crc, chunk: zlib.crc32(chunk, crc), raw_chunks(location), 0)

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
from asrdata.storage.pipe import read_pipe
from asrdata.storage.remote import status
from asrdata.storage.settings import settings

_T = TypeVar("_T")


def require_files(kind: str, locations: Iterable[str]) -> None:
    """Fail now, not hours into an epoch. A missing file is never skipped: another node may have it."""
    if missing := [path for path in locations if is_local(path) and not os.path.isfile(path)]:
        raise StorageError(f"no such {kind}: {listing(missing)}")


def per_file(fn: Callable[[str], _T]) -> Callable[[str], _T]:
    """Remember the result of a pass over a file until the file changes, or over a stream for one iteration."""
    results: dict[str, tuple[object, float, _T]] = {}

    @functools.wraps(fn)
    def cached(location: str) -> _T:
        version = (version_of(location), os.path.abspath(location)) if is_local(location) else None
        known = results.get(location)
        if not known or known[0] != version or (version is None and known[1] < settings().since):
            result = fn(location)
            known = results[location] = version, time.monotonic(), result
        return known[2]

    return cached


def version_of(location: str) -> object:
    """What changes when the file does, and is the same from any node. A command is run to tell."""
    if is_pipe(location):
        return functools.reduce(lambda crc, chunk: zlib.crc32(chunk, crc), read_pipe(location), 0)
    if not is_local(location):
        return tuple(status(location))
    require_files("file", [location])
    return (found := os.stat(location)).st_size, found.st_mtime_ns

"""Files by path: whether they are there, and remembering what was learnt from them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from asrdata.errors import StorageError, listing

_T = TypeVar("_T")


def require_files(kind: str, paths: Iterable[str]) -> None:
    """Fail now, not hours into an epoch. A missing file is never skipped: another node may have it."""
    if missing := [path for path in paths if not os.path.isfile(path)]:
        raise StorageError(f"no such {kind}: {listing(missing)}")


def per_file(fn: Callable[[str], _T]) -> Callable[[str], _T]:
    """Remember the result of a pass over a file until the file changes."""
    results: dict[str, tuple[object, _T]] = {}

    @functools.wraps(fn)
    def cached(path: str) -> _T:
        version = _version(path)
        if path not in results or results[path][0] != version:
            results[path] = version, fn(path)
        return results[path][1]

    return cached


def _version(path: str) -> object:
    require_files("file", [path])
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns

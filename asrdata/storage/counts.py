"""Counts of tokens, stored by a digest of what was counted.

So a count is never stale, and it serves wherever its text comes again: in any window, epoch, corpus or process. The
store is an SQLite file beside the indexes. If that cannot be used, each process counts for itself.
"""

from __future__ import annotations

import fcntl
import logging
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO

import numpy as np
from cytoolz import partition_all

from asrdata.storage.index import index_folder

VERSION = 1
_CHUNK = 999
"""The most parameters that every SQLite accepts. It is also how many rows a process counts at a time."""
_WAIT_SECONDS = 600

Count = Callable[[int], int | None]
"""From a digest to its count, or to None if it has none."""


def stored_counts(name: str, digests: Sequence[int], count: Count) -> dict[int, int]:
    """The counts of the store of that name. Processes that want the same digests share the counting."""
    path, found = index_folder() / f"counts-v{VERSION}" / f"{name}.sqlite", dict[int, int]()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, _WAIT_SECONDS)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS counts (digest INTEGER PRIMARY KEY, count INTEGER)")
            database.execute("PRAGMA cache_size = 16")  # in order, no page is needed twice, and a small cache is faster
            _look_up(database, wanted := np.unique(np.array(digests, np.int64)).tolist(), found)
            if len(found) < len(wanted):
                chunks = [each for each in partition_all(_CHUNK, digests) if not all(map(found.__contains__, each))]
                database.execute("PRAGMA cache_size = 2000")  # for the pages that a chunk writes
                _count_in_turns(database, path, chunks, found, count)
    except (OSError, sqlite3.Error) as error:
        logging.getLogger("asrdata").warning("Counts of tokens cannot be stored in %s: %s", path, error)
        found |= _counted([each for each in digests if each not in found], count)
    return found


def _look_up(database: sqlite3.Connection, digests: Sequence[int], found: dict[int, int]) -> None:
    for some in partition_all(_CHUNK, digests):
        found.update(database.execute(f"SELECT * FROM counts WHERE digest IN ({'?,' * (len(some) - 1)}?)", some))


def _count_in_turns(
    database: sqlite3.Connection, path: Path, chunks: list[tuple[int, ...]], found: dict[int, int], count: Count
) -> None:
    """First count the chunks that no other process is at, and then wait for the rest."""
    with open(path.with_suffix(".lock"), "ab") as locks:
        for flags in fcntl.LOCK_NB, 0:
            taken, chunks = chunks, []
            for chunk in taken:
                if not _lock(locks, chunk, fcntl.LOCK_EX | flags):
                    chunks.append(chunk)
                    continue
                _look_up(database, chunk, found)
                found.update(new := _counted([each for each in chunk if each not in found], count))
                with database:
                    database.executemany("INSERT OR IGNORE INTO counts VALUES (?, ?)", sorted(new.items()))
                _lock(locks, chunk, fcntl.LOCK_UN)


def _lock(locks: IO[bytes], chunk: tuple[int, ...], operation: int) -> bool:
    """Each chunk has a byte of the file, which stays empty."""
    try:
        fcntl.lockf(locks, operation, 1, chunk[0] % (1 << 30))
    except (BlockingIOError, PermissionError):
        return False
    return True


def _counted(digests: list[int], count: Count) -> dict[int, int]:
    return {digest: number for digest in dict.fromkeys(digests) if (number := count(digest)) is not None}

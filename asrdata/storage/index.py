"""Stored indexes: what one pass over a corpus found, kept so that no worker repeats it.

An index is an SQLite file of numbered blocks and a summary, all in MessagePack. It is named by what was
indexed, and holds a signature of the files, so that a change replaces it.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from asrdata.errors import StorageError
from asrdata.storage.atomic import publish, sole_writer
from asrdata.storage.files import version_of
from asrdata.storage.locations import is_local, is_pipe

VERSION = 1
_SUMMARY = -1

Build = Callable[[Callable[[Any], None], Path], dict[str, Any]]
"""Given a function that stores the next block, and a free path for its own use, it returns the summary."""


@dataclass(frozen=True)
class Index:
    path: Path
    signature: str
    summary: dict[str, Any]

    def block(self, number: int) -> Any:
        if (found := _read(self.path, self.signature, number)) is None:
            raise StorageError(f"the index {self.path} was replaced or damaged while in use; start again")
        return found


def index_folder() -> Path:
    if own := os.environ.get("ASRDATA_CACHE_DIR"):
        return Path(own).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "asrdata").expanduser().absolute()


def open_index(settings: object, texts: Sequence[str], others: Sequence[str], build: Build) -> Index:
    """The index of some text files and other files, built now if it is missing or they have changed.

    Of the others, only the first and last are asked for their version if they are URLs, and commands are not run.
    """
    places = [os.path.abspath(each) if is_local(each) else each for each in (*texts, *others)]
    asked = [each for each in others if is_local(each) or (each in (others[0], others[-1]) and not is_pipe(each))]
    path = index_folder() / f"index-v{VERSION}" / f"{_hash((settings, places))}.sqlite"
    signature = _hash(list(map(version_of, (*texts, *asked))))
    if (summary := _read(path, signature, _SUMMARY)) is None:
        try:
            with sole_writer(path) as part:
                if (summary := _read(path, signature, _SUMMARY)) is None:  # no other process built it meanwhile
                    summary = _write(part, signature, build)
                    publish(part, path)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"cannot write the index {path}: {error}. ASRDATA_CACHE_DIR sets the folder") from error
    return Index(path, signature, summary)


@contextmanager
def scratch_database(path: Path) -> Iterator[sqlite3.Connection]:
    """With no journal, since a file that is not finished is thrown away."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32000;")
        yield database
        database.commit()


def _write(part: Path, signature: str, build: Build) -> dict[str, Any]:
    with scratch_database(part) as database:
        database.execute("CREATE TABLE blocks (number INTEGER PRIMARY KEY, signature TEXT, content BLOB)")
        numbers = iter(range(1 << 62))

        def store(content: Any, number: int | None = None) -> None:
            row = next(numbers) if number is None else number, signature, msgspec.msgpack.encode(content)
            database.execute("INSERT INTO blocks VALUES (?, ?, ?)", row)

        try:
            store(summary := build(store, part.with_suffix(".work")), _SUMMARY)
        finally:
            part.with_suffix(".work").unlink(missing_ok=True)
    return summary


def _read(path: Path, signature: str, number: int) -> Any:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1&mode=ro", uri=True)) as database:
            query = "SELECT content FROM blocks WHERE number = ? AND signature = ?"
            found: Iterable[tuple[bytes]] = database.execute(query, (number, signature))
            return next((msgspec.msgpack.decode(content) for (content,) in found), None)
    except (sqlite3.Error, msgspec.DecodeError):
        return None


def _hash(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()

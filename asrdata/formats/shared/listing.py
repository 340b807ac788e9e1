"""What a layout of loose audio files has to supply: its rows, in one pass. `loose` stores and reads them."""

from __future__ import annotations

import functools
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from asrdata.errors import DataError
from asrdata.storage.folders import Root, walk
from asrdata.storage.locations import beside, is_local
from asrdata.storage.table import AUDIO_NAME


class Utterance(NamedTuple):
    line: int | None
    id: str
    name: str
    """The audio's path, URL or `pipe:`."""
    text: str | None
    fields: dict[str, Any]
    language: str | None = None
    offset: float | None = None
    duration: float | None = None
    """None has the header read."""
    sample_rate: int | None = None
    file: int = 0
    """Which of the listing's `files` has the line."""


class BadRow(NamedTuple):
    line: int | None
    cause: str
    reason: str = "malformed row"
    file: int = 0

    @classmethod
    def of(cls, error: DataError, line: int | None, file: int = 0) -> BadRow:
        return cls(line, str(error), error.reason or "malformed row", file)


class Note(NamedTuple):
    """An oddity that costs no row."""

    reason: str
    place: str


Listed = Iterator[Utterance | BadRow | Note]


@dataclass(frozen=True)
class Listing:
    """A file or folder of one layout. A subclass's fields are the settings that name its index."""

    path: str

    searches: ClassVar[bool] = False
    """Whether its relative paths may start elsewhere than at `folder`."""

    @property
    def files(self) -> tuple[str, ...]:
        """The text files that it reads."""
        return (self.path,)

    @property
    def folder(self) -> str:
        return beside(self.path)

    @property
    def audio_folder(self) -> str | None:
        """A folder in which every audio file should have a row."""
        return None

    def rows(self, database: sqlite3.Connection) -> Listed:
        """`database` is for the `Lookup`s of a join."""
        raise NotImplementedError

    def audio_files(self) -> Iterable[str]:
        """Those in `audio_folder`, relative to it."""
        folder = self.audio_folder
        return filter(AUDIO_NAME.search, walk(folder or ".")) if folder is not None and is_local(folder) else ()

    def audio_checksum(self) -> int:
        """Of their names. It takes a walk, so it is for the process that defines the corpus, and not for workers."""
        return functools.reduce(lambda crc, name: zlib.crc32(os.fsencode(name), crc), self.audio_files(), 0)

    def root(self) -> Root:
        return Root(self.folder, search=self.searches)


@dataclass(frozen=True)
class FolderListing(Listing):
    names: tuple[str, ...]
    """Its text files, below the folder."""

    @functools.cached_property
    def files(self) -> tuple[str, ...]:
        return tuple(self.folder + name for name in self.names)

    @property
    def folder(self) -> str:
        return os.path.join(self.path, "")


class Lookup:
    """A mapping on disk, from a name to a line and its value, that knows which names were asked for."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute, self._table = database.execute, f"t{database.execute('PRAGMA schema_version').fetchone()[0]}"
        self._execute(f"CREATE TABLE {self._table} (name BLOB UNIQUE, line INTEGER, value TEXT)")
        self._used = bytearray(1)

    def add(self, name: str, line: int | None = None, value: str = "") -> bool:
        """False, and no change, if the name is there already."""
        query = f"INSERT OR IGNORE INTO {self._table} VALUES (?, ?, ?)"
        if added := self._execute(query, (os.fsencode(name), line, value)).rowcount:
            self._used.append(0)
        return bool(added)

    def get(self, name: str) -> tuple[int, str] | None:
        query = f"SELECT rowid, line, value FROM {self._table} WHERE name = ?"
        if (found := self._execute(query, (os.fsencode(name),)).fetchone()) is None:
            return None
        self._used[found[0]] = 1
        return found[1], found[2]

    def count(self, name: str) -> int:
        """How often `count` has now been given this name."""
        if self.add(name, 1):
            return 1
        self._execute(f"UPDATE {self._table} SET line = line + 1 WHERE name = ?", (os.fsencode(name),))
        return (self.get(name) or (1,))[0]

    def unused(self) -> Iterator[tuple[int, str]]:
        """The lines and names that `get` never found."""
        rows = self._execute(f"SELECT rowid, line, name FROM {self._table} ORDER BY rowid")
        return ((line, os.fsdecode(name)) for number, line, name in rows if not self._used[number])

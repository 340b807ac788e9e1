"""What a layout of loose audio files has to supply: its rows, in one pass. `loose` stores and reads them."""

from __future__ import annotations

import functools
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from asrdata.formats.shared.table import BadRow
from asrdata.model.sample import Sample
from asrdata.model.segments import Segment
from asrdata.model.source import Note
from asrdata.storage.endings import AUDIO_NAME, RARE_AUDIO_NAME
from asrdata.storage.folders import Root, walk
from asrdata.storage.locations import beside, is_local


class Utterance(NamedTuple):
    line: int | None
    id: str
    name: str
    """The audio's path, URL or `pipe:`. It is empty for a row that the listing's `combine` makes of several files."""
    text: str | None
    fields: dict[str, Any]
    language: str | None = None
    offset: float | None = None
    duration: float | None = None
    """If it is None, the audio's header is read."""
    sample_rate: int | None = None
    file: int = 0
    """Which of the listing's `files` has the line."""
    detail: Any = None
    """Plain values for the listing's `complete` or `combine`."""
    segments: Sequence[Segment] | None = None
    """In order of their starts."""


Listed = Iterator[Utterance | BadRow | Note]


@dataclass(frozen=True)
class Listing:
    """A file or folder of one layout. A subclass's fields and `stored_name` name its index."""

    path: str

    searches: ClassVar[bool] = False
    """Whether its relative paths may start elsewhere than at `folder`."""
    covers_folder: ClassVar[bool] = False
    """Whether every audio file in `folder` should have a row."""

    @property
    def files(self) -> tuple[str, ...]:
        """The text files that it reads."""
        return (self.path,)

    @property
    def folder(self) -> str:
        return beside(self.path)

    def rows(self, database: sqlite3.Connection) -> Listed:
        """Yield the rows in order. `database` is scratch space for any `Lookup` that this needs."""
        raise NotImplementedError

    def complete(self, sample: Sample, detail: Any) -> Sample:
        """Finish the sample of a row that has a `detail`."""
        raise NotImplementedError

    def combine(self, sample: Sample, detail: Any, root: Root) -> Sample:
        """Finish the sample of a row that has no `name`. `root` finds the files that its `detail` names."""
        raise NotImplementedError

    def archives(self) -> list[str]:
        """The files whose byte positions the rows hold. The index is stale when one of them changes."""
        return []

    def audio_files(self) -> Iterable[str]:
        """The audio files that should have a row, relative to `folder`."""
        folder = self.folder
        return filter(AUDIO_NAME.search, walk(folder or ".")) if self.covers_folder and is_local(folder) else ()

    def audio_checksum(self, *, with_rare: bool = True) -> int:
        """A checksum of the audio files' names. It walks the folder, so workers get it from the main process."""
        names = (name for name in self.audio_files() if with_rare or not RARE_AUDIO_NAME.search(name))
        return names_checksum(names)

    def root(self) -> Root:
        return Root(self.folder, search=self.searches)


def names_checksum(names: Iterable[str]) -> int:
    return functools.reduce(lambda crc, name: zlib.crc32(os.fsencode(name), crc), names, 0)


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
        """Add a name. If it is there already, change nothing and return False."""
        query = f"INSERT OR IGNORE INTO {self._table} VALUES (?, ?, ?)"
        if added := self._execute(query, (os.fsencode(name), line, value)).rowcount:
            self._used.append(0)
        return bool(added)

    def get(self, name: str) -> str | None:
        query = f"SELECT rowid, value FROM {self._table} WHERE name = ?"
        if (found := self._execute(query, (os.fsencode(name),)).fetchone()) is None:
            return None
        self._used[found[0]] = 1
        return str(found[1])

    def is_empty(self) -> bool:
        return len(self._used) == 1

    def count(self, name: str) -> int:
        """How often `count` has now been given this name."""
        if self.add(name, value="1"):
            return 1
        self._execute(f"UPDATE {self._table} SET value = value + 1 WHERE name = ?", (os.fsencode(name),))
        return int(self.get(name) or 1)

    def unused(self) -> Iterator[tuple[int, str]]:
        """The lines and names that `get` never found."""
        rows = self._execute(f"SELECT rowid, line, name FROM {self._table} ORDER BY rowid")
        return ((line, os.fsdecode(name)) for number, line, name in rows if not self._used[number])

"""Finding the audio that a row names by its stem, or by a path from another folder or machine."""

from __future__ import annotations

import os
import sqlite3

from asrdata.errors import DataError, listing
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.folders import walk
from asrdata.storage.locations import is_local


class Finder:
    """Looks below a folder for the names that are not there as they stand. It lists the folder on disk, if it must."""

    def __init__(self, folder: str, database: sqlite3.Connection) -> None:
        self._folder, self._database, self._is_listed = folder, database, False
        self._last = "", ""

    def find(self, name: str) -> str:
        """The file's path from the folder. A name that is found nowhere stays, to be reported when it is read."""
        if name != self._last[0]:  # the segments of a recording are neighbours
            self._last = name, name if is_there(self._folder, name) else self._seek(name)
        return self._last[1]

    def _seek(self, name: str) -> str:
        if not self._is_listed:
            self._list()
        endings = _endings(name)
        found = self._select("ending = ?", endings[0])
        for ending in endings[1:]:  # the name begins with folders that are not here
            found = found or self._select("ending = ? AND is_whole", ending)
        extension = os.path.splitext(name)[1].lower()
        found = [each for each in found if os.path.splitext(each)[1].lower() == extension] or found
        if len(found) > 1:
            raise _ambiguous(f"{name!r} could be {listing(found, 3)}")
        if found and not _same_clip(earlier := self._claim(found[0], name), name):
            raise _ambiguous(f"both {name!r} and {earlier!r} could be {found[0]!r}")
        return as_relative(found[0]) if found else name

    def _select(self, condition: str, ending: bytes) -> list[str]:
        rows = self._database.execute(f"SELECT path FROM audio WHERE {condition} LIMIT 10", (ending,))
        return [os.fsdecode(path) for (path,) in rows]

    def _claim(self, path: str, name: str) -> str:
        """Return the first name that was taken to mean this file."""
        pair = os.fsencode(path), os.fsencode(name)
        self._database.execute("INSERT OR IGNORE INTO claims VALUES (?, ?)", pair)
        return os.fsdecode(self._database.execute("SELECT name FROM claims WHERE path = ?", pair[:1]).fetchone()[0])

    def _list(self) -> None:
        self._database.execute("CREATE TABLE claims (path BLOB PRIMARY KEY, name BLOB)")
        self._database.execute("CREATE TABLE audio (ending BLOB, is_whole INTEGER, path BLOB)")
        paths = filter(AUDIO_NAME.search, walk(self._folder or "."))
        rows = ((ending, n == 0, os.fsencode(path)) for path in paths for n, ending in enumerate(_endings(path)))
        self._database.executemany("INSERT INTO audio VALUES (?, ?, ?)", rows)
        self._database.execute("CREATE INDEX by_ending ON audio (ending, is_whole)")
        self._is_listed = True


def is_there(folder: str, name: str) -> bool:
    """Whether a name can be used as it stands. A remote one is taken on trust."""
    return not (is_local(folder) and is_local(name)) or os.path.isfile(os.path.join(folder, os.path.expanduser(name)))


def stem_of(name: str) -> str:
    return AUDIO_NAME.sub("", name.rpartition("/")[2])


def as_relative(path: str) -> str:
    """A path from a folder's listing, in a form that cannot be taken for a URL, a command or a home folder."""
    return f"./{path}" if ":" in path or path[0] == "~" else path


def _endings(name: str) -> list[bytes]:
    """The name without its extension, and then without more and more of its folders."""
    parts = os.fsencode(os.path.normpath(AUDIO_NAME.sub("", name))).split(b"/")
    return [b"/".join(parts[start:]) for start in range(len(parts))]


def _same_clip(one: str, other: str) -> bool:
    return _endings(one)[0] in _endings(other) or _endings(other)[0] in _endings(one)


def _ambiguous(cause: str) -> DataError:
    return DataError(f"{cause}: give root=, or a template such as audio='wavs/{{0}}.wav'", reason="ambiguous name")

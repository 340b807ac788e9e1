"""Stored indexes: what one pass over a corpus found, kept so that no worker repeats it.

An index is an SQLite file of numbered blocks and a summary, all in MessagePack. It is named by what was
indexed, and holds a signature of the files, so that a change replaces it.

A text file that comes from a command, or from a server that tells no version, has no such signature. Each worker reads
it in each iteration, to see if it has changed.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec
from cytoolz import partition_all

from asrdata.errors import StorageError
from asrdata.storage.atomic import replacing
from asrdata.storage.files import version_of
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.remote import status

VERSION = 1
_SIGNATURE, _SUMMARY = -2, -1
_QUERY_SIZE = 999  # the most parameters that every SQLite accepts
_thorough = ContextVar("asrdata_thorough", default=False)


class Store(Protocol):
    def __call__(self, content: Any, number: int | None = None) -> int:
        """Store a block, and return its number: the next one from 0, or else one that `named` has given."""


Build = Callable[[Store, Path], dict[str, Any]]
"""Given a store, and a free path for its own use, it returns the summary."""


class CannotStore(StorageError):
    """The index folder is read-only or full."""


@dataclass(frozen=True)
class Index:
    path: Path
    signature: str
    summary: dict[str, Any]

    def block(self, number: int) -> Any:
        return self.blocks([number])[0]

    def blocks(self, numbers: Sequence[int]) -> list[Any]:
        return self._checked(_read(self.path, self.signature, numbers))

    def find(self, numbers: Sequence[int], kind: Any = Any) -> list[Any]:
        """Blocks that need not be there, for which it gives None. They are decoded as msgspec's type `kind`."""
        return self._checked(_read(self.path, self.signature, numbers, kind, may_lack=True))

    def _checked(self, found: list[Any] | None) -> list[Any]:
        if found is None:
            raise StorageError(f"the index {self.path} was replaced or damaged while in use; start again")
        return found


def named(*name: object) -> int:
    """The number of a block that is found by a name. Among a hundred million, two are alike once in a thousand."""
    return 1 << 62 | int(_hash(name), 16) >> 66


class Slot:
    """The place for an index. `settings` and `locations` say which it is, and `versions` whether it is current."""

    def __init__(self, settings: object, locations: Sequence[str], versions: Callable[[], object]) -> None:
        places = [os.path.abspath(each) if is_local(each) else each for each in locations]
        self._path = index_folder() / f"index-v{VERSION}" / f"{_hash((settings, places))}.sqlite"
        self._locations, self._versions = locations, versions

    def find(self) -> Index | None:
        return self._current(_hash(self._versions())) if os.path.exists(self._path) else None

    def open(self, build: Build) -> Index:
        """Built now if it is missing or stale. Of several processes one builds it, and the others wait."""
        usual, of_urls = _hash(self._versions()), functools.cache(self._of_all_urls)
        wanted = usual + of_urls() if _thorough.get() else usual
        if index := self._current(wanted):
            return index
        with replacing(self._path, "ASRDATA_CACHE_DIR sets the folder of indexes", CannotStore) as part:
            if not (index := self._current(wanted)):
                index = Index(self._path, signature := usual + of_urls(), _write(part, signature, build))
        return index

    def _current(self, start: str) -> Index | None:
        found = _read(self._path, start, [_SIGNATURE, _SUMMARY])
        return Index(self._path, *found) if found else None

    def _of_all_urls(self) -> str:
        urls = [each for each in self._locations if not is_local(each) and not is_pipe(each)]
        return _hash([tuple(status(url)) for url in urls]) if len(urls) > 2 else ""


@contextmanager
def asking_every_url() -> Iterator[None]:
    """Too slow for each worker in each epoch, but not for one command."""
    token = _thorough.set(True)
    try:
        yield
    finally:
        _thorough.reset(token)


def open_index(settings: object, texts: Sequence[str], others: Sequence[str], build: Build) -> Index:
    """The index of some text files, which are all watched for changes, and of other files, as far as is cheap."""
    return Slot(settings, (*texts, *others), lambda: [*map(version_of, texts), *cheap_versions(others)]).open(build)


def cheap_versions(locations: Sequence[str]) -> list[object]:
    """Of URLs only the first and last are asked, and commands are not run."""
    ends = (*locations[:1], *locations[-1:])
    asked = (each for each in locations if is_local(each) or (each in ends and not is_pipe(each)))
    return [version_of(each) if is_local(each) else tuple(status(each)) for each in asked]


def index_folder() -> Path:
    if own := os.environ.get("ASRDATA_CACHE_DIR"):
        return Path(own).expanduser().absolute()
    usual = Path(os.path.abspath(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")), "asrdata")
    if os.access(next(filter(os.path.exists, (usual, *usual.parents))), os.W_OK):
        return usual
    return Path(tempfile.gettempdir(), f"asrdata-{os.getuid()}")  # a container's home may be read-only


@contextmanager
def scratch_database(path: Path) -> Iterator[sqlite3.Connection]:
    """With no journal, since a file that is not finished is thrown away."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
        yield database
        database.commit()


def _write(part: Path, signature: str, build: Build) -> Any:
    with scratch_database(part) as database:
        database.execute("CREATE TABLE blocks (number INTEGER PRIMARY KEY, content BLOB)")
        numbers = itertools.count()

        def store(content: Any, number: int | None = None) -> int:
            number = next(numbers) if number is None else number
            database.execute("INSERT INTO blocks VALUES (?, ?)", (number, msgspec.msgpack.encode(content)))
            return number

        try:
            summary = msgspec.msgpack.encode(build(store, part.with_suffix(".work")))
        finally:
            part.with_suffix(".work").unlink(missing_ok=True)
        store(msgspec.Raw(summary), _SUMMARY)
        store(signature, _SIGNATURE)
    return msgspec.msgpack.decode(summary)  # as any other process will see it


def _read(
    path: Path, signature: str, numbers: Sequence[int], kind: Any = Any, may_lack: bool = False
) -> list[Any] | None:
    found: dict[int, bytes] = {}
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1&mode=ro", uri=True)) as database:
            if len(numbers) > _QUERY_SIZE:  # in order, few pages are needed twice, and a small cache is faster
                database.execute("PRAGMA cache_size = 16")
            for some in partition_all(_QUERY_SIZE, [_SIGNATURE, *sorted(numbers)]):
                query = f"SELECT number, content FROM blocks WHERE number IN ({','.join('?' * len(some))})"
                found.update(database.execute(query, some))
        if not str(msgspec.msgpack.decode(found[_SIGNATURE])).startswith(signature):
            return None
        decode = msgspec.msgpack.Decoder(kind).decode
        return [None if may_lack and number not in found else decode(found[number]) for number in numbers]
    except (sqlite3.Error, msgspec.DecodeError, KeyError):
        return None


def _hash(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()

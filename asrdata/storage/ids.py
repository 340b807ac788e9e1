"""A set of ids, each perhaps with fields, as an index on disk or in memory.

In the index, the block whose number is an id's checksum maps the ids that have that checksum to their fields. The
blocks from 0 on list all the ids.
"""

from __future__ import annotations

import hashlib
import itertools
import operator
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from cytoolz import partition_all

from asrdata.storage.index import Index, Store, scratch_database

VERSION = 1
EXAMPLES = 5
REPEATED = "repeated id"
NO_FIELDS = msgspec.msgpack.encode({})

Entry = tuple[str, bytes]
"""An id, and its fields in MessagePack."""

_FIRST_CHECKSUM = 1 << 32
_IDS_A_BLOCK = 2_000
_Block = dict[bytes, msgspec.Raw]


@dataclass
class Oddities:
    """How often each kind of oddity was met, with the first few examples."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, kind: str, example: str, times: int = 1) -> None:
        self.counts[kind] += times
        if len(examples := self.examples.setdefault(kind, [])) < EXAMPLES:
            examples.append(example)

    def add_id(self, kind: str, name: str) -> None:
        self.add(kind, f"{name!r:.200}")

    def as_list(self) -> list[tuple[str, int, list[str]]]:
        return [(kind, count, self.examples[kind]) for kind, count in self.counts.items()]


class Ids:
    """Its summary has the `size`, a `digest` of the content, how many have `colons`, an `example` and `oddities`."""

    summary: dict[str, Any]

    def find(self, names: Sequence[str]) -> list[Any]:
        """For each name its encoded fields, or None if it is no id."""
        raise NotImplementedError

    def blocks(self) -> Iterator[Sequence[str]]:
        """All the ids, some at a time."""
        raise NotImplementedError


class StoredIds(Ids):
    def __init__(self, index: Index) -> None:
        self.index, self.summary = index, index.summary

    def find(self, names: Sequence[str]) -> list[Any]:
        keys = _keys(names)
        blocks = self.index.find([_FIRST_CHECKSUM + checksum for checksum in map(zlib.crc32, keys)], _Block)
        return [block and block.get(key) for key, block in zip(keys, blocks, strict=True)]

    def blocks(self) -> Iterator[Sequence[str]]:
        for number in range(-(-self.summary["size"] // _IDS_A_BLOCK)):
            yield list(map(_name, self.index.block(number)))


class HeldIds(Ids):
    """Ids in memory, without fields. They have the digest that they would have in an index."""

    def __init__(self, names: Iterable[str], oddities: Oddities | None = None) -> None:
        keys, self._names = _keys(list(names)), set[str]()
        rows = sorted((zlib.crc32(key), key, NO_FIELDS) for key in keys)
        self.summary = _summarise(rows, self._keep, oddities or Oddities())

    def _keep(self, content: Any, number: int | None = None) -> int:
        if number is None:
            self._names.update(map(_name, content))
        return 0

    def find(self, names: Sequence[str]) -> list[Any]:
        return [NO_FIELDS if name in self._names else None for name in names]

    def blocks(self) -> Iterator[Sequence[str]]:
        yield from partition_all(_IDS_A_BLOCK, sorted(self._names))

    def __repr__(self) -> str:
        return f"<{len(self._names):,} ids>"


def store_ids(entries: Iterable[Entry], oddities: Oddities, store: Store, work: Path) -> dict[str, Any]:
    """Build the index, sorting on disk. The fields of an id that comes again are merged, and the later value wins."""
    keyed = ((name.encode(errors="surrogatepass"), fields) for name, fields in entries)
    with scratch_database(work) as database:
        database.execute("CREATE TABLE entries (checksum, key, fields)")
        rows = ((zlib.crc32(key), key, fields) for key, fields in keyed)
        database.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
        return _summarise(database.execute("SELECT * FROM entries ORDER BY checksum, key, rowid"), store, oddities)


def _summarise(rows: Iterable[tuple[int, bytes, bytes]], store: Store, oddities: Oddities) -> dict[str, Any]:
    """Store sorted rows, and return the summary."""
    digest, size, colons, example = hashlib.blake2b(digest_size=8), 0, 0, ""
    for some in partition_all(_IDS_A_BLOCK, _stored(rows, store, oddities)):
        keys = [key for key, _ in some]
        store(keys)
        digest.update(msgspec.msgpack.encode(some))
        size, colons = size + len(keys), colons + sum(b":" in key for key in keys)
        example = example or f"{_name(keys[0])!r:.200}"
    summary = {"size": size, "digest": digest.hexdigest(), "colons": colons, "example": example}
    return summary | {"oddities": oddities.as_list()}


def _stored(
    rows: Iterable[tuple[int, bytes, bytes]], store: Store, oddities: Oddities
) -> Iterator[tuple[bytes, msgspec.Raw]]:
    """Store the block of each checksum, and yield its ids with their fields."""
    for checksum, alike in itertools.groupby(rows, operator.itemgetter(0)):
        block: _Block = {}
        for _, key, fields in alike:
            if key in block:
                earlier, later = msgspec.msgpack.decode(block[key]), msgspec.msgpack.decode(fields)
                if not later or not earlier.keys().isdisjoint(later):
                    oddities.add_id(REPEATED, _name(key))
                fields = merged_fields(block[key], fields)
            block[key] = msgspec.Raw(fields)
        store(block, _FIRST_CHECKSUM + checksum)
        yield from block.items()


def merged_fields(earlier: Any, later: Any) -> bytes:
    """Two encoded dicts as one. The later value wins, unless it is None."""
    first, second = msgspec.msgpack.decode(earlier), msgspec.msgpack.decode(later)
    return msgspec.msgpack.encode(second | first | {name: value for name, value in second.items() if value is not None})


def _keys(names: Sequence[str]) -> list[bytes]:
    """As bytes, since an id may hold the surrogates that stand for a file name's undecodable bytes."""
    try:
        return list(map(str.encode, names))
    except (UnicodeError, TypeError):
        return [str(name).encode(errors="surrogatepass") for name in names]


def _name(key: bytes) -> str:
    return key.decode(errors="surrogatepass")

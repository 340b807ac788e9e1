"""Joining a table to the members of all the tars, once, in bounded memory.

The rows go into a working database, which each tar's members then look themselves up in. The index keeps one
block per tar, so a worker reads only those of the shards in hand.
"""

from __future__ import annotations

import functools
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from asrdata.errors import DataError
from asrdata.formats.shared.rows import segment_of
from asrdata.formats.shared.spans import Times
from asrdata.formats.shared.table import BadRow, TableFormat, TableRow, read_table
from asrdata.model.source import Survey
from asrdata.progress import tracked
from asrdata.stages.duration import probe
from asrdata.storage.index import Index, Store, open_index, scratch_database
from asrdata.storage.settings import StorageSettings, settings
from asrdata.storage.tar import read_members
from asrdata.storage.tar_format import TarError, member_name

_VERSION = 2
"""Of the index. It rises when a correction changes the rows that a table gives, so that they are read again."""
_EXAMPLES = 5


class Entry(NamedTuple):
    """A member's row, and what its header says."""

    row: int
    line: int
    text: str
    duration: float | None
    sample_rate: int | None
    fields: dict[str, str]


def key_of(name: str) -> bytes:
    return os.fsencode(member_name(name))


def open_tar_index(table: str, format: TableFormat, tars: Sequence[str], survey: Survey) -> Index:
    """Block N lists the members of tar N: the name, the size, and an `Entry` or else why there is none.

    The summary's `losses` hold a count and some examples for each reason.
    """

    def build(store: Store, work: Path) -> dict[str, Any]:
        with scratch_database(work) as database:
            join = _Join(table, database, tracked(read_table(table, format), "indexing rows"))
            list_members = functools.partial(_list_members, settings(), join.lacks_durations)
            for members, damage in survey.map(list_members, tars, "joining tars"):
                store(join.members(members, damage))
            return join.summary(table, tars)

    return open_index(("tar table", _VERSION, astuple(format)), [table], tars, build)


class _Member(NamedTuple):
    name: str
    size: int
    duration: float | None = None
    sample_rate: int | None = None


def _list_members(options: StorageSettings, probing: bool, tar: str) -> tuple[list[_Member], str | None]:
    """A tar's members up to any damage, and a message about the damage. Reading the tar reports it later."""
    members = []
    try:
        with options.in_force():
            for name, blob in read_members(tar, whole=probing):
                members.append(_Member(name, blob.size, *(probe(blob) if probing else ())))
    except TarError as error:
        return members, f"{tar}: {error}"
    return members, None


def _selects_part(row: TableRow, member: _Member) -> bool:
    try:
        offset, _ = segment_of({"duration": row.duration, **row.fields}, member.duration, member.sample_rate)
    except DataError:  # unclear times cost only their own row, in `Decode`
        return False
    return offset is not None


class _Join:
    def __init__(self, table: str, database: sqlite3.Connection, rows: Iterable[TableRow | BadRow]) -> None:
        self._database, self._faults, self._fault_count = database, list[BadRow](), 0
        self._matched, self._seconds, self._first_member = 0, 0.0, ""
        self._damage: list[str] = []
        self._table, self.lacks_durations = table, False
        self._by_base_name: bool | None = None
        """Whether the rows leave out the members' folders, as the first tar with any row shows."""
        database.execute("CREATE TABLE rows (number INTEGER PRIMARY KEY, name BLOB, content BLOB)")
        self._valid = database.executemany("INSERT INTO rows VALUES (?, ?, ?)", self._numbered(rows)).rowcount
        database.execute("CREATE INDEX by_name ON rows (name, number)")
        self._taken = bytearray(self._valid + self._fault_count)

    def members(self, members: list[_Member], damage: str | None) -> list[tuple[bytes, int, Entry | str]]:
        self._first_member = self._first_member or (members[0].name if members else "")
        if damage:
            self._damage.append(damage)
        if self._by_base_name is None:
            if any(self._number(member.name) is not None for member in members):
                self._by_base_name = False
            elif any(self._number(os.path.basename(member.name)) is not None for member in members):
                self._by_base_name = True
        return [(key_of(member.name), member.size, self._entry(member)) for member in members]

    def summary(self, table: str, tars: Sequence[str]) -> dict[str, Any]:
        if not self._matched:
            raise DataError(self._no_match(table, tars))
        repeats = "SELECT name, count(*) - 1 AS more, min(number), max(number) FROM rows GROUP BY name HAVING more"
        repeated, duplicates = list[str](), 0
        for _, more, first, last in self._database.execute(repeats):
            duplicates += more
            if len(repeated) < _EXAMPLES:
                repeated.append(f"{self._place(last)} repeats line {self._row(first).line}")
        absent = []
        for _, number in self._database.execute("SELECT name, min(number) FROM rows GROUP BY name"):
            if not self._taken[number]:
                absent.append(self._place(number))
                if len(absent) == _EXAMPLES:
                    break
        losses = {
            "malformed row": (self._fault_count, [f"line {row.line}: {row.cause}" for row in self._faults]),
            "duplicate name": (duplicates, repeated),
            "row without a member": (self._valid - duplicates - self._matched, absent),
            "damaged tar": (len(self._damage), self._damage[:_EXAMPLES]),
        }
        return {"rows": len(self._taken), "samples": self._matched, "seconds": self._seconds, "losses": losses}

    def _numbered(self, rows: Iterable[TableRow | BadRow]) -> Iterator[tuple[int, bytes, bytes]]:
        encode = msgspec.msgpack.Encoder().encode
        for number, row in enumerate(rows):
            if isinstance(row, TableRow):
                self.lacks_durations |= row.duration is None or Times().found_in(row.fields).selects
                yield number, key_of(row.name), encode(row)
            else:
                self._fault_count += 1
                if len(self._faults) < _EXAMPLES:
                    self._faults.append(row)

    def _entry(self, member: _Member) -> Entry | str:
        if (number := self._number(os.path.basename(member.name) if self._by_base_name else member.name)) is None:
            return "member without a row"
        if self._taken[number] and self._by_base_name:
            raise DataError(f"{self._table} {self._place(number)} could be {member.name!r} or an earlier member")
        if self._taken[number]:
            return "member with the name of an earlier one"
        row = self._row(number)
        if _selects_part(row, member):
            raise DataError(
                f"{self._table} {self._place(number)} selects a segment, and tar_table reads whole members: "
                "unpack the tars, and use ad.table"
            )
        duration, sample_rate = (member.duration, member.sample_rate) if row.duration is None else (row.duration, None)
        self._taken[number], self._matched, self._seconds = 1, self._matched + 1, self._seconds + (duration or 0)
        return Entry(number, row.line, row.text, duration, sample_rate, row.fields)

    def _number(self, name: str) -> int | None:
        query = "SELECT min(number) FROM rows WHERE name = ?"
        number: int | None = self._database.execute(query, (key_of(name),)).fetchone()[0]
        return number

    def _row(self, number: int) -> TableRow:
        (content,) = self._database.execute("SELECT content FROM rows WHERE number = ?", (number,)).fetchone()
        return TableRow(*msgspec.msgpack.decode(content))

    def _place(self, number: int) -> str:
        return f"line {(row := self._row(number)).line} ({row.name!r})"

    def _no_match(self, table: str, tars: Sequence[str]) -> str:
        (first,) = self._database.execute("SELECT min(number) FROM rows").fetchone()
        if first is None and self._faults:
            return f"{table} line {self._faults[0].line}: {self._faults[0].cause}"
        if first is None:
            return f"{table} has no rows"
        damage = f" ({self._damage[0]})" if self._damage else ""
        members = (
            f"a member is called {self._first_member!r}" if self._first_member else f"{tars[0]} has no readable member"
        )
        return f"no row of {table} names a member of the tars: {self._place(first)} is a row, and {members}{damage}"

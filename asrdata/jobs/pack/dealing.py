"""The second step: which recordings go into which shard. SQLite does the sorting, on disk."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from asrdata.errors import ConfigError
from asrdata.jobs.pack.listing import KEY, KEYS
from asrdata.progress import tracked
from asrdata.randomness import keyed
from asrdata.storage.atomic import write_errors
from asrdata.storage.index import scratch_database

_START_BITS = 40
_GROUP = """
    CREATE TABLE recordings AS
    SELECT min(rowid) AS first, name, count(*) AS rows, group_concat(line, ' ') AS lines FROM listed GROUP BY recording
"""
_ORDER = "SELECT rows, row_number() OVER (PARTITION BY name ORDER BY first), lines FROM recordings ORDER BY {}"


class Dealt(NamedTuple):
    """A recording in a shard's plan."""

    namesake: int
    """Its number, from 1, among all the recordings that have its name."""
    lines: list[tuple[int, int]]
    """For each of its rows, in the corpus's order: the number of a list, and where the line starts in that."""


def deal(lists: Sequence[Path], shards: int, seed: int | None, folder: Path) -> list[Path]:
    """Write a plan for each shard. The recordings keep the order of their first rows, unless a seed shuffles them."""
    path = folder / "sorting"
    advice = "Sorting needs room there and in the temporary folder (TMPDIR)"
    with write_errors(path, advice), scratch_database(path) as database:
        database.execute("CREATE TABLE listed (recording, name, line)")
        rows = database.executemany("INSERT INTO listed VALUES (?, ?, ?)", _keys(lists)).rowcount
        database.execute(_GROUP)
        (recordings,) = database.execute("SELECT count(*) FROM recordings").fetchone()
        if recordings < shards:
            raise ConfigError(f"{recordings:,} recording(s) cannot fill {shards:,} shards, as each is stored once")
        database.create_function("drawn", 1, lambda first: keyed(seed, first) >> 1)
        ordered = database.execute(_ORDER.format("first" if seed is None else "drawn(first), first"))
        cut = _cut(tracked(ordered, "dealing recordings", recordings), rows, recordings, shards)
        for number, lines in itertools.groupby(cut, lambda each: each[0]):
            with open(folder / str(number), "w") as plan:
                plan.writelines(line for _, line in lines)
    path.unlink()
    return [folder / str(number) for number in range(shards)]


def read_plan(path: Path) -> Iterator[Dealt]:
    with open(path) as plan:
        for line in plan:
            namesake, *lines = map(int, line.split())
            yield Dealt(namesake, [divmod(each, 1 << _START_BITS) for each in sorted(lines)])


def _keys(lists: Sequence[Path]) -> Iterator[tuple[bytes, bytes, int]]:
    for number, folder in enumerate(tracked(lists, "gathering rows", len(lists))):
        for recording, name, start in KEY.iter_unpack((folder / KEYS).read_bytes()):
            yield recording, name, number << _START_BITS | start


def _cut(ordered: Iterable[tuple[int, int, str]], rows: int, recordings: int, shards: int) -> Iterator[tuple[int, str]]:
    """Yield each recording's shard and its line in that shard's plan.

    A shard ends nearest to its share of the rows that are left, and leaves a recording for each later shard.
    """
    number = filled = 0
    for done, (size, namesake, lines) in enumerate(ordered):
        left = shards - number
        if filled and left > 1 and ((2 * filled + size) * left > 2 * rows or recordings - done < left):
            number, rows, filled = number + 1, rows - filled, 0
        filled += size
        yield number, f"{namesake} {lines}\n"

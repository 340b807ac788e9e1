"""Following a window's rows to its batches, and leaving out those that an earlier pipeline has used.

A sample keeps its row's `origin`, the very object, through every stage. So rows need no mark of their own.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.engine.chain import Link, Links
from asrdata.engine.resume.position import Bookmark
from asrdata.engine.resume.used import ShardUse, Used, piece_name
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.conversation import clips_in
from asrdata.model.ids import WINDOW_NUMBERS
from asrdata.model.sample import Sample
from asrdata.model.stage import Stage
from asrdata.stages.edits import combination_of

_NEVER = np.iinfo(np.uint32).max
_origin, _id = operator.attrgetter("origin"), operator.attrgetter("id")


class Pieces(NamedTuple):
    """The rows, or the pieces of rows, that some samples are made of."""

    origins: NDArray[np.int64]
    """The address of each one's origin."""
    ids: list[str]
    owners: NDArray[np.int64]
    """The number of each one's sample."""

    @classmethod
    def of(cls, samples: Sequence[Sample], *, may_be_combined: bool) -> Pieces:
        owners = np.arange(len(samples))
        if may_be_combined:
            clips = list(map(_clips, samples))
            samples, owners = list(itertools.chain.from_iterable(clips)), owners.repeat(list(map(len, clips)))
        return cls(_addresses(map(_origin, samples)), list(map(_id, samples)), owners)


@dataclass
class OpenShard:
    """A shard that a window draws on."""

    member: str
    place: int
    carried: ShardUse | None
    """What an earlier pipeline has used of it."""
    origins: Any = ()
    ids: Any = ()
    """Those of its rows, in arrays, into which the garbage collector does not look."""
    in_turn: Pieces | None = None
    """In a mix: its samples in the order in which they are drawn."""
    drawn: range = range(0)
    """Those of them that this window has drawn."""

    def unused(self, rows: list[Any]) -> list[Any]:
        """Note the shard's rows, and return those that are still to be planned."""
        if not rows or not isinstance(rows[0], Sample):
            return rows
        self.origins, self.ids = (np.fromiter(map(get, rows), object, len(rows)) for get in (_origin, _id))
        return list(itertools.compress(rows, ~self.carried.row_flags(len(rows)))) if self.carried else rows


@dataclass(frozen=True)
class _DropUsedPieces(Stage):
    names: dict[int, tuple[str, set[str]]]
    """Each row's id and the names of its used pieces, by the address of its origin."""

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        for sample in items:
            row, names = self.names.get(id(sample.origin), ("", None))
            if names and piece_name(sample.id, row) in names and len(_clips(sample)) == 1:
                current().report.added -= 1
            else:
                yield sample


def without_used_pieces(links: Links, shards: Iterable[OpenShard], *, are_last: bool) -> Links:
    """The links, with a stage that drops those pieces before any are combined or batched."""
    names = {
        id(shard.origins[row]): (shard.ids[row], shard.carried.piece_names(row))
        for shard in shards
        if shard.carried
        for row in shard.carried.pieces
        if row < len(shard.origins)
    }
    if not names:
        return links
    drop, result = Link(_DropUsedPieces(names), "resuming"), list[Link]()
    for link in links:
        is_due = Trait.COMBINES in link.stage.traits or link.stage.scope is Scope.BATCH
        result += [drop, link] if is_due else [link]
    return (*result, drop) if are_last else tuple(result)


class Trace(msgspec.Struct):
    """What any number of a window's batches use. It is small enough to be sent once a window."""

    bookmark: Bookmark
    before: Used
    """Where the lane stood when the window began."""
    shards: list[tuple[str, int, int]]
    """The member, the place and the number of rows of each."""
    finished: bytes
    """For each of their rows, after how many batches all of it is used, as uint32."""
    pieces: list[tuple[int, str, int]]
    """For each piece of a row that has several: the row, its name, and after how many batches it is used."""
    sizes: bytes
    """The number of samples in each batch, as uint32."""

    def covers(self, number: int) -> bool:
        """Whether the lane's batches before that one end within this window."""
        return 0 <= number - self.bookmark.first <= len(self.sizes) // 4

    def used(self, number: int) -> Used:
        """Once the lane's batches before that one are delivered."""
        count, used = number - self.bookmark.first, Used.decode(self.before.encode())
        flags, pieces = np.frombuffer(self.finished, np.uint32) <= count, defaultdict(list)
        ends = np.cumsum([size for _, _, size in self.shards])
        for row, name, after in self.pieces:
            if after <= count and not flags[row]:
                pieces[row].append(name)
        by_shard = defaultdict[int, dict[int, list[str]]](dict)
        for row, shard in zip(pieces, np.searchsorted(ends, list(pieces), "right").tolist(), strict=True):
            by_shard[shard][row - int(ends[shard]) + self.shards[shard][2]] = pieces[row]
        for shard, ((member, place, size), end) in enumerate(zip(self.shards, ends, strict=True)):
            use = (used.of_shard(member, place) or ShardUse()).plus(flags[end - size : end], by_shard[shard])
            if use != ShardUse():
                used.members[member].shards[place] = use
        if "" in used.drawn:
            used.drawn[""] += int(np.frombuffer(self.sizes, np.uint32)[:count].sum())
        return used


def trace(
    bookmark: Bookmark, before: Used, shards: Sequence[OpenShard], batches: list[list[Any]], links: Sequence[Link]
) -> Trace:
    """`links` are all that have planned the window."""
    sizes = np.fromiter(map(len, batches), np.uint32, len(batches))
    origins, ids, after = _pieces_in_time(shards, batches, sizes, may_be_combined=combines(links))
    rows, total = _rows(shards, origins, ids), sum(len(shard.ids) for shard in shards)
    is_known = rows >= 0
    counts, finished = np.bincount(rows[is_known], minlength=total + 1), np.zeros(total, np.uint32)
    np.maximum.at(finished, rows[is_known], after[is_known])
    finished[counts[:total] == 0] = _NEVER
    row_ids = functools.cache(lambda: [name for shard in shards for name in shard.ids])

    def name(piece: int) -> str:
        return piece_name(ids[piece], row_ids()[rows[piece]])

    split = np.flatnonzero((counts[rows] > 1) & is_known & (after != _NEVER))
    split = split[np.argsort(after[split], kind="stable")]  # so that of two with one name, the later counts
    named = {(int(rows[piece]), name(piece)): int(after[piece]) for piece in split.tolist()}

    are_samples = not batches or isinstance(batches[0][0], Sample)
    is_exact = are_samples and bool(is_known.all()) and len(named) == len(split)
    if is_exact and not counts[:total].all() and any(Trait.UNCOUNTED in link.stage.traits for link in links):
        # Rows have vanished. If a user's stage has also renamed a whole row, it may have joined them to that.
        is_exact = all(WINDOW_NUMBERS.fullmatch(name(piece)) for piece in np.flatnonzero(counts[rows] == 1).tolist())
    return Trace(
        bookmark,
        msgspec.structs.replace(before, is_exact=is_exact),
        [(shard.member, shard.place, len(shard.ids)) for shard in shards],
        finished.tobytes(),
        [(row, name, used_after) for (row, name), used_after in named.items()],
        sizes.tobytes(),
    )


def _pieces_in_time(
    shards: Sequence[OpenShard], batches: list[list[Any]], sizes: NDArray[np.uint32], *, may_be_combined: bool
) -> tuple[NDArray[np.int64], list[str], NDArray[np.uint32]]:
    """The origin and the id of each piece of the shards' rows, and after how many of these batches it is used.

    In a mix, those that earlier windows have drawn are used from the start, and those of later windows never.
    """
    samples = list(itertools.chain.from_iterable(batches)) if batches and isinstance(batches[0][0], Sample) else []
    planned = Pieces.of(samples, may_be_combined=may_be_combined)
    origins, ids = [planned.origins], planned.ids
    after = [np.arange(1, len(batches) + 1).repeat(sizes)[planned.owners]]
    for shard in shards:
        if (pieces := shard.in_turn) is not None:
            outside = (pieces.owners < shard.drawn.start) | (pieces.owners >= shard.drawn.stop)
            origins.append(pieces.origins[outside])
            ids += itertools.compress(pieces.ids, outside)
            after.append(np.where(pieces.owners[outside] < shard.drawn.start, 0, _NEVER))
    return np.concatenate(origins), ids, np.concatenate(after).astype(np.uint32)


def _rows(shards: Sequence[OpenShard], origins: NDArray[np.int64], ids: list[str]) -> NDArray[np.int64]:
    """For each piece, its row's number among the shards' rows, or -1. Where the origin does not tell, the id may."""
    known = _addresses(itertools.chain.from_iterable(shard.origins for shard in shards))
    order = np.argsort(known)
    in_order, order = np.append(known[order], [-1, -1]), np.append(order, -1)
    places = np.searchsorted(in_order[:-2], origins)
    rows = np.where((in_order[places] == origins) & (in_order[places + 1] != origins), order[places], -1)
    if (lost := np.flatnonzero(rows < 0)).size:
        by_id: dict[str, int] = {}
        for row, name in enumerate(itertools.chain.from_iterable(shard.ids for shard in shards)):
            by_id[name] = -1 if name in by_id else row
        rows[lost] = [by_id.get(ids[each], -1) for each in lost]
    return rows


def combines(links: Iterable[Link]) -> bool:
    return any(Trait.COMBINES in link.stage.traits for link in links)


def _addresses(origins: Iterable[object]) -> NDArray[np.int64]:
    """An array of objects holds just those, and is made in a third of the time that `id` takes."""
    return np.frombuffer(np.fromiter(origins, object).tobytes(), np.uintp).astype(np.int64)


def _clips(sample: Sample) -> list[Sample]:
    """The samples that stages have combined into this one. A mix that a corpus states is one row."""
    clip = next((c for c in clips_in(sample.turns) if c.origin is sample.origin), sample) if sample.turns else sample
    combination = combination_of(clip)
    if combination is None or not combination.clips or combination.clips[0].origin is not sample.origin:
        return [sample]
    return [part for each in combination.clips for part in _clips(each)]

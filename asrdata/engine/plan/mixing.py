"""Drawing an endless sequence of samples from several corpora, in given proportions.

The next sample comes from the member that is furthest behind its share, so shares are exact over any stretch,
however uneven the shards. A few counters say where the draw stands, and are its cursor.
"""

from __future__ import annotations

import dataclasses
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cytoolz import groupby, merge

from asrdata.engine.chain import Mixture
from asrdata.engine.plan.reading import Reader, ShardRef, ShardsAhead, shard_order
from asrdata.engine.plan.tracing import OpenShard, Pieces, combines
from asrdata.engine.resume.position import Cursor
from asrdata.engine.resume.used import Standing, Used
from asrdata.errors import DataError
from asrdata.model.context import Context
from asrdata.model.sample import Sample, place
from asrdata.randomness import shuffled

_TURNS = 200
_EMPTY_SHARDS = 20
"""Beyond two passes, how many empty shards in a row show that a corpus has nothing to give to a lane."""
_SCHEDULE_STEP = 20
"""After how many samples a schedule's shares are looked up again."""
_FINE = 1000
"""Under a schedule, amounts count in such parts of a sample, so that they can be settled against its shares."""
_WITHOUT_AUDIO = "row without audio in a mix by hours"


class Setting(NamedTuple):
    """What all the members of a mix share in one lane."""

    readers: Sequence[Reader]
    shuffle: bool
    lane: range
    """The numbers of this lane's shards in each member's endless sequence."""
    used: Used
    """It also says where the members stand, if the cursor is empty."""
    ahead: ShardsAhead


class Draw:
    def __init__(self, mixture: Mixture, setting: Setting, cursor: Iterator[int], rows: float, path: str = "") -> None:
        """`rows` is its share of a window, and `path` its place in an outer mix."""
        self._mixture, self._path, self._lanes = mixture, path, setting.lane.step
        self._amounts = [next(cursor, 0) for _ in mixture.members]  # samples, or milliseconds
        self._drawn = 0 if mixture.by_duration else sum(self._amounts)
        if mixture.counts_draws:
            self._drawn = next(cursor, setting.used.drawn.get(path, 0))
        self._unit = _FINE if mixture.schedule and not mixture.by_duration else 1
        self._use_shares()
        shares = (rows * weight / sum(self._shares) for weight in self._shares)
        self._members = [
            _Passes(member, setting, cursor, share)
            if isinstance(member, range)
            else Draw(member, setting, cursor, share, f"{path}/{name}")
            for member, share, name in zip(mixture.members, shares, mixture.names or itertools.count(), strict=False)
        ]

    @property
    def cursor(self) -> Cursor:
        drawn = [self._drawn] if self._mixture.counts_draws else []
        return (*self._amounts, *drawn, *(number for member in self._members for number in member.cursor))

    @property
    def passes(self) -> list[_Passes]:
        """Its members that are no mixes, and those of nested ones."""
        return [own for member in self._members for own in (member.passes if isinstance(member, Draw) else [member])]

    @property
    def starts(self) -> dict[str, int]:
        return {member.name: member.cursor[0] for member in self.passes}

    @property
    def counts(self) -> dict[str, int]:
        """How many samples it has drawn, and each nested mix, by their paths."""
        nested = (member.counts for member in self._members if isinstance(member, Draw))
        return merge({self._path: self._drawn}, *nested)  # type: ignore[no-any-return]

    def window(self, rows: int, context: Context) -> tuple[list[Sample], list[OpenShard]]:
        """Each corpus's samples stay in order, but take their turns at random, a few hundred at a time.

        A strict rotation could fall in step with the dealing, and give a rank a single corpus.
        """
        samples, room, members = list[Sample](), float(rows), self.passes
        for member in members:
            member.read_ahead(context)
        for member in members:
            member.begin_window(context)
        while room > 0:
            drawn: list[tuple[_Passes, Sample]] = []
            while room > 0 and len(drawn) < _TURNS:
                drawn.append(each := self.next(context))
                room -= weight_of(each[1]) if (weight_of := each[0].weight_of) else 1
            queues = {corpus: iter(own) for corpus, own in groupby(0, drawn).items()}
            turns = shuffled([corpus for corpus, _ in drawn], context.seed, context.epoch, context.window, len(samples))
            samples += [next(queues[corpus])[1] for corpus in turns]
        for member in members:
            member.read_ahead(context)
        return samples, [shard for member in members for shard in member.end_window()]

    def next(self, context: Context) -> tuple[_Passes, Sample]:
        """With the member that it is from."""
        number = self._queue[0][1]
        member, sample = self._members[number].next(context)
        self._amounts[number] += _milliseconds(sample, context) if self._mixture.by_duration else self._unit
        self._drawn += 1
        heapq.heapreplace(self._queue, (self._due(number), number))
        if self._mixture.schedule and not self._drawn % _SCHEDULE_STEP:
            total = sum(self._amounts)  # what is left is each member's lead over its share so far
            self._amounts = [a - round(share * total) for a, share in zip(self._amounts, self._shares, strict=True)]
            self._use_shares()
        return member, sample

    def _use_shares(self) -> None:
        drawn = (self._drawn - self._drawn % _SCHEDULE_STEP) * self._lanes
        self._shares = self._mixture.shares_at(drawn) if self._mixture.schedule else self._mixture.weights
        self._queue = sorted((self._due(number), number) for number, share in enumerate(self._shares) if share)

    def _due(self, number: int) -> float:
        return (self._amounts[number] + self._unit / 2) / self._shares[number]


def _milliseconds(sample: Sample, context: Context) -> int:
    if not sample.duration and sample.turns:
        context.report.notes[_WITHOUT_AUDIO] += 1
        if context.report.notes[_WITHOUT_AUDIO] == 1:
            context.account.warnings.append(
                f'{place(sample)} has no audio, so such rows are almost free in a mix by hours: mix by="examples"'
            )
    return max(round((sample.duration or 0) * 1000), 1)


class _Passes:
    """One member's samples, pass after pass. It holds what is left of one shard."""

    def __init__(self, corpora: range, setting: Setting, cursor: Iterator[int], rows: float) -> None:
        readers, self._shuffle, self._lane, self._used, ahead = setting
        self._readers, name = readers[corpora.start : corpora.stop], readers[corpora.start].name
        number = sum(reader.name == name for reader in readers[: corpora.start])
        self._key = number if name is None else f"{name}/{number}"
        """It keys the member's randomness, so a named one keeps that whichever others there are."""
        self._label = f"corpus {number + 1}" if name is None else f"the member {name!r}"
        self.name, self.weight_of = str(self._key), next(filter(None, (r.weight_of for r in self._readers)), None)
        self._shards_done = next(cursor, self._used.members.get(self.name, Standing()).start)
        self._samples_done = next(cursor, 0)
        self._shards = sum(len(reader.numbers) for reader in self._readers)
        self._orders: dict[int, list[ShardRef]] = {}
        self._ahead, self._window_rows = ahead.for_member(), rows
        self._left: list[Sample] = []
        self._opened: list[OpenShard] = []

    @property
    def cursor(self) -> Cursor:
        return self._shards_done, self._samples_done

    def next(self, context: Context) -> tuple[_Passes, Sample]:
        if not self._left:
            self._refill(context)
        sample = self._left.pop()
        self._samples_done += 1
        if not self._left:
            self._shards_done, self._samples_done = self._shards_done + 1, 0
        return self, sample

    def begin_window(self, context: Context) -> None:
        if self._samples_done and not self._left:  # after a resume, to know which of its rows are used
            self._refill(context)

    def end_window(self) -> list[OpenShard]:
        """The shards that the window has drawn on, or that are part-way through."""
        opened, self._opened = self._opened, []
        if self._left and opened and (last := opened[-1]).place == self._shards_done:
            self._opened = [dataclasses.replace(last, drawn=range(self._samples_done, last.drawn.stop))]
            last.drawn = range(last.drawn.start, self._samples_done)
        return opened

    def read_ahead(self, context: Context) -> None:
        if self._shards:
            upcoming = itertools.count(self._shards_done + bool(self._left))
            self._ahead.expect((self._shard(n, context)[1] for n in upcoming), self._window_rows - len(self._left))

    def _refill(self, context: Context) -> None:
        emptied = len(self._used.members.get(self.name, Standing()).shards)  # by an earlier pipeline, perhaps
        for tries_left in reversed(range(self._shards and 2 * self._shards + _EMPTY_SHARDS + emptied)):
            opened = OpenShard(self.name, self._shards_done, self._used.of_shard(self.name, self._shards_done))
            # What a shard drops is counted by the window that opened it, not again after a resume.
            samples = self._read(
                context.counting_in(context.account.fresh()) if self._samples_done else context, opened=opened
            )
            # A cursor that is part-way through an empty shard was in the one borrowed for it.
            if not samples and self._lane.step > 1 and (self._samples_done or not tries_left):
                samples = self._borrow(context.counting_in(context.account.fresh()))
            elif samples:
                may_be_combined = any(combines(reader.links) for reader in self._readers)
                opened.in_turn = Pieces.of(samples, may_be_combined=may_be_combined)
                opened.drawn = range(self._samples_done, len(samples))
                self._opened.append(opened)
            if samples := samples[self._samples_done :]:
                self._left = samples[::-1]
                return
            self._shards_done, self._samples_done = self._shards_done + 1, 0
        paths = [reader.shards[0].path for reader in self._readers if reader.shards]
        raise DataError(f"{self._label} of the mix gives no sample: {', '.join(paths) or 'it has no rows'}")

    def _borrow(self, context: Context) -> list[Sample]:
        """Another lane's shard, which keeps the corpus's share in a lane that meets only empty ones."""
        offsets = shuffled(list(range(1, self._shards)), context.seed, self._key, self._lane[self._shards_done])
        return next(filter(None, (self._read(context, offset) for offset in offsets)), [])

    def _shard(self, shards_done: int, context: Context, offset: int = 0) -> tuple[int, ShardRef]:
        """The pass, and the shard, that come after so many."""
        pass_number, place = divmod(self._lane[shards_done], self._shards)
        if pass_number not in self._orders:
            key = context.seed, context.epoch, self._key, pass_number
            self._orders = {n: order for n, order in self._orders.items() if n == pass_number - 1}
            self._orders[pass_number] = shard_order(self._readers, self._shuffle, *key)
        # Each pass turns the order by one, so that a lane does not keep to the same shards.
        turn = pass_number if self._lane.step > 1 else 0
        return pass_number, self._orders[pass_number][(place + offset + turn) % self._shards]

    def _read(self, context: Context, offset: int = 0, opened: OpenShard | None = None) -> list[Sample]:
        pass_number, shard = self._shard(self._shards_done, context, offset)
        context.pass_number = pass_number
        samples = self._ahead.read(shard, context, opened)
        context.pass_number = 0
        if self._shuffle:  # a window takes only part of a shard, which must not always be its start
            samples = shuffled(samples, context.seed, context.epoch, self._key, pass_number, shard.number)
        return samples

"""Drawing an endless sequence of samples from several corpora, in given proportions.

The next sample comes from the member that is furthest behind its share, so shares are exact over any stretch,
however uneven the shards. A few counters say where the draw stands, and are its cursor.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Sequence

from cytoolz import groupby
from msgspec.structs import replace

from asrdata.engine.chain import Mixture
from asrdata.engine.plan.reading import Reader, ShardRef, ShardsAhead, shard_order
from asrdata.engine.resume.position import Cursor
from asrdata.errors import DataError
from asrdata.model.context import Context
from asrdata.model.sample import Origin, Sample
from asrdata.randomness import shuffled

_TURNS = 200
_EMPTY_SHARDS = 20
"""Beyond two passes, how many empty shards in a row show that a corpus has nothing to give to a lane."""


class Draw:
    def __init__(
        self,
        mixture: Mixture,
        readers: Sequence[Reader],
        shuffle: bool,
        lane: range,
        cursor: Iterator[int],
        rows: float,
        ahead: ShardsAhead,
    ) -> None:
        """`lane` holds the numbers of this lane's shards in each member's endless sequence. `rows` is a window's."""
        self._mixture, self._row_weights = mixture, [reader.weight for reader in readers]
        self._amounts = [  # samples, or milliseconds
            next(cursor, 0) for _ in mixture.members
        ]
        shares = (rows * weight / sum(mixture.weights) for weight in mixture.weights)
        self._members = [
            _Passes(readers[member.start : member.stop], member.start, shuffle, lane, cursor, share, ahead.for_member())
            if isinstance(member, range)
            else Draw(member, readers, shuffle, lane, cursor, share, ahead)
            for member, share in zip(mixture.members, shares, strict=True)
        ]
        self._queue = sorted((self._due(number), number) for number in range(len(self._members)))

    @property
    def cursor(self) -> Cursor:
        return (*self._amounts, *(number for member in self._members for number in member.cursor))

    def read_ahead(self, context: Context) -> None:
        """Start reading the shards that the next window will open."""
        for member in self._members:
            member.read_ahead(context)

    def window(self, rows: int, context: Context) -> list[Sample]:
        """Each corpus's samples stay in order, but take their turns at random, a few hundred at a time.

        A strict rotation could fall in step with the dealing, and give a rank a single corpus.
        """
        samples: list[Sample] = []
        room = float(rows)
        self.read_ahead(context)
        while room > 0:
            drawn: list[tuple[int, Sample]] = []
            while room > 0 and len(drawn) < _TURNS:
                drawn.append(each := self.next(context))
                room -= self._row_weights[each[0]]
            queues = {corpus: iter(own) for corpus, own in groupby(0, drawn).items()}
            turns = shuffled([corpus for corpus, _ in drawn], context.seed, context.epoch, context.window, len(samples))
            samples += [next(queues[corpus])[1] for corpus in turns]
        self.read_ahead(context)
        return samples

    def next(self, context: Context) -> tuple[int, Sample]:
        """With the number of its corpus."""
        number = self._queue[0][1]
        corpus, sample = self._members[number].next(context)
        self._amounts[number] += max(round((sample.duration or 0) * 1000), 1) if self._mixture.by_duration else 1
        heapq.heapreplace(self._queue, (self._due(number), number))
        return corpus, sample

    def _due(self, number: int) -> float:
        return (self._amounts[number] + 0.5) / self._mixture.weights[number]


class _Passes:
    """One member's samples, pass after pass. It holds what is left of one shard."""

    def __init__(
        self,
        readers: Sequence[Reader],
        key: int,
        shuffle: bool,
        lane: range,
        cursor: Iterator[int],
        rows: float,
        ahead: ShardsAhead,
    ) -> None:
        self._readers, self._key, self._shuffle, self._lane = readers, key, shuffle, lane
        self._shards_done, self._samples_done = next(cursor, 0), next(cursor, 0)
        self._shards = sum(len(reader.numbers) for reader in readers)
        self._orders: dict[int, list[ShardRef]] = {}
        self._ahead, self._window_rows = ahead, rows
        self._left: list[Sample] = []

    @property
    def cursor(self) -> Cursor:
        return self._shards_done, self._samples_done

    def next(self, context: Context) -> tuple[int, Sample]:
        if not self._left:
            self._refill(context)
        sample = self._left.pop()
        self._samples_done += 1
        if not self._left:
            self._shards_done, self._samples_done = self._shards_done + 1, 0
        return self._key, sample

    def read_ahead(self, context: Context) -> None:
        if self._shards:
            upcoming = itertools.count(self._shards_done + bool(self._left))
            self._ahead.expect((self._shard(n, context)[1] for n in upcoming), self._window_rows - len(self._left))

    def _refill(self, context: Context) -> None:
        for tries_left in reversed(range(self._shards and 2 * self._shards + _EMPTY_SHARDS)):
            # What a shard drops is counted by the window that opened it, not again after a resume.
            samples = self._read(context.counting_in(context.account.fresh()) if self._samples_done else context)
            # A cursor that is part-way through an empty shard was in the one borrowed for it.
            if not samples and self._lane.step > 1 and (self._samples_done or not tries_left):
                samples = self._borrow(context.counting_in(context.account.fresh()))
            if samples := samples[self._samples_done :]:
                self._left = samples[::-1]
                return
            self._shards_done, self._samples_done = self._shards_done + 1, 0
        paths = [reader.shards[0].path for reader in self._readers if reader.shards]
        raise DataError(f"corpus {self._key + 1} of the mix gives no sample: {', '.join(paths) or 'it has no rows'}")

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

    def _read(self, context: Context, offset: int = 0) -> list[Sample]:
        pass_number, shard = self._shard(self._shards_done, context, offset)
        context.pass_number = pass_number
        samples = self._ahead.read(shard, context)
        context.pass_number = 0
        if self._shuffle:  # a window takes only part of a shard, which must not always be its start
            samples = shuffled(samples, context.seed, context.epoch, self._key, pass_number, shard.number)
        for sample in samples if pass_number else ():
            sample.origin = replace(sample.origin or Origin(), pass_number=pass_number)
        return samples

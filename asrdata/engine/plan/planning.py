"""The plan: windows of numbered batches, which every worker works out alike from metadata alone."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from asrdata.engine.chain import Links, Part, first
from asrdata.engine.definition import Definition
from asrdata.engine.plan.mixing import Draw, Setting
from asrdata.engine.plan.opening import open_reader
from asrdata.engine.plan.reading import ShardRef, ShardsAhead, read_window, shard_order
from asrdata.engine.plan.tracing import OpenShard, Trace, trace, without_used_pieces
from asrdata.engine.resume.position import Bookmark, Cursor, Position
from asrdata.engine.resume.used import Used
from asrdata.engine.running import run_links
from asrdata.errors import DataError
from asrdata.garbage import without_collection
from asrdata.model.component import Scope
from asrdata.model.context import Context
from asrdata.model.report import Report

_BARREN_ROUNDS = 20
"""How many epochs in a row, or windows of a mix, may leave a lane empty before that is an error."""
_PROBES = 16
"""In how many places to look for a sample that loads."""
_DIGESTED_BATCHES = 256


class _Read(NamedTuple):
    """A window before its stages."""

    cursor: Cursor
    samples: list[Any]
    context: Context
    shards: list[OpenShard]
    starts: dict[str, int]
    """Where each sequence of shards stood before it."""
    drawn: dict[str, int]


@dataclass
class Window:
    part: Part
    lane: int
    bookmark: Bookmark
    batches: list[list[Any]]
    """Without a batching stage, each sample is a batch of its own."""
    context: Context
    """As planning left it: with the epoch, and the account of what was dropped."""
    before: Used
    shards: list[OpenShard]
    added: int = 0
    """How many of its samples are counted as added by whoever delivers them. See `RunAccount`."""

    @property
    def samples(self) -> int:
        return sum(map(len, self.batches))

    def trace(self) -> Trace:
        links = [*self.part.plan, *(link for corpus in self.part.corpora for link in corpus.links)]
        return trace(self.bookmark, self.before, self.shards, self.batches, links)

    def batch(self, number: int) -> list[Any] | None:
        """The batch that has this number in the lane, if it is one of this window's."""
        place = number - self.bookmark.first
        return self.batches[place] if 0 <= place < len(self.batches) else None

    @functools.cached_property
    def starts(self) -> list[int]:
        """How many samples come before each batch, and last how many there are."""
        return list(itertools.accumulate(map(len, self.batches), initial=0))


class Peekable(Iterator[Window]):
    """A lane's windows, of which the next can be planned early. An error in it waits for its turn."""

    def __init__(self, windows: Iterator[Window], ahead: ShardsAhead) -> None:
        self._windows, self._ahead = windows, ahead
        self._next: Window | Exception | None = None

    def peek(self) -> Window | None:
        """The next window, if there is one and planning it takes no waiting."""
        if self._next is None and self._ahead.is_ready():
            try:
                self._next = next(self._windows)
            except Exception as error:
                self._next = error
        return self._next if isinstance(self._next, Window) else None

    def __next__(self) -> Window:
        early, self._next = self._next, None
        if isinstance(early, Exception):
            raise early
        return early or next(self._windows)


class Planner:
    def __init__(self, definition: Definition, start: Position, world_size: int = 1) -> None:
        self._definition, self._start, self._options = definition, start, definition.options()
        self._several_ranks = world_size > 1
        with self._options.in_force():
            self.readers = [[open_reader(each, part.links) for each in part.corpora] for part in definition.parts]

    def lane(self, lane: int, bookmark: Bookmark | None, ahead: ShardsAhead) -> Iterator[Window]:
        """A lane's windows from `bookmark` on, to the end of the epoch or for ever."""
        bookmark = bookmark or Bookmark(0, self._start.epoch, 0)
        barren, dropped = 0, Report()
        while True:
            number = bookmark.first
            for window in self.epoch(lane, bookmark, ahead):
                number += len(window.batches)
                barren, dropped = (0, Report()) if window.batches else (barren, dropped + window.context.report)
                barren += bool(window.part.mixture and not window.batches)
                if barren > _BARREN_ROUNDS:
                    break
                yield window
                del window  # a stream's audio is freed before more is read
            if not self._definition.endless:
                return
            barren += number == bookmark.first
            if barren > (_BARREN_ROUNDS + self._start.lanes if self._start.lanes > 1 else 0):
                if not self._others_have_batches(bookmark.epoch):
                    raise DataError(f"there is nothing to repeat: {dropped}")
                barren = 0
            bookmark = Bookmark(number, bookmark.epoch + 1, 0)

    def _others_have_batches(self, epoch: int) -> bool:
        """Whether an empty lane has only been unlucky. The shards change lanes with each epoch, which a mix lacks."""
        if self._start.lanes == 1 or any(part.mixture for part in self._definition.parts):
            return False
        lanes = (self.epoch(lane, Bookmark(0, epoch, 0)) for lane in range(self._start.lanes))
        return any(window.batches for windows in lanes for window in windows)

    def probes(self) -> Iterator[Window]:
        """Windows that each begin at another shard, in which to look for a sample that loads."""
        spread = copy.copy(self)
        spread._start = replace(self._start, lanes=_PROBES)
        for lane in range(_PROBES):
            yield from itertools.islice(spread.whole_epoch(lane), 1)

    def whole_epoch(self, lane: int = 0) -> Iterator[Window]:
        return self.epoch(lane, Bookmark(0, self._start.epoch, 0))

    def epoch(self, lane: int, bookmark: Bookmark, ahead: ShardsAhead | None = None) -> Iterator[Window]:
        """A lane's windows from `bookmark` to the end of its epoch, which a mix never reaches."""
        number, ahead = bookmark.first, ahead or ShardsAhead()
        for index, part in itertools.islice(enumerate(self._definition.parts), bookmark.part, None):
            read = self._mixed if part.mixture else self._in_order
            cursor, used = (bookmark.cursor, Used.decode(bookmark.carried)) if index == bookmark.part else ((), Used())
            windows = read(index, lane, bookmark.epoch, cursor, used, ahead)
            while planned := self._plan_next(part.plan, windows):
                (cursor, _, context, shards, starts, drawn), batches = planned
                carried = used.beyond(starts, drawn).encode()
                own = Bookmark(number, bookmark.epoch, index, cursor, _digest(batches), carried)
                number += len(batches)
                yield Window(part, lane, own, batches, context, used.at(starts, drawn), shards)
                del planned, batches, shards

    def _in_order(
        self, index: int, lane: int, epoch: int, cursor: Cursor, used: Used, ahead: ShardsAhead
    ) -> Iterator[_Read]:
        order, rows = self._order(index, lane, epoch), self._start.window_rows
        end = cursor[0] if cursor else 0
        while (start := end) < len(order):
            context = self._context(epoch, (index, lane, start))
            samples, shards = read_window(order, start, rows, context, ahead, used)
            end = start + len(shards)
            ahead.expect(self._upcoming(order, end, index, lane, epoch), rows)
            yield _Read((start,), samples, context, shards, {"": start}, {})

    def _order(self, index: int, lane: int, epoch: int) -> list[ShardRef]:
        order = shard_order(self.readers[index], self._is_shuffled(index), self._start.seed, epoch, index)
        return order[(lane + epoch) % self._start.lanes :: self._start.lanes]  # the longer lanes take turns

    def _upcoming(self, order: list[ShardRef], start: int, index: int, lane: int, epoch: int) -> Iterator[ShardRef]:
        """The lane's shards from `start` on, into the later parts and, if it repeats, the next epoch."""
        yield from (order[place] for place in range(start, len(order)))
        later = [(part, epoch) for part in range(index + 1, len(self.readers))]
        for part, when in later + ([(0, epoch + 1)] if self._definition.endless else []):
            yield from self._order(part, lane, when)

    def _mixed(
        self, index: int, lane: int, epoch: int, cursor: Cursor, used: Used, ahead: ShardsAhead
    ) -> Iterator[_Read]:
        mixture, shards = self._definition.parts[index].mixture, range(lane, sys.maxsize, self._start.lanes)
        assert mixture is not None
        setting = Setting(self.readers[index], self._is_shuffled(index), shards, used, ahead)
        draw = Draw(mixture, setting, iter(cursor), self._start.window_rows)
        while True:
            context = self._context(epoch, (lane, cursor := draw.cursor))
            starts, drawn = draw.starts, draw.counts
            samples, opened = draw.window(self._start.window_rows, context)
            yield _Read(cursor, samples, context, opened, starts, drawn)

    def _is_shuffled(self, index: int) -> bool:
        return first(self._definition.parts[index].links, Scope.SHUFFLE) is not None

    def _context(self, epoch: int, window: object) -> Context:
        account = self._options.account(plans_for_nodes=self._several_ranks)
        return Context(account, self._start.seed, epoch, window=window)

    def _plan_next(self, links: Links, windows: Iterator[_Read]) -> tuple[_Read, list[list[Any]]] | None:
        # A window is many small objects in no cycle. Looking among them for garbage would take as long as making them.
        with without_collection(), self._options.in_force():
            for read in windows:
                batches = _plan(without_used_pieces(links, read.shards, are_last=True), read.samples, read.context)
                read.samples.clear()
                return read, batches
        return None


def _plan(links: Links, samples: list[Any], context: Context) -> list[list[Any]]:
    batching = first(links, Scope.BATCH)
    if batching is None:
        return [[sample] for sample in run_links(links, samples, context)]
    split = links.index(batching) + 1
    batches = run_links(links[:split], samples, context)
    for link in links[split:]:
        if link.stage.scope is Scope.SHUFFLE:
            batches = run_links([link], batches, context)
        else:
            batches = [kept for batch in batches if (kept := run_links([link], batch, context))]
    return batches


def _digest(batches: list[list[Any]]) -> int:
    """The checksum of the ids, with tabs between those of a batch and a line for each batch."""
    checksum = 0
    for start in range(0, len(batches), _DIGESTED_BATCHES):
        some = batches[start : start + _DIGESTED_BATCHES]
        text = "\n".join(["\t".join([f"{getattr(item, 'id', '')}" for item in batch]) for batch in some])
        checksum = zlib.crc32((f"\n{text}" if start else text).encode(errors="surrogatepass"), checksum)
    return checksum

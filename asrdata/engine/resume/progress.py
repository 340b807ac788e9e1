"""One rank's position as it consumes batches, and what it can learn of the other ranks' lanes."""

from __future__ import annotations

import dataclasses
import json
from collections import deque
from collections.abc import Iterable

from asrdata.engine.definition import Definition
from asrdata.engine.plan.tracing import Trace
from asrdata.engine.resume.position import Bookmark, Position
from asrdata.engine.resume.state import read_bookmark, write_bookmark
from asrdata.engine.resume.usage import read_trace, write_trace
from asrdata.engine.sync import exchange
from asrdata.engine.sync.agreement import check_with_ranks, name_among_ranks
from asrdata.engine.topology import Topology

_TRACES = 8


class Progress:
    def __init__(self, definition: Definition, start: Position, topology: Topology) -> None:
        self._definition, self._topology = definition, topology
        self.start = self.position = start
        self._recent = {
            lane: deque([write_bookmark(lane, bookmark)], maxlen=3) for lane, bookmark in start.bookmarks.items()
        }

    def advance(self, after: Position) -> None:
        """Note that a batch has been handed out."""
        before, topology = self.position, self._topology
        if topology.world_size > 1 and exchange.is_open():
            exchange.current().keep_up()
        new = {lane: bookmark for lane, bookmark in after.bookmarks.items() if before.bookmarks.get(lane) != bookmark}
        for lane, bookmark in new.items():
            check_with_ranks(self._definition, topology.world_size, after.lanes, after.seed, lane, bookmark)
            self._recent.setdefault(lane, deque(maxlen=3)).append(write_bookmark(lane, bookmark))
        # With even=False a rank goes past a step that has nothing for it, and is then ahead of the others.
        drifted = topology.world_size > 1 and after.batches > before.batches + topology.world_size
        only_rank = (topology.rank, topology.world_size) if drifted else before.only_rank
        bookmarks = {**before.bookmarks, **new} if new else before.bookmarks
        self.position = dataclasses.replace(after, bookmarks=bookmarks, only_rank=only_rank)
        if (new or only_rank != before.only_rank) and self._is_shared():
            # Earlier windows too: this rank may be a batch ahead of the one that saves.
            recent = [text for texts in self._recent.values() for text in texts]
            exchange.current().post(self._key(topology.rank), json.dumps([only_rank is not None, recent]))

    def gathered(self, position: Position) -> Position:
        """With the lanes that other ranks have posted. Any that is missing costs only time on resuming."""
        bookmarks, only_rank = dict(position.bookmarks), position.only_rank
        for rank in range(self._topology.world_size) if self._is_shared() and position.batches else ():
            drifted, texts = json.loads(exchange.current().posted(self._key(rank, position)) or "[false, []]")
            only_rank = (self._topology.rank, self._topology.world_size) if drifted else only_rank
            for lane, bookmark in map(read_bookmark, texts):
                if bookmarks.get(lane, bookmark).first <= bookmark.first <= position.next_in(lane):
                    bookmarks[lane] = bookmark
        return dataclasses.replace(position, bookmarks=bookmarks, only_rank=only_rank)

    def share(self, traces: Iterable[tuple[int, Trace]]) -> None:
        """Let the rank that saves know which rows these windows use. Each lane's latest few take turns in the store."""
        for lane, trace in traces if self._is_shared() and self.start.lanes > 1 else ():
            exchange.current().post(self._trace_key(lane, trace.bookmark), write_trace(trace))

    def posted_trace(self, lane: int, bookmark: Bookmark) -> Trace | None:
        text = exchange.current().posted(self._trace_key(lane, bookmark)) if self._is_shared() else None
        return trace if text and (trace := read_trace(text)).bookmark == bookmark else None

    def _trace_key(self, lane: int, bookmark: Bookmark) -> str:
        return f"{self._key(0)}/trace/{lane}/{(bookmark.digest or 0) % _TRACES}"

    def _is_shared(self) -> bool:
        alike = self.start.lanes == 1 and self._definition.options().even
        return self._topology.world_size > 1 and not alike and exchange.is_open()

    def _key(self, rank: int, position: Position | None = None) -> str:
        at = position or self.start
        return f"{name_among_ranks(self._definition)}/lanes/{at.seed}/{at.window_rows}/{at.lanes}/{at.epoch}/{rank}"

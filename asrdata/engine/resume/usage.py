"""What a process knows of the rows that each lane has used, for the state."""

from __future__ import annotations

import base64
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping

import msgspec

from asrdata.engine.definition import Definition
from asrdata.engine.plan.planning import Planner
from asrdata.engine.plan.reading import ShardsAhead
from asrdata.engine.plan.tracing import Trace
from asrdata.engine.resume.position import Bookmark, Position
from asrdata.storage.locations import is_local

_RECENT = 3


class Usage:
    """The traces of each lane's latest windows, and what a loaded state has said."""

    def __init__(
        self, definition: Definition, start: Position | None = None, used: Mapping[int, bytes] | None = None
    ) -> None:
        self._definition, self._traces = definition, dict[int, deque[Trace]]()
        self._loaded = {
            (start.epoch, lane, start.next_in(lane), start.bookmarks.get(lane)): encoded
            for lane, encoded in (used or {}).items()
            if start
        }

    def add(self, traces: Iterable[tuple[int, Trace]]) -> list[tuple[int, Trace]]:
        """Keep the traces of these lanes, and return those that are new."""
        new = [(lane, trace) for lane, trace in traces if self.find(lane, trace.bookmark) is None]
        for lane, trace in new:
            self._traces.setdefault(lane, deque(maxlen=_RECENT)).append(trace)
        return new

    def find(self, lane: int, bookmark: Bookmark | None) -> Trace | None:
        return next((trace for trace in self._traces.get(lane, ()) if trace.bookmark == bookmark), None)

    def at(
        self, position: Position, world_size: int, ask: Callable[[int, Bookmark], Trace | None] | None = None
    ) -> tuple[dict[int, Bookmark], dict[int, bytes]]:
        """Each started lane's open window, and its used rows, as far as they can be known.

        `ask` gets a trace from another rank. With it, a lane that is still unknown is planned here.
        """
        bookmarks, used, planner = dict(position.bookmarks), {}, None
        for lane in range(min(position.lanes, position.batches)):
            number, bookmark = position.next_in(lane), bookmarks.get(lane)
            if (loaded := self._loaded.get((position.epoch, lane, number, bookmark))) is not None:
                used[lane] = loaded
                continue
            trace = self.find(lane, bookmark) or (ask(lane, bookmark) if ask and bookmark else None)
            # A lone rank has seen every batch, so a lane that is past its last known window has ended.
            if not (trace and (trace.covers(number) or world_size == 1)):
                if not (ask and self._may_plan()) or position.only_rank:
                    continue
                planner = planner or Planner(self._definition, position, world_size)
                trace = self._planned(planner, lane, bookmark, position)
            used[lane] = trace.used(number).encode() if trace else b""
            if trace:
                self.add([(lane, trace)])
                bookmarks[lane] = trace.bookmark
        return bookmarks, used

    def _is_of(self, trace: Trace, position: Position) -> bool:
        """The batches of each finite epoch are numbered from 0. An endless run begins anew with a new `Usage`."""
        return self._definition.endless or trace.bookmark.epoch == position.epoch

    def _may_plan(self) -> bool:
        """Planning a remote stream would download it."""
        streams = (corpus.source for corpus in self._definition.corpora if corpus.source.is_stream)
        is_remote = any(not all(map(is_local, source.shard_files)) for source in streams)
        return self._definition.options().allow_changes or not is_remote

    def _planned(self, planner: Planner, lane: int, bookmark: Bookmark | None, position: Position) -> Trace | None:
        """The trace of the window in which the lane's delivered batches end, or of its last."""
        number, traces = position.next_in(lane), self._traces.get(lane, ())
        known = (each.bookmark for each in traces if each.bookmark.first < number and self._is_of(each, position))
        earlier = [each for each in (bookmark, *known) if each]
        trace = None
        for window in planner.lane(lane, max(earlier, key=lambda each: each.first, default=None), ShardsAhead()):
            if (trace := window.trace()).covers(number):
                break
        return trace


def write_trace(trace: Trace) -> str:
    return base64.b64encode(zlib.compress(msgspec.msgpack.encode(trace), 1)).decode()


def read_trace(text: str) -> Trace:
    return msgspec.msgpack.decode(zlib.decompress(base64.b64decode(text)), type=Trace)

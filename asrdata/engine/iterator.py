"""The iterator of a pipeline, with the state that torchdata's `StatefulDataLoader` asks each worker for."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterator
from typing import Any

from asrdata.adapters.callers import check_pipeline_caller, refuse_lightning
from asrdata.engine.definition import Definition
from asrdata.engine.load.run import Delivery, Run
from asrdata.engine.resume.position import Position
from asrdata.engine.resume.state import from_state, to_state
from asrdata.engine.resume.usage import Usage
from asrdata.engine.sync.accounts import Accounts
from asrdata.engine.sync.agreement import check_with_ranks
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError


class PipelineIterator(Iterator[Any]):
    """Nothing is read before the first `next`, since `StatefulDataLoader` loads state only after `iter`."""

    _position: Position
    """After what has been handed out."""
    _after: Position
    """After what has been loaded, which is further on while a step's samples wait in `_items`."""
    _deliveries: Iterator[Delivery]

    def __init__(self, definition: Definition, start: Position, topology: Topology, accounts: Accounts) -> None:
        check_pipeline_caller(definition.options().world_size)
        self._definition, self._topology, self._accounts = definition, topology, accounts
        self._begin(start, topology.worker)

    def __next__(self) -> Any:
        while not self._items:
            items, after, traces = next(self._deliveries)
            self._usage.add(traces)
            for lane, bookmark in after.bookmarks.items():
                if self._position.bookmarks.get(lane) != bookmark:
                    check_with_ranks(
                        self._definition, self._topology.world_size, after.lanes, after.seed, lane, bookmark
                    )
            self._after = dataclasses.replace(after, bookmarks={**self._after.bookmarks, **after.bookmarks})
            self._items.extend(items)
        if len(self._items) == 1:
            self._position, self._turn = self._after, self._topology.workers - 1
        return self._items.popleft()

    def state_dict(self) -> dict[str, Any]:
        """It holds for this worker on the same topology. `Loader`'s holds on any."""
        own = {"turn": self._turn, "world_size": self._topology.world_size}
        used = self._usage.at(self._position, self._topology.consumers)[1]
        return to_state(self._position, self._definition, used) | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        refuse_lightning("a StatefulDataLoader")
        position, used = from_state(state, self._definition, may_restart=self._topology.workers == 1)
        if state.get("world_size") != self._topology.world_size:
            raise ConfigError(
                f"this worker's state was saved at world size {state.get('world_size')}, and holds only there. "
                "asrdata.Loader saves one that resumes on any number of ranks"
            )
        self._begin(position, state["turn"], used)

    def _begin(self, start: Position, turn: int, used: dict[int, bytes] | None = None) -> None:
        self._usage = Usage(self._definition, start, used)
        self._position = self._after = start
        self._turn = turn
        self._items: deque[Any] = deque()
        self._deliveries = Run(self._definition, start, self._topology, self._accounts).deliveries(turn)

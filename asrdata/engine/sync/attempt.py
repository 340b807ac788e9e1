"""Finding the ranks of this run of the job, in a store that may outlive many runs.

torchrun gives ranks nothing that names an attempt: its restart count is each node's own, and does not rise when nodes
join or leave. So the ranks name it. The store holds one current attempt, with a seat for each rank. A rank that finds
its seat taken, or another size of job, knows that the attempt is over, and founds the next.

A free seat proves nothing, since its last owner may have died before taking it. The proof is that the founder, later
on, counts this rank among the members: the two are then alive together. Until then a rank is unconfirmed, and moves on
if the attempt is replaced. Nothing waits.
"""

from __future__ import annotations

import json
import secrets
from typing import Any, NamedTuple

_CURRENT = "asrdata/attempt"


class _Record(NamedTuple):
    name: str
    shape: str
    lineage: str


class Attempt:
    def __init__(self, store: Any, rank: int, world_size: int, shape: str, keeps_lineage: bool) -> None:
        """Join or found one. `shape` is any text that is sure to be the same on all its ranks."""
        self._store, self._rank, self._world_size = store, rank, world_size
        self.token = secrets.token_hex(8)
        """Stands for this rank in this process group."""
        self._number, self._counted = 0, 0
        """Our place among the members, from 1, and how many of them the founder has counted."""
        text = bytes(store.get(_CURRENT)).decode() if store.check([_CURRENT]) else ""
        while True:
            current = _Record(*json.loads(text)) if text else None
            if current and current.shape == shape and self._take_seat(current):
                return
            # A rank of ours may have taken a free seat in it, and with that its seeds.
            inherits = current and (keeps_lineage or (current.shape == shape and not self._was_full(current)))
            name = secrets.token_hex(8)
            ours = _Record(name, shape, current.lineage if current and inherits else name)
            self._take_seat(ours)
            text = bytes(store.compare_set(_CURRENT, text, json.dumps(ours))).decode()
            if text == json.dumps(ours):
                return

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def lineage(self) -> str:
        """A name that all ranks share from the start, confirmed or not. An earlier attempt may have had it too."""
        return self._record.lineage

    @property
    def is_confirmed(self) -> bool:
        """Whether all that is filed under `name` is sure to come from ranks that run with us."""
        return self._number == 1 or self._number <= self._counted

    def refresh(self) -> None:
        """The founder counts the members, until it has all. The others look for that count, or for a new attempt."""
        if self._number == 1 and self._counted < self._world_size:
            if (members := self._store.add(_key(self._record, "members"), 0)) > self._counted:
                self._store.add(_key(self._record, "counted"), members - self._counted)
                self._counted = members
        elif not self.is_confirmed:
            self._counted = self._store.add(_key(self._record, "counted"), 0)
            if not self.is_confirmed:
                self._follow()

    def _follow(self) -> None:
        current = _Record(*json.loads(self._store.get(_CURRENT)))
        if current != self._record and current.shape == self._record.shape:
            self._take_seat(current)

    def _take_seat(self, record: _Record) -> bool:
        if bytes(self._store.compare_set(_key(record, f"seat/{self._rank}"), "", self.token)).decode() != self.token:
            return False
        self._record, self._number, self._counted = record, self._store.add(_key(record, "members"), 1), 0
        return True

    def _was_full(self, record: _Record) -> bool:
        return bool(self._store.add(_key(record, "counted"), 0) == self._world_size)


def _key(record: _Record, key: str) -> str:
    return f"{_CURRENT}/{record.name}/{key}"

"""Notes between the ranks of one attempt, through the process group's key-value store.

Unlike a collective, nothing here waits for another rank, so no use of it can hang a job.
"""

from __future__ import annotations

import itertools
import os
import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.utils.data import get_worker_info

from asrdata.engine.sync.attempt import Attempt

_MOST_DEFERRED = 1000


class Exchange:
    """One rank's notes in one process group. It reads none until it knows that they are not an earlier attempt's."""

    def __init__(self, store: Any, rank: int, world_size: int, is_first_group: bool = True) -> None:
        restarts, is_one_node = os.environ.get("TORCHELASTIC_RESTART_COUNT"), os.environ.get("GROUP_WORLD_SIZE") == "1"
        shape = f"{world_size} ranks, restart {restarts}" if is_one_node else f"{world_size} ranks"
        self._store, self._attempt = store, Attempt(store, rank, world_size, shape, keeps_lineage=not is_first_group)
        self._needs_proof = not is_first_group or (restarts is not None and not is_one_node)
        """Without torchrun the store ends with the ranks, and on one node the restart count tells attempts apart."""
        self._deferred: deque[tuple[str, str, Callable[[str], None]]] = deque(maxlen=_MOST_DEFERRED)
        self._posts: dict[str, str] = {}
        self._counts = Counter[str]()
        self._names = weakref.WeakKeyDictionary[object, str]()

    @property
    def token(self) -> str:
        return self._attempt.token

    def agreed(self, key: str, value: str) -> str:
        """Post `value` unless some rank has been before us, and return the one that stands.

        All ranks get the same. It may be that of an earlier attempt, if that one ended before its ranks had all met.
        """
        return self._first_posted(f"asrdata/agreed/{self._attempt.lineage}/{key}", value)

    def compare(self, key: str, value: str, check: Callable[[str], None]) -> None:
        """Post `value`, and call `check` with the first that any rank posted: now, or in a later `keep_up`."""
        self._refresh()
        first = self._first_posted(self._key(key), value)
        if self._can_read():
            check(first)
        else:
            self._deferred.append((key, value, check))

    def post(self, key: str, value: str) -> None:
        self._refresh()
        self._store.set(self._key(key), value)
        if not self._attempt.is_confirmed:
            self._posts[key] = value

    def posted(self, key: str) -> str | None:
        if not self._can_read():
            self._refresh()
        if self._can_read() and self._store.check([self._key(key)]):
            return bytes(self._store.get(self._key(key))).decode()
        return None

    def keep_up(self) -> None:
        """Make the comparisons that were put off. Call it at each step: once the ranks have met, it costs nothing."""
        if self._needs_proof:
            self._refresh()
        while self._deferred and self._can_read():
            self.compare(*self._deferred.popleft())

    def name(self, thing: object, kind: str) -> str:
        """What all ranks call `thing`. Those of one kind are told apart by order of first use."""
        if thing not in self._names:
            self._names[thing] = self.next_name(kind)
        return self._names[thing]

    def next_name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}/{self._counts[kind]}"

    def _can_read(self) -> bool:
        return self._attempt.is_confirmed or not self._needs_proof

    def _refresh(self) -> None:
        name = self._attempt.name
        self._attempt.refresh()
        if self._attempt.name != name:  # our notes went to an attempt that was over
            for key, value in self._posts.items():
                self._store.set(self._key(key), value)
            for key, value, _ in self._deferred:
                self._first_posted(self._key(key), value)

    def _first_posted(self, key: str, value: str) -> str:
        return bytes(self._store.compare_set(key, "", value)).decode()

    def _key(self, key: str) -> str:
        return f"asrdata/notes/{self._attempt.name}/{key}"


_by_group = weakref.WeakKeyDictionary[Any, Exchange]()
_groups = itertools.count()


def is_open() -> bool:
    """A forked worker inherits the store's connection, and must leave it alone."""
    return dist.is_available() and dist.is_initialized() and get_worker_info() is None


def current() -> Exchange:
    """That of the default process group, which must be open."""
    if (group := dist.group.WORLD) not in _by_group:
        store = dist.distributed_c10d._get_default_store()
        _by_group[group] = Exchange(store, dist.get_rank(), dist.get_world_size(), is_first_group=next(_groups) == 0)
    return _by_group[group]

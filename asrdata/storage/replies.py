"""The replies to remote reads, kept so that a read which was made ahead of time is not made again.

Code that reads needs to know nothing of this. It runs once on a thread of the read-ahead, and then for real, both
times with the same `Replies` in force.
"""

from __future__ import annotations

import bisect
import copy
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from asrdata.errors import ConfigError, DataError

_T = TypeVar("_T")
_NEIGHBOURS = 16
"""How many of the ranges that start before a wanted one are searched for it."""


class _Reply(Future[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.pid = os.getpid()


class Replies:
    def __init__(self) -> None:
        self._replies: dict[Hashable, _Reply] = {}
        self._spans: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._lock = threading.Lock()

    def in_force(self) -> AbstractContextManager[None]:
        return _in_force(self)

    def once(self, key: Hashable, ask: Callable[[], _T]) -> _T:
        reply = self._replies.setdefault(key, own := _Reply())
        if reply.pid != own.pid and not reply.done():  # the thread that asked was left behind by a fork
            reply = self._replies[key] = own
        if reply is own:
            try:
                own.set_result(ask())
            except BaseException as error:
                if not isinstance(error, DataError | ConfigError):  # it was cancelled or interrupted, and may work yet
                    del self._replies[key]
                own.set_exception(error)
        if isinstance(failure := reply.exception(), CancelledError) and reply is not own:
            return self.once(key, ask)
        if failure is not None:
            raise copy.copy(failure) from failure.__cause__  # whoever gets it adds a place to its message
        result: _T = reply.result()
        return result

    def span(self, url: str, start: int, end: int, ask: Callable[[int, int], bytes]) -> bytes:
        """Those bytes, out of a range that holds them if one has been asked for."""
        with self._lock:
            spans = self._spans[url]
            after = bisect.bisect(spans, (start, math.inf))
            holding = [each for each in spans[max(after - _NEIGHBOURS, 0) : after] if each[1] >= end]
            if not holding:
                spans.insert(after, (start, end))
        first, last = holding[-1] if holding else (start, end)
        return self.once((url, first, last), lambda: ask(first, last))[start - first : end - first]


_current: ContextVar[Replies | None] = ContextVar("asrdata_replies", default=None)


@contextmanager
def _in_force(replies: Replies | None) -> Iterator[None]:
    token = _current.set(replies)
    try:
        yield
    finally:
        _current.reset(token)


def forgetting() -> AbstractContextManager[None]:
    """Within it, no reply is kept."""
    return _in_force(None)


def replies() -> Replies:
    """Those in force, or else new ones that nobody keeps."""
    return _current.get() or Replies()

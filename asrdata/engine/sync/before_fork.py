"""What has to be done just before DataLoader starts workers, of which it gives no notice."""

from __future__ import annotations

import os
import weakref
from multiprocessing.context import get_spawning_popen
from typing import Any


class BeforeFork:
    """Its `before_fork` is called before any fork, and before it is pickled for a new process."""

    def __new__(cls, *args: Any) -> Any:
        self = super().__new__(cls)
        _live[id(self)] = self
        return self

    def before_fork(self) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        if is_spawning():
            self.before_fork()
        return vars(self)


def is_spawning() -> bool:
    return get_spawning_popen() is not None


_live: weakref.WeakValueDictionary[int, BeforeFork] = weakref.WeakValueDictionary()


def _before_fork() -> None:
    for each in list(_live.values()):
        each.before_fork()


os.register_at_fork(before=_before_fork)

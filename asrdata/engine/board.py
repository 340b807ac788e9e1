"""A few cells of memory that a process shares with its DataLoader workers.

A plain attribute never reaches a persistent worker, and a worker's counts never come back. A shared tensor
would do, but holds a descriptor, and `to_shards` makes pipelines by the thousand. So boards are ranges of
one scratch file, reserved when workers are about to start.
"""

from __future__ import annotations

import os
import pickle
import weakref
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import get_worker_info

from asrdata.errors import ConfigError
from asrdata.storage.scratch import Scratch, scratch

MAX_WORKERS = 512
_CELL_BYTES = 32 << 10
_LENGTH_BYTES = 4


class Board:
    """Cell 0 is written by the main process, and cell `n + 1` by worker `n`."""

    def __init__(self) -> None:
        self._owner, self._start = 0, 0
        self._file: Scratch | None = None
        _boards.add(self)

    def put(self, cell: int, value: object) -> None:
        if (file := self._shared_file()) is None:
            return
        data = pickle.dumps(value)
        if cell > MAX_WORKERS or _LENGTH_BYTES + len(data) > _CELL_BYTES:
            raise ConfigError(
                f"beyond the limit of {MAX_WORKERS} workers a rank, or of {_CELL_BYTES >> 10} kB of "
                "reasons in a worker's report"
            )
        start = self._start + cell * _CELL_BYTES
        with file.locked(start, _CELL_BYTES):
            file.write(start, len(data).to_bytes(_LENGTH_BYTES, "little") + data)

    def get(self, cell: int) -> Any:
        """The last value put, or None."""
        if (file := self._shared_file()) is None:
            return None
        start = self._start + cell * _CELL_BYTES
        with file.locked(start, _CELL_BYTES):
            data = file.read(start + _LENGTH_BYTES, int.from_bytes(file.read(start, _LENGTH_BYTES), "little"))
        return pickle.loads(data) if data else None

    def _shared_file(self) -> Scratch | None:
        # A child that is no worker is a rank, and must not share with its siblings.
        return self._file if self._owner == os.getpid() or get_worker_info() else None

    def _share(self) -> None:
        if self._shared_file() is None:
            self._owner, self._file = os.getpid(), scratch()
            self._start = self._file.reserve((MAX_WORKERS + 1) * _CELL_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling for a new process shares the board; any other copy gets a fresh one."""
        if get_spawning_popen() is None:
            return Board, ()
        self._share()
        return Board, (), vars(self)


_boards: weakref.WeakSet[Board] = weakref.WeakSet()


def _share_all() -> None:
    for board in list(_boards):
        board._share()


os.register_at_fork(before=_share_all)

"""A few cells of memory that a process shares with its DataLoader workers.

A plain attribute never reaches a persistent worker, and a worker's counts never come back. A shared tensor
would do, but holds a descriptor, and `to_shards` makes pipelines by the thousand. So the cells are ranges of
one scratch file, reserved when workers are about to start.
"""

from __future__ import annotations

import os
import pickle
import struct
from collections.abc import Callable
from typing import Any

from torch.utils.data import get_worker_info

from asrdata.engine.sync.before_fork import BeforeFork, is_spawning
from asrdata.errors import ConfigError
from asrdata.storage.scratch import Scratch, scratch

MAX_WORKERS = 512
_CELL_BYTES = 32 << 10
_HEADER = struct.Struct("<QQ")  # where the value is, and its length


class SharedCells(BeforeFork):
    def __init__(self) -> None:
        self._owner, self._start = 0, 0
        self._file: Scratch | None = None

    def get(self, cell: int) -> Any:
        """The last value put, or None."""
        if (file := self._shared_file()) is None:
            return None
        with file.locked(start := self._start_of(cell), _CELL_BYTES):
            return _read(file, start)

    def put(self, cell: int, value: object) -> None:
        if (file := self._shared_file()) is not None:
            with file.locked(start := self._start_of(cell), _CELL_BYTES):
                self._write(file, start, value)

    def update(self, cell: int, change: Callable[[Any], Any]) -> Any:
        """Put and return `change(value)`, with no other process in between."""
        if (file := self._shared_file()) is None:
            return change(None)
        with file.locked(start := self._start_of(cell), _CELL_BYTES):
            self._write(file, start, value := change(_read(file, start)))
        return value

    def before_fork(self) -> None:
        if self._shared_file() is None:
            self._owner, self._file = os.getpid(), scratch()
            self._start = self._file.reserve(MAX_WORKERS * _CELL_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        """Pickling for a new process shares the cells; any other copy gets fresh ones."""
        return super().__getstate__() if is_spawning() else vars(SharedCells())

    def _shared_file(self) -> Scratch | None:
        # A child that is no worker is a rank, and must not share with its siblings.
        return self._file if self._owner == os.getpid() or get_worker_info() else None

    def _start_of(self, cell: int) -> int:
        if cell >= MAX_WORKERS:
            raise ConfigError(f"beyond the limit of {MAX_WORKERS} workers on one rank")
        return self._start + cell * _CELL_BYTES

    def _write(self, file: Scratch, start: int, value: object) -> None:
        data = pickle.dumps(value)
        if _HEADER.size + len(data) <= _CELL_BYTES:
            file.write(start, _HEADER.pack(start + _HEADER.size, len(data)) + data)
        elif self._owner == os.getpid():
            file.write(start, _HEADER.pack(file.store([data]).start, len(data)))
        else:
            raise ConfigError(f"a worker's report has more than {_CELL_BYTES >> 10} kB of reasons; use fewer")


def _read(file: Scratch, start: int) -> Any:
    data = file.read(*_HEADER.unpack(file.read(start, _HEADER.size).ljust(_HEADER.size, b"\0")))
    return pickle.loads(data) if data else None

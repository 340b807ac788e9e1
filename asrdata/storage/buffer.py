"""Keeping bytes from a stream until their batch is loaded: in memory up to `buffer_bytes`, then on disk.

The file on disk has no name, and lies in `TMPDIR`. Up to 16 MB more than `buffer_bytes` is in flight.
"""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from asrdata.storage.blob import Blob, BytesBlob, Slice
from asrdata.storage.scratch import Scratch
from asrdata.storage.settings import settings
from asrdata.storage.tasks import stop_if_cancelled

_SPILL_FILE_BYTES = 256 << 20
"""A file is freed when none of its blobs is left, so a new one is begun now and then."""


class _Held(BytesBlob):
    total = 0
    _counting = threading.RLock()

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._count(len(data))

    def __del__(self) -> None:
        self._count(-len(self.data))

    def __reduce__(self) -> tuple[Any, ...]:
        return BytesBlob, (self.data,)

    def _count(self, change: int) -> None:
        with self._counting:
            type(self).total += change


os.register_at_fork(after_in_child=lambda: setattr(_Held, "_counting", threading.RLock()))
_spill_files: weakref.WeakValueDictionary[int, Scratch] = weakref.WeakValueDictionary()


def hold(chunks: Iterable[bytes]) -> Blob:
    stop_if_cancelled()
    parts, room = [], settings().buffer_bytes - _Held.total
    for chunk in (chunks := iter(chunks)):
        parts.append(chunk)
        if (room := room - len(chunk)) < 0:
            return _spill_file().store(itertools.chain(parts, chunks))
    return _Held(b"".join(parts))


def is_held(blob: Blob) -> bool:
    """Whether `hold` has made it."""
    return isinstance(blob, _Held) or (isinstance(blob, Slice) and isinstance(blob.whole, Scratch))


def _spill_file() -> Scratch:
    file = _spill_files.get(os.getpid())
    if file is None or file.size > _SPILL_FILE_BYTES:
        file = _spill_files[os.getpid()] = Scratch.create()
    return file

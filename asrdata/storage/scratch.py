"""Temporary space that worker processes can share and that cannot outlive them."""

from __future__ import annotations

import fcntl
import functools
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.reduction import DupFd
from typing import Any

from asrdata.errors import StorageError
from asrdata.storage.atomic import TMPDIR_ADVICE, write_errors
from asrdata.storage.blob import Blob, BytesBlob, Slice, read_at


class Scratch(Blob):
    """A sparse file with no name. Space costs nothing until written, and all users share one descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._end = 0
        self._growing = threading.RLock()
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def create(cls) -> Scratch:
        with write_errors("a temporary file", TMPDIR_ADVICE), tempfile.TemporaryFile(prefix="asrdata-") as file:
            return cls(os.dup(file.fileno()))

    @property
    def size(self) -> int:
        return self._end

    def reserve(self, size: int) -> int:
        """The start of `size` unused bytes, which read as zeros or as the end of the file."""
        with self._growing:
            self._end += size
            return self._end - size

    def store(self, chunks: Iterable[bytes]) -> Slice:
        with self._growing:
            start = self._end
            for chunk in chunks:
                self.write(self.reserve(len(chunk)), chunk)
            return _Stored(self, start, self._end - start)

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return read_at(self._descriptor, start, self._end - start if size is None else size)

    def write(self, start: int, data: bytes) -> None:
        try:
            while data:
                written = os.pwrite(self._descriptor, data, start)
                start, data = start + written, data[written:]
        except OSError as error:
            raise StorageError(f"cannot write to {tempfile.gettempdir()} ({error.strerror}); set TMPDIR") from error

    @contextmanager
    def locked(self, start: int, size: int) -> Iterator[None]:
        """Keep other processes out of a range."""
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX, size, start)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, size, start)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (DupFd(self._descriptor),)


class _Stored(Slice):
    def __reduce__(self) -> tuple[Any, ...]:
        return BytesBlob, (self.read(),)


def _reopen(duplicate: Any) -> Scratch:
    return Scratch(duplicate.detach())


def scratch() -> Scratch:
    """This process's own file. A child uses the ranges that it inherits, but reserves none beside them."""
    return _scratch_of(os.getpid())


@functools.cache
def _scratch_of(pid: int) -> Scratch:
    return Scratch.create()

"""Writing files that several processes may want at once, and that a kill must not leave half done."""

from __future__ import annotations

import errno
import fcntl
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_thread_locks: weakref.WeakValueDictionary[object, threading.RLock] = weakref.WeakValueDictionary()
_finding_lock = threading.Lock()


@contextmanager
def locked(path: Path, flags: int = 0) -> Iterator[int]:
    """The descriptor of a file that no other process holds. A killed process loses its lock."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do it while a duplicate is open
        os.close(descriptor)


@contextmanager
def sole_writer(target: Path) -> Iterator[Path]:
    """Wait for any other writer of `target`, and get a free path beside it. `publish` puts that in its place.

    The lock is a POSIX one, which forked workers do not inherit, and which NFS passes between nodes.
    It does not keep out the other threads of its own process, so they have a second one.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    lock, part = (target.with_name(f".{target.name}.{suffix}") for suffix in ("lock", "part"))
    with _finding_lock:
        among_threads = _thread_locks.setdefault((os.getpid(), lock.absolute()), threading.RLock())
    while True:
        with among_threads, open(lock, "ab") as file:
            _wait_for_lock(file)
            if not is_at(file.fileno(), lock):  # removed by the writer before us
                continue
            try:
                part.unlink(missing_ok=True)
                yield part
                return
            finally:
                part.unlink(missing_ok=True)
                lock.unlink()


def _wait_for_lock(file: BinaryIO) -> None:
    """The kernel reports a deadlock when two processes wait for each other, even if other threads hold the locks."""
    while True:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX)
            return
        except OSError as error:
            if error.errno != errno.EDEADLK:
                raise
            time.sleep(0.01)


def publish(part: Path, target: Path) -> None:
    with open(part, "rb") as file:
        os.fsync(file.fileno())
    part.replace(target)


def is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False

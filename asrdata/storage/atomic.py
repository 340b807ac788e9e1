"""Writing files that several processes may want at once, and that a kill must not leave half done."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    lock, part = (target.with_name(f".{target.name}.{suffix}") for suffix in ("lock", "part"))
    while True:
        with open(lock, "ab") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            if not is_at(file.fileno(), lock):  # removed by the writer before us
                continue
            try:
                part.unlink(missing_ok=True)
                yield part
                return
            finally:
                part.unlink(missing_ok=True)
                lock.unlink()


def publish(part: Path, target: Path) -> None:
    with open(part, "rb") as file:
        os.fsync(file.fileno())
    part.replace(target)


def is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False

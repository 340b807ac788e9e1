"""Writing files that several processes may want at once, and that a kill must not leave half done."""

from __future__ import annotations

import errno
import fcntl
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from asrdata.errors import StorageError

TMPDIR_ADVICE = "TMPDIR sets the temporary folder"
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
def write_errors(target: object, advice: str = "", kind: type[Exception] = StorageError) -> Iterator[None]:
    """Turn a failed write in the block into an error that names `target` and the cause."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cause = str(error)
        if cause == "disk I/O error":  # all that SQLite says of most causes
            cause += " (a full disk, a quota, a limit on file size, or a failing device)"
        raise kind(f"cannot write {target}: {cause}. {advice}".removesuffix(". ")) from error


@contextmanager
def replacing(target: Path, advice: str = "", kind: type[Exception] = StorageError) -> Iterator[Path]:
    """Wait for any other writer of `target`, and get a free path beside it. A file written there takes its place.

    If the block fails or writes no file, `target` stays as it is. The other arguments are those of `write_errors`.
    """
    part = target.with_name(f".{target.name}.part")
    with write_errors(target, advice, kind), sole_writer(target):
        try:
            part.unlink(missing_ok=True)
            yield part
            if part.exists():
                sync(part)
                part.replace(target)
        finally:
            part.unlink(missing_ok=True)


@contextmanager
def sole_writer(target: Path) -> Iterator[BinaryIO]:
    """Wait for any other writer of `target`, and get the lock file, which is removed when the block ends.

    A note written in that file outlasts a kill or an error, so the next writer can read it.

    The lock is a POSIX one, which forked workers do not inherit, and which NFS passes between nodes.
    It does not keep out the other threads of its own process, so they have a second one.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = target.with_name(f".{target.name}.lock")
    with _finding_lock:
        among_threads = _thread_locks.setdefault((os.getpid(), lock.absolute()), threading.RLock())
    while True:
        with among_threads, open(lock, "a+b") as file:
            _wait_for_lock(file)
            if not is_at(file.fileno(), lock):  # removed by the writer before us
                continue
            file.seek(0)
            try:
                yield file
            except BaseException:
                if not os.fstat(file.fileno()).st_size:
                    lock.unlink()
                raise
            lock.unlink()
            return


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


def sync(path: Path) -> None:
    """Wait until a file is on the disk. Some file systems report only now that they are full."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False

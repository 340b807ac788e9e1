"""The threads on which a process reads ahead.

`ThreadPoolExecutor` would finish every download before Python could exit, and its tasks cannot wait for one another.

A worker has up to 32. Reading ahead changes no batch, and an error is raised or skipped only when its shard or sample
has its turn. It goes this far:

- Streams, remote manifests and Parquet row groups: one window, also into the next epoch of `repeat()`, and for each
  member of a mix.
- Members of indexed tars: 4 MiB for the first batch, then twice as much each time, up to a window or half of
  `buffer_bytes`. Neighbours share a request of up to 8 MiB.
- Loose files, segments, and clips that a stage joins or mixes in: the same, up to about 32 MiB. Loose files are fetched
  only for `Decode`, or for a stage that has `needs_audio`.
- With `buffer_bytes=0`, audio is fetched one batch at a time.

A segment is read by ranges, unless it is in a tar member of up to 4 MiB. Only a decoder can find those ranges, so a
remote segment is decoded twice. In WAV that fetches just the segment; a compressed one also costs its seeking.

Not read ahead are the shards of a user's source or reader, commands in place of audio files, and the headers of remote
files whose rows in a NeMo manifest have no duration.
"""

from __future__ import annotations

import atexit
import functools
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, Generic, TypeVar

THREADS = 32
"""At 50 ms a request, they give a worker 640 files a second."""
_IDLE_SECONDS = 30
_STOP_SECONDS = 2

_T = TypeVar("_T")


class Task(Generic[_T]):
    """A call that starts soon on another thread, with the settings that are in force. Dropping it cancels it."""

    def __init__(self, fn: Callable[..., _T], *arguments: object) -> None:
        self._job = _Job(functools.partial(fn, *arguments))
        _pool_of(os.getpid()).add(self._job)

    def result(self) -> _T:
        """A call that no thread has started yet is made by this one, so waiting can never block the pool."""
        self._job.run()
        result: _T = self._job.future.result()
        return result

    def is_done(self) -> bool:
        return self._job.future.done()

    def __del__(self) -> None:
        self._job.is_wanted = False


def concurrently(fn: Callable[[Any], _T], items: Iterable[Any]) -> Iterator[_T]:
    """`map`, with some calls running ahead."""
    running = deque[Task[_T]]()
    for item in items:
        running.append(Task(fn, item))
        if len(running) > 2 * THREADS:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def cancel(tasks: Iterable[Task[Any]]) -> None:
    """Cancel them, and give those that run a moment to end their commands and connections."""
    _stop([task._job for task in tasks])


def in_task() -> bool:
    return _running.get() is not None


def stop_if_cancelled() -> None:
    """For long work to call now and then. Outside a task it does nothing."""
    if (job := _running.get()) and not job.is_wanted:
        raise CancelledError


def sleep(seconds: float) -> None:
    """`time.sleep`, from which a task wakes soon after it is cancelled."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        stop_if_cancelled()
        time.sleep(min(left, 0.1))


def _stop(jobs: list[_Job]) -> None:
    for job in jobs:
        job.is_wanted = False
    if not sys.is_finalizing():  # by then the threads no longer run
        futures.wait([job.future for job in jobs if job.future.running()], _STOP_SECONDS)


class _Job:
    def __init__(self, call: Callable[[], Any]) -> None:
        variables = copy_context()
        self._waiting = [lambda: variables.run(self._call, call)]
        self.future: Future[Any] = Future()
        self.is_wanted = True

    def run(self) -> None:
        with suppress(IndexError):  # another thread has taken it; `_call` itself raises nothing
            self._waiting.pop()()

    def _call(self, call: Callable[[], Any]) -> None:
        _running.set(self)
        self.future.set_running_or_notify_cancel()
        try:
            stop_if_cancelled()
            self.future.set_result(call())
        except BaseException as error:
            self.future.set_exception(error)
        finally:
            _running.set(None)


class _Pool:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._threads = threading.Semaphore(THREADS)
        self._busy: set[_Job] = set()
        self._is_open = True

    def add(self, job: _Job) -> None:
        self._queue.put(job)
        if self._threads.acquire(blocking=False):
            threading.Thread(target=self._serve, name="asrdata-read-ahead", daemon=True).start()

    def close(self) -> None:
        self._is_open = False
        _stop(list(self._busy))

    def _serve(self) -> None:
        with suppress(queue.Empty):
            while self._is_open:
                self._busy.add(job := self._queue.get(timeout=_IDLE_SECONDS))
                job.run()
                self._busy.discard(job)
                del job
        self._threads.release()


_running: ContextVar[_Job | None] = ContextVar("asrdata_task", default=None)


@functools.cache
def _pool_of(pid: int) -> _Pool:
    return _Pool()


# A thread that is still inside a C library when Python ends may crash it.
atexit.register(lambda: _pool_of(os.getpid()).close())

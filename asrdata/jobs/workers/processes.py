"""Workers on this machine. They are forked, so they need no `__main__` guard, and nothing is pickled for them."""

from __future__ import annotations

import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from asrdata.garbage import without_collection
from asrdata.jobs.workers.pool import outcome

_POLL_SECONDS = 0.1


class Processes:
    def __init__(self, size: int, fn: Callable[[Any], object], jobs: Sequence[object]) -> None:
        self._fn, self._jobs = fn, jobs
        self._processes: dict[Connection, BaseProcess] = {}
        self._busy: dict[Connection, int] = {}
        try:
            for _ in range(size):  # now, before the progress bar starts its thread
                self._fork()
        except BaseException:
            self.close()
            raise

    def start(self, number: int) -> None:
        pipe = next((each for each in self._processes if each not in self._busy), None) or self._fork()
        self._busy[pipe] = number
        with suppress(ConnectionError):  # `wait` will find it dead
            pipe.send(number)

    def wait(self) -> tuple[int, bytes | str]:
        ready = wait(list(self._busy))
        pipe = min((each for each in self._busy if each in ready), key=self._busy.__getitem__)
        number = self._busy.pop(pipe)
        try:
            return number, pipe.recv_bytes()
        except (EOFError, OSError):
            status = self._end(pipe)
            return number, f"exit status {status}" if status >= 0 else (signal.strsignal(-status) or "killed")

    def close(self) -> None:
        for pipe in list(self._processes):
            self._end(pipe)

    def _fork(self) -> Connection:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._fn, self._jobs, os.getpid()), daemon=True)
        # A child must not free its parent's garbage: PyAV's would wait for threads that the fork left behind.
        with theirs, without_collection():
            process.start()
        self._processes[ours] = process
        return ours

    def _end(self, pipe: Connection) -> int:
        process = self._processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode or 0


def _serve(pipe: Connection, fn: Callable[[Any], object], jobs: Sequence[object], parent: int) -> None:
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGINT, lambda *_: None)  # the parent's to handle; commands would inherit SIG_IGN
    sys.stderr = getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # the bar's lock may be held for ever here
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    torch.set_num_threads(1)
    while True:
        result = outcome(functools.partial(fn, jobs[pipe.recv()]))
        sys.stdout.flush()
        pipe.send_bytes(result)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)

"""Workers on a Ray cluster."""

from __future__ import annotations

import logging
import os
import pickle
import socket
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import torch

from asrdata.dependencies import require
from asrdata.errors import ConfigError
from asrdata.jobs.workers.pool import outcome
from asrdata.pickling import dumps_together
from asrdata.storage.index import index_folder

_CONNECT_SECONDS = 20
_connected: list[str] = []
"""The address, if we made the connection. It is kept, since new workers take seconds to import torch."""
_loaded: dict[str, Any] = {}
"""In a worker, the function and jobs of the latest map."""


class _Work(NamedTuple):
    name: str
    stored: Any
    """Ray's reference to the pickled function and jobs."""
    folder: str
    cache_folder: str


class Cluster:
    def __init__(self, address: str, fn: Callable[[Any], object], jobs: Sequence[object]) -> None:
        self._ray = ray = _connect(address)
        stored = ray.put(([os.path.abspath(each) for each in sys.path], dumps_together((fn, jobs))))
        self._work = _Work(uuid.uuid4().hex, stored, os.getcwd(), str(index_folder()))
        self._task = ray.remote(num_cpus=1, max_retries=0)(_run)
        self._running: dict[Any, int] = {}

    def start(self, number: int) -> None:
        self._running[self._task.remote(self._work, number)] = number

    def wait(self) -> tuple[int, bytes | str]:
        (ready,), _ = self._ray.wait(list(self._running))
        number, errors = self._running.pop(ready), self._ray.exceptions
        try:
            return number, self._ray.get(ready)
        except (errors.RayTaskError, errors.RuntimeEnvSetupError) as error:
            raise ConfigError(f"Ray's workers cannot run asrdata; is it installed on every node? {error}") from None
        except errors.RayError as error:  # its process or its node is gone
            return number, str(error).strip().partition("\n")[0]

    def close(self) -> None:
        if self._running and self._ray.is_initialized():  # otherwise these calls would start a cluster
            for task in self._running:
                self._ray.cancel(task, force=True)
            self._ray.wait(list(self._running), num_returns=len(self._running), timeout=10)


def count_cores(address: str) -> int:
    return max(int(_connect(address).cluster_resources().get("CPU", 0)), 1)


def _connect(address: str) -> Any:
    """Return the `ray` module, connected. A connection that the caller made with `ray.init` is used as it is."""
    ray = require("ray", "ray", "working on a Ray cluster")
    if _connected and (_connected != [address] or not ray.is_initialized()):
        _connected.clear()
        ray.shutdown()
    if not ray.is_initialized():
        try:
            _check_listening(address)
            ray.init(address=address, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise ConfigError(f"cannot reach a Ray cluster at {address!r}: {error}") from None
        _connected.append(address)
    return ray


def _check_listening(address: str) -> None:
    """Refuse an address where nothing listens. Ray would try for minutes, and would start a cluster for "local"."""
    if address != "auto":
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("an address is HOST:PORT, or auto")
        socket.create_connection((parts.hostname, parts.port), timeout=_CONNECT_SECONDS).close()


def _run(work: _Work, number: int) -> bytes:
    return outcome(lambda: _job(work, number))


def _job(work: _Work, number: int) -> object:
    try:
        os.chdir(work.folder)
    except OSError as error:
        raise ConfigError(f"Ray's nodes must share this machine's files, but on one of them: {error}") from None
    os.environ["ASRDATA_CACHE_DIR"] = work.cache_folder
    if work.name not in _loaded:
        _loaded.clear()
        torch.set_num_threads(1)
        paths, data = sys.modules["ray"].get(work.stored)
        sys.path += [each for each in paths if each not in sys.path]  # for the modules of the user's stages
        _loaded[work.name] = pickle.loads(data)
    fn, jobs = _loaded[work.name]
    return fn(jobs[number])

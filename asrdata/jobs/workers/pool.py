"""What local processes and a cluster have in common: handing out jobs, and bringing back results and errors."""

from __future__ import annotations

import pickle
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import cloudpickle

from asrdata.errors import StorageError

_ATTEMPTS = 3
_AHEAD = 4
"""For each worker, how many results may wait behind a slow job."""


class Pool(Protocol):
    def start(self, number: int) -> None: ...

    def wait(self) -> tuple[int, bytes | str]:
        """The number of a job that has ended, with its `outcome` or, as text, how its process died."""

    def close(self) -> None: ...


def in_order(pool: Pool, jobs: int, size: int, description: str) -> Iterator[Any]:
    """Run the jobs, `size` at a time, and yield their results in order. A job whose process dies is run again."""
    ended: dict[int, bytes] = {}
    started, deaths = 0, Counter[int]()
    for wanted in range(jobs):
        while wanted not in ended:
            while started < min(jobs, wanted + size * _AHEAD, wanted + len(ended) + size):
                pool.start(started)
                started += 1
            number, result = pool.wait()
            if isinstance(result, bytes):
                ended[number] = result
                continue
            deaths[number] += 1
            if deaths[number] == _ATTEMPTS:
                raise StorageError(
                    f"{description}: the process of job {number + 1} of {jobs} died {_ATTEMPTS} times ({result}). "
                    "If memory ran out, use fewer workers",
                    reason="worker died",
                )
            pool.start(number)
        value, trace = pickle.loads(ended.pop(wanted))
        if trace:
            raise value from _InWorker(trace)
        yield value


def outcome(work: Callable[[], object]) -> bytes:
    """Do the work in a worker, and pickle its result, or its error and traceback."""
    try:
        return bytes(cloudpickle.dumps((work(), None)))
    except Exception as error:
        trace = traceback.format_exc()
        try:
            pickle.loads(data := cloudpickle.dumps((error, trace)))
        except Exception:
            return pickle.dumps((RuntimeError(f"{type(error).__name__}: {error}"), trace))
        return bytes(data)


class _InWorker(Exception):
    """Shows a worker's traceback above the error."""

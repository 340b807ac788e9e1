"""What workers tell their main process and each other: the account, and what they planned."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from asrdata.engine.sync.shared_cells import SharedCells
from asrdata.model.report import Report

_RECENT = 32


class _Entry(NamedTuple):
    report: Report
    plans: dict[int, int | None]
    iteration: object = None
    workers: int = 1
    pid: int = 0
    seconds: Counter[str] = Counter()  # noqa: RUF012  # replaced, never changed


class Accounts:
    """Each worker's report, its time by stage, and digests of its latest windows."""

    def __init__(self) -> None:
        self._cells, self._own = SharedCells(), _Entry(Report(), {})
        self._iterations = 0

    def begin(self, start: object) -> None:
        self._iterations += 1
        if (info := get_worker_info()) is None:
            self._own = _Entry(Report(), {})
            self._cells.put(0, None)
        else:
            self._own = _Entry(
                Report(), {}, (info.seed - info.id, self._iterations, start), info.num_workers, os.getpid()
            )
            self._post()

    def publish(self, report: Report, seconds: Counter[str]) -> None:
        self._own = self._own._replace(report=report, seconds=seconds)
        self._post()

    def agrees(self, window: int, digest: int | None) -> bool:
        """Whether the other workers that have planned this window got the same."""
        plans = self._own.plans
        plans[window] = digest
        if len(plans) > _RECENT:
            del plans[next(iter(plans))]
        self._post()
        others = self._entries(self._own) if get_worker_info() else []
        # A dead worker's entry may be from an earlier iteration that looks the same, over files since changed.
        return not any(entry.plans.get(window, digest) != digest and _is_alive(entry.pid) for entry in others)

    def report(self) -> Report:
        return sum((entry.report for entry in self._latest()), Report())

    def seconds(self) -> Counter[str]:
        """By stage, over all workers."""
        return sum((entry.seconds for entry in self._latest()), Counter())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own": _Entry(Report(), {})}

    def _post(self) -> None:
        if info := get_worker_info():
            self._cells.put(info.id, self._own)

    def _latest(self) -> list[_Entry]:
        first = self._cells.get(0)
        return self._entries(first) if first else [self._own]

    def _entries(self, like: _Entry) -> list[_Entry]:
        entries = (self._cells.get(worker) for worker in range(like.workers))
        return [entry for entry in entries if entry and entry.iteration == like.iteration]


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True

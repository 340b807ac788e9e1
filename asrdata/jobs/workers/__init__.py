"""The one way to spread work over shards: on this machine's cores, or on a Ray cluster."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from asrdata.errors import ConfigError
from asrdata.jobs.workers.cluster import Cluster, count_cores
from asrdata.jobs.workers.pool import in_order
from asrdata.jobs.workers.processes import Processes
from asrdata.progress import tracked
from asrdata.validation import check_integer, check_text

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Workers:
    count: int | None = None
    """How many jobs run at once. 0 runs them in this process, and None one on each core."""
    ray: str | None = None
    """The address of a running Ray cluster, whose nodes must see the same files as this process."""

    def __post_init__(self) -> None:
        if self.count is not None:
            check_integer("num_workers", self.count, least=0)
        if self.ray is not None:
            check_text("ray", self.ray)
            if self.count == 0:
                raise ConfigError("with 0 workers nothing would run on Ray: leave their number out, or the address")

    def at_once(self) -> int:
        """How many jobs it takes to keep them all busy."""
        if self.count is not None:
            return max(self.count, 1)
        if self.ray:
            return count_cores(self.ray)
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def map(
        self, fn: Callable[[_Job], _Result], jobs: Iterable[_Job], description: str
    ) -> Generator[_Result, None, None]:
        """`fn(job)` for each job, in order, with a progress bar. Closing the iterator stops the work.

        A job whose process is killed is run again, so it must be harmless to repeat. A worker gets all the jobs
        once, however much they share, so they should describe the data and not hold it.
        """
        jobs = list(jobs)
        if self.count == 0 or not jobs:
            yield from tracked(map(fn, jobs), description, len(jobs))
            return
        size = min(self.at_once(), len(jobs))
        with closing(Cluster(self.ray, fn, jobs) if self.ray else Processes(size, fn, jobs)) as pool:
            yield from tracked(in_order(pool, len(jobs), size, description), description, len(jobs))

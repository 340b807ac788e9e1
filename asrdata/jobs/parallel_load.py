"""Loading shards on `Workers`, for one process to store in order.

Where shards are too few to keep all busy, each is dealt out batch by batch, as among a DataLoader's workers.
The batches come back through files, so that memory does not grow with a shard.
"""

from __future__ import annotations

import itertools
import pickle
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from cytoolz import interleave

from asrdata.engine.load.run import Run
from asrdata.engine.loader import _batched
from asrdata.engine.options import Options
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.sync.agreement import disagreement
from asrdata.engine.sync.channel import Accounts
from asrdata.engine.topology import Topology
from asrdata.errors import DataError
from asrdata.jobs.workers import Workers
from asrdata.model.report import Report
from asrdata.model.sample import Sample

_JOBS_PER_WORKER = 4
_MOST_SHARES = 128
"""Each is an open file when they are merged."""


class _Share(NamedTuple):
    file: Path
    report: Report
    plans: set[int | None]


def parallel_load(
    shards: Sequence[Pipeline],
    convert: Callable[[list[Sample]], Any],
    batch_size: int,
    workers: Workers,
    folder: Path,
    description: str,
) -> Generator[tuple[Iterator[Any], Report], None, None]:
    """For each shard of a single pass, its converted batches and its account. `folder` is an empty one."""

    def load(job: tuple[Pipeline, int]) -> _Share:
        shard, number = job
        definition, topology = _batched(shard._definition, batch_size), Topology(worker=number, workers=count)
        run = Run(definition, definition.start(shard._epoch.value, topology), topology, accounts := Accounts(), convert)
        plans = set()
        with open(path := folder / uuid.uuid4().hex, "wb") as file:
            for batches, position in run.deliveries():
                pickle.dump(batches, file)
                plans.add(position.bookmarks[0].digest)
        return _Share(path, accounts.report(), plans)

    at_once, total = workers.at_once(), Report()
    count = min(at_once, -(-at_once * _JOBS_PER_WORKER // max(len(shards), 1)), _MOST_SHARES)
    with closing(workers.map(load, itertools.product(shards, range(count)), description)) as results:
        for shard, shares in zip(shards, zip(*[results] * count, strict=True), strict=True):
            if len(set().union(*(share.plans for share in shares))) > 1:
                raise disagreement("Workers")
            report = sum((share.report for share in shares), Report())
            check_error_rate(total := total + report, shard._definition.options())
            with ExitStack() as files:
                parts = [files.enter_context(closing(_read_once(share.file))) for share in shares]
                yield itertools.chain.from_iterable(interleave(parts)), report


def check_error_rate(report: Report, options: Options) -> None:
    """Over many jobs, of which none may have seen enough rows to judge."""
    failures = report.skipped.total() - report.skipped["_skipme"]
    if failures >= max(options.min_errors, 1) and round(failures / report.rows, 9) > options.max_error_rate:
        raise DataError(f"too many errors, where max_error_rate is {options.max_error_rate:g}: {report}")


def _read_once(path: Path) -> Generator[Any, None, None]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    path.unlink()

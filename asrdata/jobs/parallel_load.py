"""Loading shards on `Workers`, for one process to store in order.

Where shards are too few to keep all busy, each is dealt out batch by batch, as among a DataLoader's workers.
The batches come back through files, so that memory does not grow with a shard.
"""

from __future__ import annotations

import itertools
import math
import pickle
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from cytoolz import partition_all

from asrdata.engine import Pass, disagreement
from asrdata.jobs.workers import Workers
from asrdata.model.report import Report
from asrdata.model.sample import Sample

_JOBS_PER_WORKER = 4
_MOST_PARTS = 128
"""Into how many parts a shard may be dealt. Each part is an open file while they are merged."""


class _Part(NamedTuple):
    file: Path
    report: Report
    plans: set[int | None]


def parallel_load(
    shards: Sequence[Pass],
    convert: Callable[[list[Sample]], Any],
    batch_size: int,
    workers: Workers,
    folder: Path,
    description: str,
    earlier: Report | None = None,
) -> Generator[tuple[Iterator[Any], Report], None, None]:
    """Yield each shard's converted batches and its account. `folder` must be empty.

    `earlier` is the account of the shards that an earlier run finished. They count towards the ceiling on errors.
    """

    def load(job: tuple[Pass, int]) -> _Part:
        shard, worker = job
        loading = shard.load(batch_size, convert, worker, count)
        with open(path := folder / uuid.uuid4().hex, "wb") as file:
            for step in loading:
                pickle.dump(step, file)
        return _Part(path, loading.report(), loading.plans)

    at_once, total = workers.at_once(), earlier or Report()
    count = min(at_once, math.ceil(at_once * _JOBS_PER_WORKER / max(len(shards), 1)), _MOST_PARTS)
    with closing(workers.map(load, itertools.product(shards, range(count)), description)) as results:
        for shard, parts in zip(shards, partition_all(count, results), strict=True):
            if len(set().union(*(part.plans for part in parts))) > 1:
                raise disagreement("Workers")
            report = sum((part.report for part in parts), Report())
            shard.check_errors(total := total + report, finished=shard is shards[-1])
            with ExitStack() as files:
                steps = [files.enter_context(closing(_read_once(part.file))) for part in parts]
                turns = itertools.zip_longest(*steps, fillvalue=())  # cytoolz's interleave drops an error's message
                yield (batch for turn in turns for step in turn for batch in step), report


def _read_once(path: Path) -> Generator[Any, None, None]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    path.unlink()

"""Running every rank and worker of a job in this process, in the order in which DataLoader asks them."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import asrdata as ad
from asrdata.engine.pipeline import from_shards


def in_memory(sizes, durations=lambda number: 1 + number * 7 % 10):
    """Shards of metadata, with ids "0", "1", ..."""
    starts = list(itertools.accumulate(sizes, initial=0))

    def read(shards):
        for shard in shards:
            for number in range(starts[int(shard.path)], starts[int(shard.path) + 1]):
                yield ad.Sample(str(number), duration=durations(number))

    return from_shards(lambda: [ad.Shard(str(number)) for number in range(len(sizes))]).then(read)


@contextmanager
def as_worker(worker, workers):
    info = SimpleNamespace(id=worker, num_workers=workers, seed=worker)
    with mock.patch("torch.utils.data._utils.worker._worker_info", info):
        yield


def run_rank(pipeline, rank, world_size, workers, limit=None):
    """What the rank receives, and its report."""
    outputs, report = [], ad.Report()
    for worker in range(workers):
        own = pipeline.options(rank=rank, world_size=world_size)
        with as_worker(worker, workers), mock.patch.object(own, "_publish") as publish:
            outputs.append(list(itertools.islice(own, limit)))
        report += publish.call_args.args[0]
    return [item for turn in itertools.zip_longest(*outputs) for item in turn if item is not None][:limit], report


def run_job(pipeline, world_size, workers, limit=None):
    """What each rank receives, and the job's report."""
    ranks, reports = zip(*(run_rank(pipeline, r, world_size, workers, limit) for r in range(world_size)), strict=True)
    return list(ranks), sum(reports, ad.Report())


def in_step_order(ranks):
    return [item for step in itertools.zip_longest(*ranks) for item in step if item is not None]

"""Running every rank and worker of a job in this process, in the order in which DataLoader asks them."""

import copy
import itertools
import json
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import asrdata as ad
from asrdata.engine.sync.accounts import Accounts
from asrdata.engine.sync.shared_value import SharedValue
from asrdata.model.source import Layout


@dataclass(frozen=True)
class Numbers(Layout):
    """Shards that are no files."""

    count: int

    shard_files = components = ()
    no_text_note = None

    def shards(self):
        return [ad.Shard(str(number)) for number in range(self.count)]

    def read(self, shard):
        return [shard]


def in_memory(sizes, durations=lambda number: 1 + number * 7 % 10):
    """Shards of metadata, with ids "0", "1", ..."""
    starts = list(itertools.accumulate(sizes, initial=0))

    def read(shards):
        for shard in shards:
            for number in range(starts[int(shard.path)], starts[int(shard.path) + 1]):
                yield ad.Sample(str(number), duration=durations(number))

    return ad.Pipeline(Numbers(len(sizes))).then(read)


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
        with as_worker(worker, workers):
            outputs.append(list(itertools.islice(own, limit)))
            report += own.report()
    return [item for turn in itertools.zip_longest(*outputs) for item in turn if item is not None][:limit], report


def run_job(pipeline, world_size, workers, limit=None):
    """What each rank receives, and the job's report."""
    ranks, reports = zip(*(run_rank(pipeline, r, world_size, workers, limit) for r in range(world_size)), strict=True)
    return list(ranks), sum(reports, ad.Report())


def in_step_order(ranks):
    return [item for step in itertools.zip_longest(*ranks) for item in step if item is not None]


class InProcessDataLoader:
    """Stands in for DataLoader inside `Loader`: the same round of workers, with no processes."""

    def __init__(self, feed, batch_size, num_workers, **options):
        self.feed, self.workers = feed, max(num_workers, 1)

    def __iter__(self):
        running = deque()
        for worker in range(self.workers):
            feed = copy.copy(self.feed)
            feed.next_start, feed._accounts = SharedValue(feed.next_start.value), Accounts()
            with as_worker(worker, self.workers):
                running.append((worker, iter(feed)))
        return self._in_turn(running)

    def _in_turn(self, running):
        while running:
            worker, deliveries = running.popleft()
            with as_worker(worker, self.workers):
                delivery = next(deliveries, None)
            if delivery is not None:
                running.append((worker, deliveries))
                yield delivery


def loaders(pipeline, world_size, workers, state=None, **options):
    """Every rank's loader, resumed from a state that has been through JSON."""
    with mock.patch("asrdata.engine.loader.DataLoader", InProcessDataLoader):
        made = [
            ad.Loader(pipeline.options(rank=r, world_size=world_size), workers, **options) for r in range(world_size)
        ]
    for loader in made if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return made


def take(loaders, steps=None):
    """The job's batches over the next steps, or to the end of the epoch."""
    return in_step_order([list(itertools.islice(loader, steps)) for loader in loaders])

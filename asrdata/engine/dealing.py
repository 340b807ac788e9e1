"""Dealing the planned batches to ranks and workers.

A step is `world_size` consecutive batches, one for each rank. Steps go round the workers, which is the
order in which DataLoader asks them. So batch `(step * workers + worker) * world_size + rank` is ours.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cytoolz import partition_all

from asrdata.engine.planning import Window
from asrdata.engine.topology import Topology


class Planned(NamedTuple):
    samples: list[Any]
    window: Window
    is_filler: bool = False


def deal(windows: Iterable[Window], topology: Topology, even: bool) -> Iterator[tuple[Planned, int]]:
    """This worker's batches, each with the number of batches that all ranks have had once its step is done."""
    batches = (Planned(batch, window) for window in windows for batch in window.batches)
    steps = enumerate(partition_all(topology.world_size, batches))
    for number, step in itertools.islice(steps, topology.worker, None, topology.workers):
        done = number * topology.world_size + len(step)
        if even and len(step) < topology.world_size:
            step = recut(step, topology.world_size)
        if topology.rank < len(step):
            yield step[topology.rank], done


def recut(step: Sequence[Planned], count: int) -> list[Planned]:
    """Cut an incomplete step into `count` batches, with fillers only if it has fewer samples than that."""
    pieces = [1] * len(step)
    largest = [(-float(len(batch.samples)), index) for index, batch in enumerate(step)]
    heapq.heapify(largest)
    for _ in range(min(count, sum(len(batch.samples) for batch in step)) - len(step)):
        _, index = largest[0]
        pieces[index] += 1
        heapq.heapreplace(largest, (-len(step[index].samples) / pieces[index], index))
    cut = []
    for (samples, window, _), number in zip(step, pieces, strict=True):
        bounds = [len(samples) * piece // number for piece in range(number + 1)]
        cut += [Planned(samples[start:end], window) for start, end in itertools.pairwise(bounds)]
    fillers = (batch._replace(is_filler=True) for batch in itertools.cycle(cut))
    return [*cut, *itertools.islice(fillers, count - len(cut))]

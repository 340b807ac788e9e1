"""Dealing the planned batches to ranks and workers.

A step is `world_size` consecutive batches, one for each rank. Steps go round the workers, in the order in which
DataLoader asks them. So, counting from where the job resumed, `(step * workers + worker) * world_size + rank`
is ours. Batch `k` comes from lane `k % lanes`, and a worker plans only the lanes that it meets.
"""

from __future__ import annotations

import dataclasses
import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from asrdata.engine.plan.planning import Window
from asrdata.engine.resume.position import Position
from asrdata.engine.topology import Topology


class Planned(NamedTuple):
    samples: list[Any]
    window: Window
    place: int
    """Its place among the window's batches."""
    is_filler: bool = False
    skip: int = 0
    """If the batch was cut into pieces, how many of its samples come before these."""


Turns = Iterator[tuple[Planned | None, Position]]
"""A worker's batch in each of its steps, if it has one, and the position after that step."""


class Lane:
    def __init__(self, windows: Iterator[Window]) -> None:
        self._windows = windows
        self._window: Window | None = None

    def batch(self, number: int) -> Planned | None:
        """None past the end. Numbers must not go back."""
        while self._window is None or number >= self._window.bookmark.first + len(self._window.batches):
            self._window = None  # freed before the next is read
            self._window = next(self._windows, None)
            if self._window is None:
                return None
        place = number - self._window.bookmark.first
        return Planned(self._window.batches[place], self._window, place)


def deal(windows_of: Callable[[int], Iterator[Window]], start: Position, topology: Topology, even: bool) -> Turns:
    steps = itertools.count(start.batches + topology.worker * topology.world_size, topology.consumers)
    if start.lanes == 1:
        return _from_one_lane(Lane(windows_of(0)), steps, start, topology, even)
    return _from_lanes(windows_of, steps, start, topology)


def plans_first(lanes: int, topology: Topology) -> bool:
    """Whether this worker is the first of those that plan the same lanes, and so keeps their account."""
    return topology.worker * topology.world_size + topology.rank < math.gcd(lanes, topology.consumers)


def _from_one_lane(lane: Lane, steps: Iterator[int], start: Position, topology: Topology, even: bool) -> Turns:
    def turn(first: int) -> tuple[Planned | None, Position] | None:
        step = list(filter(None, map(lane.batch, range(first, first + topology.world_size))))
        if not step:
            return None
        position = dataclasses.replace(start, batches=first + len(step), bookmarks={0: step[-1].window.bookmark})
        if even and len(step) < topology.world_size:
            step = recut(step, topology.world_size)
        return step[topology.rank] if topology.rank < len(step) else None, position

    return iter(lambda: turn(next(steps)), None)


def _from_lanes(
    windows_of: Callable[[int], Iterator[Window]], steps: Iterator[int], start: Position, topology: Topology
) -> Turns:
    """A lane that has ended is passed over, but keeps its turn, so that the numbering holds on any topology."""
    lanes: dict[int, Lane] = {}
    ended: set[int] = set()
    while len(ended) < start.lanes // math.gcd(start.lanes, topology.consumers):
        first = next(steps)
        number, lane = divmod(first + topology.rank, start.lanes)
        if lane not in lanes:
            lanes[lane] = Lane(windows_of(lane))
        if (planned := lanes[lane].batch(number)) is None:
            ended.add(lane)
        bookmarks = {lane: planned.window.bookmark} if planned else {}
        yield planned, dataclasses.replace(start, batches=first + topology.world_size, bookmarks=bookmarks)
        del planned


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
    for batch, number in zip(step, pieces, strict=True):
        bounds = [len(batch.samples) * piece // number for piece in range(number + 1)]
        cut += [
            batch._replace(samples=batch.samples[start:end], skip=start) for start, end in itertools.pairwise(bounds)
        ]
    fillers = (batch._replace(is_filler=True) for batch in itertools.cycle(cut))
    return [*cut, *itertools.islice(fillers, count - len(cut))]

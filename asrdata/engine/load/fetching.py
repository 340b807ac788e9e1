"""Reading ahead for the load stages: the remote audio of the batches that this worker will load next.

Batches are fetched in groups, one group ahead of the one being loaded. The first group is small, so that the first
batch comes soon. Later ones grow up to a window, because among many batches' members most are neighbours in their
tars, and share a request.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asrdata.engine.plan.dealing import Planned
from asrdata.engine.plan.planning import Window
from asrdata.model.account import Account
from asrdata.model.component import Trait
from asrdata.model.context import Context
from asrdata.model.conversation import own_clips
from asrdata.model.sample import Sample
from asrdata.model.stage import Stage
from asrdata.stages.decode import source_reads
from asrdata.storage.ranges import Fetched, Range, Read, merged, whole_member
from asrdata.storage.replies import Replies
from asrdata.storage.tasks import Task

_FIRST_BYTES = 4 << 20
_UNMERGED_BYTES = 32 << 20
"""Reads that are no ranges gain nothing from a larger group."""

_Wanted = list[Range | Read]


class _Group:
    """Some batches of one window, whose reads have been started in the order in which they are needed."""

    def __init__(self, wanted: dict[int, _Wanted]) -> None:
        self.replies, self.last = Replies(), max(wanted)
        requests = merged(each for own in wanted.values() for each in own if isinstance(each, Range))
        self._tasks: dict[int, list[Task[None]]] = {}
        started: dict[Range, Task[None]] = {}
        with self.replies.in_force():
            for number, own in wanted.items():
                needed = dict.fromkeys(requests[each] for each in own if isinstance(each, Range))
                started |= {each: Task(_quietly, each.read) for each in needed if each not in started}
                others = (Task(_quietly, each.call) for each in own if isinstance(each, Read))
                self._tasks[number] = [*map(started.__getitem__, needed), *others]

    def holds(self, number: int) -> bool:
        return number in self._tasks

    def wait_for(self, number: int) -> None:
        for task in self._tasks.pop(number):
            task.result()


class Fetcher:
    """For one lane."""

    def __init__(self, stride: int, budget: float, next_window: Callable[[], Window | None]) -> None:
        """This worker has every `stride`-th batch of the lane, and may hold `budget` bytes."""
        self._stride, self._budget, self._next_window = stride, budget, next_window
        self._groups: deque[_Group] = deque()
        self._group_bytes: float = _FIRST_BYTES

    def fetch(self, planned: Planned) -> tuple[list[Any], Replies]:
        """The batch's samples, with remote members in memory, and the replies that its other reads will find."""
        window, number = planned.window, planned.window.bookmark.first + planned.place
        # An epoch's last step is cut anew for the ranks, so its batch may not be the one that was expected.
        while self._groups and not self._groups[0].holds(number):
            self._groups.popleft()
        if not self._groups:
            if not window.part.load or not (wanted := _wanted(planned.samples, window)):
                return planned.samples, Replies()
            self._start_group(window, {number: wanted})
        (group := self._groups[0]).wait_for(number)
        if len(self._groups) == 1 and self._budget:
            self._start_group_after(window, group.last)
        with group.replies.in_force():
            return list(map(_in_memory, planned.samples)), group.replies

    def _start_group_after(self, window: Window, last: int) -> None:
        number = last + self._stride
        holder = window if window.batch(number) else self._next_window()
        if holder and holder.part.load and (batch := holder.batch(number)):
            self._start_group(holder, {number: _wanted(batch, holder)})

    def _start_group(self, window: Window, wanted: dict[int, _Wanted]) -> None:
        """Start the reads of one batch, and of as many of the window's later ones as the group has room for."""
        (number, own), room = next(iter(wanted.items())), min(self._group_bytes, self._budget / 2)
        ranges, others = set[Range](), 0
        while True:
            new = {each for each in own if isinstance(each, Range)} - ranges
            size = sum(each.size for each in own if isinstance(each, Read))
            room, others = room - size - sum(each.length for each in new), others + size
            if (room < 0 or others > _UNMERGED_BYTES) and number not in wanted:
                break
            ranges |= new
            wanted[number] = own
            if not (batch := window.batch(number := number + self._stride)):
                break
            own = _wanted(batch, window)
        self._groups.append(_Group(wanted))
        self._group_bytes = min(2 * self._group_bytes, self._budget)


def _wanted(samples: list[Any], window: Window) -> _Wanted:
    """The remote reads that loading these samples will make."""
    if not isinstance(samples[0], Sample):
        return []
    samples = own_clips(samples)
    context, wanted = Context(Account(), window.context.seed, window.context.epoch), _Wanted()
    with context.active():
        for stage, context.stage in window.part.load:
            if type(stage).remote_reads is not Stage.remote_reads:
                wanted += [read for sample in samples for read in stage.remote_reads(sample)]
    if not any(link.stage.decoding for link in window.part.load):  # others may read the source in their own way
        declared = any(link.stage.traits & (Trait.UNCOUNTED | Trait.WANTS_AUDIO) for link in window.part.load)
        reads = (read for sample in samples for read in source_reads(sample))
        wanted += [read for read in reads if declared or isinstance(read, Range)]
    return wanted


def _in_memory(sample: Any) -> Any:
    member = isinstance(sample, Sample) and whole_member(sample.source, is_segment=sample.offset is not None)
    return sample.replace(source=Fetched(member)) if member else sample


def _quietly(call: Callable[[], object]) -> None:
    """An error comes again when the batch is loaded, where it has its place and can be skipped."""
    with suppress(Exception):
        call()

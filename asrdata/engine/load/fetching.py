"""Fetching the members of remote tars that are read by ranges.

One batch's members lie far apart. But a worker knows which later batches of the window are its own, and
among all their members many are neighbours.
"""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

from asrdata.engine.plan.dealing import Planned
from asrdata.storage.blob import BytesBlob
from asrdata.storage.ranges import Range, fetch, remote_range

_WHOLE_BYTES = 4 << 20
"""Of a larger member, a segment is left for its decoder to seek to."""


class Fetcher:
    """For one lane."""

    def __init__(self, stride: int, budget: float) -> None:
        """This worker has every `stride`-th batch of a window, and may hold `budget` bytes."""
        self._stride, self._budget = stride, budget
        self._held: dict[Range, bytes] = {}
        self._uses: Counter[Range] = Counter()

    def samples(self, planned: Planned) -> list[Any]:
        """The batch's samples, with any remote audio in memory."""
        if not planned.window.part.load or not any(ranges := list(map(_wanted, planned.samples))):
            return planned.samples
        if Counter(filter(None, ranges)) - self._uses:
            self._refill(planned)
        return [
            sample.replace(source=BytesBlob(self._take(each))) if each else sample
            for sample, each in zip(planned.samples, ranges, strict=True)
        ]

    def _refill(self, planned: Planned) -> None:
        self._held, self._uses, room = {}, Counter(), self._budget
        later = planned.window.batches[planned.place + self._stride :: self._stride]
        for batch in itertools.chain([planned.samples], later):
            ranges = list(filter(None, map(_wanted, batch)))
            room -= sum(each.length for each in set(ranges) if each not in self._uses)
            if room < 0 and self._uses:
                break
            self._uses.update(ranges)
        self._held = fetch(self._uses)

    def _take(self, wanted: Range) -> bytes:
        self._uses[wanted] -= 1
        return self._held[wanted] if self._uses[wanted] else self._held.pop(wanted)


def _wanted(sample: Any) -> Range | None:
    found = remote_range(getattr(sample, "source", None))
    return found if found and (sample.offset is None or found.length <= _WHOLE_BYTES) else None

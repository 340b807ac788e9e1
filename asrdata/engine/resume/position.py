"""Where a job stands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Cursor = tuple[int, ...]
"""Where reading stands in a part: a shard's place in the order, or the counters of a mix."""


class Bookmark(NamedTuple):
    """The start of a window: all that it takes to plan that window again, and those after it."""

    first: int
    """The number, in its lane, of its first batch."""
    epoch: int
    part: int
    cursor: Cursor = ()
    digest: int | None = None
    """Of its batches, once it has been planned."""
    carried: bytes = b""
    """After a change of the pipeline: the rows that the earlier one has used, as `Used` encodes them."""


@dataclass(frozen=True)
class Position:
    """Batch `k` of the job is batch `k // lanes` of lane `k % lanes`, and all before `batches` are consumed."""

    seed: int
    window_rows: int
    lanes: int
    epoch: int
    batches: int = 0
    bookmarks: Mapping[int, Bookmark] = field(default_factory=dict, repr=False)
    """For any of the lanes, a window at or before its next batch. They only save work."""
    only_rank: tuple[int, int] | None = None
    """Set to a rank and world size if the ranks have drifted apart, so that no other may resume from here."""
    parked: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The frames of the members that have left a named mix. One that returns goes on where it stood."""

    def next_in(self, lane: int) -> int:
        """The number of that lane's next batch."""
        return -((lane - self.batches) // self.lanes)

"""What the parsers give, and the checks that they share."""

from __future__ import annotations

from typing import Any, NamedTuple

from asrdata.errors import DataError
from asrdata.formats.shared.rows import as_seconds
from asrdata.model.segments import Segment
from asrdata.storage.table import malformed


class Timed(NamedTuple):
    segments: list[Segment]
    words: list[Segment]
    """Those that are in no segment yet."""


def timed(start: Any, end: Any, text: str | None = None, speaker: str | int | None = None) -> Segment:
    """A segment with these times, which are checked."""
    segment = Segment(as_seconds("the start", start), as_seconds("the end", end), text, speaker)
    if segment.end < segment.start:
        raise malformed(f"it ends at {end} s, before its start at {start} s")
    return segment


def at_line(number: int, error: DataError) -> DataError:
    error.line = number
    return error

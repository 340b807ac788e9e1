"""Segments that are kept in an index, in chunks of time, so that a short part of a long recording loads little."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Iterable, Iterator, Sequence

from asrdata.model.segments import SAME_SECONDS, LazySegments, Segment, by_start
from asrdata.storage.index import Index, Store

Handle = tuple[int, bytes]
"""The number of the first chunk's block, and the span of each chunk. It may be put into another block."""

_CHUNK_SIZE = 100
"""About how many segments and words a chunk holds."""
_SPAN = struct.Struct("<dd")


def store_segments(store: Store, segments: Iterable[Segment]) -> Handle:
    """Store segments in order of their starts, while an index is built."""
    numbers, spans = [], []
    for chunk in _chunks(sorted(segments, key=by_start)):
        numbers.append(store(chunk))
        spans.append(_SPAN.pack(chunk[0].start, max(each.end for each in chunk)))
    return numbers[0] if numbers else 0, b"".join(spans)


def stored_segments(index: Index, handle: Handle) -> Sequence[Segment]:
    """The segments that `store_segments` gave this handle for. They are loaded when they are read."""
    return StoredSegments(index, *handle) if handle[1] else ()


class StoredSegments(LazySegments):
    __slots__ = ()

    def __init__(self, index: Index, first: int, spans: bytes) -> None:
        super().__init__(_load, index, first, spans)

    def between(self, start: float, end: float) -> Iterable[Segment]:
        return self.made_by(start - SAME_SECONDS, end + SAME_SECONDS)


def _load(index: Index, first: int, spans: bytes, start: float = -math.inf, end: float = math.inf) -> list[Segment]:
    numbers = [n for n, (low, high) in enumerate(_SPAN.iter_unpack(spans), first) if low <= end and start <= high]
    return list(itertools.chain.from_iterable(index.find(numbers, list[Segment]))) if numbers else []


def _chunks(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    chunk, size = [], 0
    for segment in segments:
        chunk.append(segment)
        size += 1 + len(segment.words)
        if size >= _CHUNK_SIZE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk

"""The timeline: an edit maps the times of a clip to those of its result, and all that is timed follows the map."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from msgspec.structs import replace

from asrdata.model.segments import SAME_SECONDS, LazySegments, Segment, between
from asrdata.model.words import with_only

_SAME_FRAME = 1e-4


class TimeMap(NamedTuple):
    """The stretch of a clip from `start` to `end` lies `at` so many seconds in the result, `scale` times as long."""

    start: float
    end: float
    seconds: float
    """The length of the result."""
    at: float = 0.0
    scale: float = 1.0

    @classmethod
    def whole(cls, seconds: float) -> TimeMap:
        return cls(0.0, seconds, seconds)

    @classmethod
    def cut(cls, start: float, seconds: float) -> TimeMap:
        return cls(start, start + seconds, seconds)

    @property
    def until(self) -> float:
        """Where the stretch ends in the result."""
        return self.at + (self.end - self.start) * self.scale

    def then(self, later: TimeMap) -> TimeMap:
        first = max(self.at, later.start)
        last = max(min(self.until, later.end), first)
        start, end = (self.start + (time - self.at) / self.scale for time in (first, last))
        at = later.at + (first - later.start) * later.scale
        return TimeMap(start, end, later.seconds, at, self.scale * later.scale)

    def segments(self, segments: Iterable[Segment]) -> tuple[Segment, ...]:
        """Those that meet the stretch, moved and clipped. One that loses words loses their part of its text."""
        start, end, _, at, scale = self
        result = []
        for each in between(segments, start, end) if end - start > SAME_SECONDS else ():
            first, last, words = each.start, each.end, each.words
            if first < start or last > end:
                if not self._meets(each):
                    continue
                first, last = min(max(first, start), end), max(min(last, end), start)
            if words and len(words := self.segments(words)) < len(each.words):
                each = with_only(each, [number for number, word in enumerate(each.words) if self._meets(word)])
            first, last = at + (first - start) * scale, at + (last - start) * scale
            result.append(Segment(first, last, each.text, each.speaker, words))
        return tuple(result)

    def _meets(self, segment: Segment) -> bool:
        """Whether they share some time. A segment of no length may also lie on an edge."""
        if segment.end > self.start + SAME_SECONDS and segment.start < self.end - SAME_SECONDS:
            return True
        return self.start - SAME_SECONDS <= segment.start and segment.end <= self.end + SAME_SECONDS


class MovedSegments(LazySegments):
    """Segments as a map gives them."""

    __slots__ = ()

    def __init__(self, time_map: TimeMap, segments: Sequence[Segment]) -> None:
        super().__init__(TimeMap.segments, time_map, segments)

    def between(self, start: float, end: float) -> Iterable[Segment]:
        time_map, segments = self.made_by.args
        first, last = (time_map.start + (time - time_map.at) / time_map.scale for time in (start, end))
        return () if first > time_map.end else self.made_by.call(time_map, between(segments, first, last))


class RowSegments(MovedSegments):
    """Those of a recording, for a row that is a part of it.

    One that lies mostly outside belongs to another row. Unless words tell which part is said here, it loses its text.
    """

    __slots__ = ()

    def __init__(self, time_map: TimeMap, segments: Sequence[Segment]) -> None:
        LazySegments.__init__(self, _of_row, time_map, segments)


def _of_row(time_map: TimeMap, segments: Iterable[Segment]) -> tuple[Segment, ...]:
    def is_own(segment: Segment) -> bool:
        inside = min(segment.end, time_map.end) - max(segment.start, time_map.start)
        return bool(segment.words) or segment.end == math.inf or 2 * inside > segment.end - segment.start - SAME_SECONDS

    near = between(segments, time_map.start, time_map.end)
    return time_map.segments(each if is_own(each) else replace(each, text=None) for each in near)


class Placed(NamedTuple):
    """The frames of an array as they were read, and where they lie in a sample."""

    frames: torch.Tensor
    seconds: float
    """The time that they cover. An array may have a frame more or less than that suggests."""
    time_map: TimeMap

    def then(self, later: TimeMap) -> Placed:
        return self._replace(time_map=self.time_map.then(later))


def frames_of(parts: Sequence[Placed], frame_rate: float, pad_value: float) -> torch.Tensor:
    """One array, in which each frame is the nearest of a part. Where parts overlap, the first that has a value wins."""
    frames, seconds, (start, end, length, at, scale) = parts[0]
    if len(parts) == 1 and scale == 1 and not at and length <= end - start + SAME_SECONDS:
        first = min(nearest_frame(start, frame_rate), len(frames) - 1)
        return frames[first : None if end >= seconds - SAME_SECONDS else first + frame_count(length, frame_rate)]
    dtype = functools.reduce(torch.promote_types, (part.frames.dtype for part in parts))
    result = frames.new_full((frame_count(length, frame_rate), *frames.shape[1:]), pad_value, dtype=dtype)
    for frames, _, time_map in parts:
        first, last = (min(nearest_frame(time, frame_rate), len(result)) for time in (time_map.at, time_map.until))
        centres = torch.arange(first, last, dtype=torch.float64) + 0.5
        places = time_map.start * frame_rate + (centres - time_map.at * frame_rate) / time_map.scale
        taken, target = frames[(places + _SAME_FRAME).long().clamp(0, len(frames) - 1)], result[first:last]
        is_free = (target == pad_value)[..., None].flatten(1).all(1)
        target[is_free] = taken[is_free].to(target.dtype)
    return result


def frame_count(seconds: float, frame_rate: float) -> int:
    return max(nearest_frame(seconds, frame_rate), 1)


def nearest_frame(seconds: float, frame_rate: float) -> int:
    return math.floor(seconds * frame_rate + 0.5 + _SAME_FRAME)


def edge_before(seconds: float, frame_rate: float | None) -> float:
    """The last edge of a frame at or before that time. With no frame rate, every time is an edge."""
    return math.floor(seconds * frame_rate + _SAME_FRAME) / frame_rate if frame_rate else seconds


def edge_after(seconds: float, frame_rate: float | None) -> float:
    return -edge_before(-seconds, frame_rate)

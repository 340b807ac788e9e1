"""Fitting a sample's segments to its audio, once `Decode` knows how long that is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from asrdata.audio.decode import WHOLE_FILE_SLACK
from asrdata.errors import DataError
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.segments import PAST_THE_END, SAME_SECONDS, Segment, between
from asrdata.model.timeline import TimeMap
from asrdata.stages.edits import combination_of, edits_of, own_edits
from asrdata.stages.edits.combinations import Combination, CombinedSegments, segments_of
from asrdata.stages.edits.following import EditedSegments
from asrdata.stages.edits.steps import time_map


def settled(
    planned: Sample, seconds: float, result_seconds: float, decoded: Combination | None = None
) -> tuple[Segment, ...]:
    """The segments of a planned sample whose audio lasted `seconds` before its edits.

    `decoded` is its combination, if it has one, with the clips decoded.
    """
    segments: Sequence[Segment] = planned.segments
    moved = TimeMap.whole(seconds)
    if planned._edits:
        earlier = edits = own_edits(planned)
        if isinstance(segments, EditedSegments) and edits[-len(segments.edits) :] == list(segments.edits):
            earlier = edits[: -len(segments.edits)]
            segments = segments.base
        if decoded and isinstance(segments, CombinedSegments):
            segments = segments_of(decoded)
        elif planned.audio is None and (earlier or decoded):
            _check_unmoved(planned, time_map(earlier, seconds), len(earlier), decoded)
        if earlier:
            seconds = time_map(earlier, seconds).seconds
        moved = time_map(edits[len(earlier) :], seconds)
    if moved.end > seconds - SAME_SECONDS:
        note_overhang(planned, segments, seconds)
    return moved.then(TimeMap.whole(result_seconds)).segments(segments)


def note_overhang(sample: Sample, segments: Iterable[Segment], seconds: float) -> None:
    """Count in the report that some of these segments will be clipped, since the audio lasts only so long."""
    limit = seconds + WHOLE_FILE_SLACK
    if any(each.end > limit for each in between(segments, limit, math.inf)):
        current().account.note(PAST_THE_END, sample)


def _check_unmoved(planned: Sample, true: TimeMap, edits: int, decoded: Combination | None) -> None:
    """Segments that a stage has set after some edits are right only if those did what was planned."""
    combination, stated = combination_of(planned), edits_of(planned).whole[1]
    expected = time_map(own_edits(planned)[:edits], stated) if stated else true
    times = [(true.start, expected.start), (true.at, expected.at)]
    if combination and decoded:
        times += zip(combination.starts, decoded.starts, strict=True)
    if (error := max(abs(a - b) for a, b in times)) > WHOLE_FILE_SLACK:
        raise DataError(
            f"its segments would be {error:.3g} s off, since a duration that they were planned with is wrong",
            reason="wrong duration",
        )

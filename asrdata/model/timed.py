"""The segments of a sample in a stored row."""

from __future__ import annotations

from typing import Any

from asrdata.model.compact import CompactValue, held_fields
from asrdata.model.sample import Sample
from asrdata.model.segments import Segment, Untimed, from_plain, packed, to_plain

STORED_FIELD = "_segments"
"""The key under which a pack, a cache or an export holds a row's segments."""
SUPERVISIONS_FIELD = "supervisions"
"""Lhotse's own form of a row's segments, which does not follow edits."""
_ROUNDING_SECONDS = 0.001


def own_segments(sample: Sample) -> tuple[Segment, ...] | None:
    """Its segments, unless they say no more than its text and its speaker do."""
    if type(sample.segments) is Untimed:
        return None
    if len(segments := tuple(sample.segments)) == 1 and not (only := segments[0]).words and only.text == sample.text:
        is_whole = abs(only.start) + abs(only.end - (sample.duration or 0)) < _ROUNDING_SECONDS
        if is_whole and only.speaker in (None, held_fields(sample).get("speaker")):
            return None
    return segments


def fields_to_store(sample: Sample) -> dict[str, Any]:
    """Its fields, with its `own_segments` among them."""
    segments = own_segments(sample)
    return sample.fields if segments is None else sample.fields | {STORED_FIELD: to_plain(segments)}


def with_stored_segments(sample: Sample) -> Sample:
    """Give a sample that has just been read the segments that `fields_to_store` put in its row, and return it."""
    if (value := held_fields(sample).pop(STORED_FIELD, None)) is not None:
        sample.segments = packed(from_plain(value.value() if type(value) is CompactValue else value))
    return sample

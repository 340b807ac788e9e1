"""Fields such as `start` and `end_time`. They select a part of a row's audio, or tell where a clip was cut from.

Both uses are common under the same names, so the length of the audio decides.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from asrdata.audio.decode import WHOLE_FILE_SLACK
from asrdata.errors import DataError
from asrdata.model.compact import held_fields
from asrdata.model.sample import Sample
from asrdata.model.times import SHORTEST_SECONDS, TimeKey, clock_seconds, time_key
from asrdata.storage.blob import Blob

_LONGEST_NUMBER = 64


class _Times(NamedTuple):
    """In seconds."""

    start: float
    length: float | None


def selected_span(fields: Mapping[str, Any], seconds: float, rate: int) -> tuple[float, float] | None:
    """The offset and duration that the fields select in audio of that length, or None if they mean all of it.

    Times that can be read in more than one way are an error.
    """
    if not (values := _values(fields)):
        return None
    start, length = _times(values, rate)
    if any(key.unit == "frames" for key in values) and (length or start) < SHORTEST_SECONDS:  # of a video, perhaps
        return None
    if length is None:
        if WHOLE_FILE_SLACK < start < seconds:
            raise _unclear(values, f"may select a part of the audio ({seconds:g} s), but no end or duration is given")
        return None
    others = [_times(values, rate, unit) for unit in ("ms", "samples")]
    if any(abs((each.length or 0) - seconds) <= WHOLE_FILE_SLACK for each in (_Times(start, length), *others)):
        return None
    if length > 0 and start < seconds and start + length <= seconds + WHOLE_FILE_SLACK:
        return start, length
    if any(SHORTEST_SECONDS <= (each.length or 0) <= seconds + WHOLE_FILE_SLACK - each.start for each in others):
        raise _unclear(values, f"may count samples or milliseconds, since the audio lasts only {seconds:g} s")
    if start == 0 or (start >= seconds and length >= seconds / 2):  # a clip that was trimmed or padded after its cut
        return None
    raise _unclear(values, f"fit neither a part of the audio ({seconds:g} s) nor the whole of it")


def length_from(offset: float, fields: Mapping[str, Any], rate: int | None) -> float | None:
    """For a row that has an offset under its layout's own key, but no length: the one that other fields give."""
    values = _values(fields, always=True)
    if all(key.role == "offset" for key in values):
        return None
    if rate is None and any(key.unit in ("samples", "frames") for key in values):
        raise _unclear(values, "cannot be followed without a sample rate")
    length = _times({TimeKey("offset", "offset", "seconds"): offset} | values, rate or 1).length  # their own start wins
    if length is None or length <= 0:
        raise _unclear(values, f"would end the segment before it starts, at {offset:g} s")
    return length


def gives_start(fields: Mapping[str, Any]) -> bool:
    return any(key.role == "offset" for key in _values(fields))


def refuse_unfollowed(sample: Sample, seconds: float, rate: int) -> None:
    """For a row of a manifest that has no offset, once the length of its audio is known: its fields must select none.

    Such a row could be followed only by opening its audio in planning.
    """
    if not (fields := held_fields(sample)) or not (sample.origin and sample.origin.manifest):
        return
    if not _segment_keys(tuple(fields))[1]:
        return
    if selected_span({**fields, "duration": fields.get("duration", sample.duration)}, seconds, rate):
        raise _unclear(_values(fields), f"would select a part of the audio ({seconds:g} s), but the row has no offset")


@functools.lru_cache(maxsize=1024)
def _segment_keys(names: tuple[str, ...]) -> tuple[list[TimeKey], bool]:
    """The keys of times, and whether any is a start or an end."""
    keys = list(filter(None, map(time_key, names)))
    return keys, any(key.role != "duration" for key in keys)


def _values(fields: Mapping[str, Any], always: bool = False) -> dict[TimeKey, float]:
    """The first valid value for each role. A length alone selects nothing, and is given only if `always`."""
    keys, has_place = _segment_keys(tuple(fields))
    found: dict[str, tuple[TimeKey, float]] = {}
    for key in keys if has_place or always else ():
        if 0 <= (value := _number(fields[key.name])) < math.inf:  # -1 and NaN stand for no value
            found.setdefault(key.role, (key, value))
    return dict(found.values()) if always or found.keys() - {"duration"} else {}


def _number(value: Any) -> float:
    if isinstance(value, Blob) and value.size <= _LONGEST_NUMBER:  # a member of a tar
        value = value.read().decode(errors="replace")
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str) and (seconds := clock_seconds(value)) is not None:
        return seconds
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _times(values: dict[TimeKey, float], rate: int, unit: str = "seconds") -> _Times:
    """`unit` is that of the keys whose names do not say. An end counts before a length."""
    in_a_second = {"seconds": 1, "ms": 1000, "samples": rate, "frames": rate}
    times = {key.role: value / in_a_second[key.unit or unit] for key, value in values.items()}
    start = times.get("offset", 0.0)
    return _Times(start, round(times["end"] - start, 9) if "end" in times else times.get("duration"))


def _unclear(values: dict[TimeKey, float], cause: str) -> DataError:
    named = " and ".join(f"{key.name}={value:.12g}" for key, value in values.items())
    return DataError(
        f"{named} {cause}. Give a segment as offset and duration in seconds, and other times under other names",
        reason="unclear segment",
    )

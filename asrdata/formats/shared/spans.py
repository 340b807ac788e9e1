"""The columns of a table that select a segment of a recording, and their unit, which the audio itself shows."""

from __future__ import annotations

import functools
import itertools
import math
import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

from asrdata.audio.decode import WHOLE_FILE_SLACK
from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.shared.header import OPENING_LINES
from asrdata.formats.shared.listing import Listed, Listing, Utterance
from asrdata.formats.shared.rows import as_float, find_key
from asrdata.formats.shared.table import BadRow
from asrdata.model.source import Note
from asrdata.model.times import SHORTEST_SECONDS, clock_seconds, stated_unit, time_key
from asrdata.stages.duration import measure
from asrdata.storage.locations import is_pipe
from asrdata.storage.table import malformed

Unit = Literal["seconds", "ms", "samples"]
Header = tuple[float | None, int | None]
"""A recording's seconds and sample rate, if it can be read."""
_Measured = Sequence[tuple[Mapping[str, Any], Header]]
"""The fields of some rows, each with the header of its audio."""

_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(?!\d{3}$)\d+")
"""With three digits after it, a comma may also part thousands."""


class _Segment(NamedTuple):
    offset: float | None
    duration: float | None

    def is_whole(self, seconds: float | None) -> bool:
        """Whether the file is this segment already. An offset then only tells where it was cut from."""
        if seconds is None or self.duration is None:
            return False
        return abs(self.duration - seconds) <= min(WHOLE_FILE_SLACK, seconds / 10)

    def is_inside(self, seconds: float | None) -> bool:
        return seconds is None or (self.offset or 0) + (self.duration or 0) <= seconds + WHOLE_FILE_SLACK


@dataclass(frozen=True)
class Times:
    """The keys that a user has named, and their unit. What is None is found."""

    offset: str | None = None
    end: str | None = None
    duration: str | None = None
    unit: Unit | None = None

    @property
    def selects(self) -> bool:
        return bool(self.offset or self.end)

    def found_in(self, fields: Mapping[str, Any]) -> Times:
        return _with_usual_keys(self, tuple(fields))

    def span(self, fields: Mapping[str, Any], rate: int | None) -> _Segment:
        offset, end = self._seconds(fields, self.offset, rate), self._seconds(fields, self.end, rate)
        if end is None:
            return _Segment(offset, self._seconds(fields, self.duration, rate) or None)
        if offset is None and self.offset:
            raise malformed(f"it has an end, but no {self.offset}")
        if (duration := round(end - (offset or 0), 9)) <= 0:
            raise malformed(f"it ends at {end:g} s, which is not after its start at {offset or 0:g} s")
        return _Segment(offset or 0, duration)

    def needs_rate(self) -> bool:
        return any(self._unit_of(key) == "samples" for key in (self.offset, self.end, self.duration) if key)

    def _unit_of(self, key: str) -> str | None:
        unit = stated_unit(key)
        return self.unit if unit in (None, "frames") else unit

    def _seconds(self, fields: Mapping[str, Any], key: str | None, rate: int | None) -> float | None:
        value = fields.get(key) if key else None
        if isinstance(value, str):
            if (seconds := clock_seconds(value := value.strip())) is not None:
                return seconds
            value = value.replace(",", ".") if _DECIMAL_COMMA.fullmatch(value) else value
        if key is None or value is None or value == "" or value != value:  # pandas writes NaN for no value
            return None
        if not 0 <= (number := as_float(value)) < math.inf:
            raise malformed(f"{key} is {value!r:.40}, not a time such as 1.5 or 00:01:02.5")
        if (unit := self._unit_of(key)) != "samples":
            return number / 1000 if unit == "ms" else number
        if rate is None:
            raise DataError(f"{key} counts samples, and its audio cannot be read for a rate", reason="unreadable audio")
        return number / rate


def with_spans(rows: Listed, source: Listing, named: Times | None = None) -> Listed:
    """Give each row the offset and duration that its fields select.

    With `named`, a duration that comes without an offset is taken too, if the first ones agree with their audio.
    """
    root, with_durations, given = source.root(), named is not None, named or Times()
    header_of: Callable[[str], Header] = functools.lru_cache(OPENING_LINES)(
        lambda name: (None, None) if is_pipe(name) else measure(root.locate(name, None))
    )

    def has_times(row: Utterance) -> bool:
        times = given.found_in(row.fields)
        keys = (times.offset, times.end, times.duration if with_durations else None)
        return any(row.fields.get(key) not in (None, "") for key in keys if key)

    for row in rows:  # until the first with times, which may come late
        if isinstance(row, Utterance) and has_times(row):
            opening = [row, *itertools.islice(rows, OPENING_LINES)]
            timed = [each for each in opening if isinstance(each, Utterance) and has_times(each)]
            yield from _followed(itertools.chain(opening, rows), timed, given, header_of, source.path)
            return
        yield row


def _followed(
    rows: Iterable[Utterance | BadRow | Note],
    opening: list[Utterance],
    named: Times,
    header_of: Callable[[str], Header],
    path: str,
) -> Listed:
    unit, compares = _choose_unit(opening, named, header_of, path)
    in_unit = replace(named, unit=unit)
    for row in rows:
        if isinstance(row, Utterance):
            times = in_unit.found_in(row.fields)
            try:
                if unit or named != Times():
                    span = times.span(row.fields, header_of(row.name)[1] if times.needs_rate() else None)
                    if not (compares and _adds_nothing(span, header_of(row.name)[0])):
                        row = row._replace(offset=span.offset, duration=span.duration)
                elif times.selects:
                    yield Note("times that do not fit the audio", f"line {row.line}, whose whole file is used")
            except DataError as error:
                row = BadRow.of(error, row.line, row.file)
        yield row


def _adds_nothing(span: _Segment, seconds: float | None) -> bool:
    return not span.offset if span.offset is None or span.duration is None else span.is_whole(seconds)


def _choose_unit(
    opening: list[Utterance], named: Times, header_of: Callable[[str], Header], path: str
) -> tuple[Unit | None, bool]:
    """Return the unit in which the times fit the audio, if any, and whether some files are cut out already."""
    if named.unit and named.selects:
        return named.unit, False
    rows = [(row.fields, header_of(row.name)) for row in opening]
    times = named.found_in(opening[0].fields)
    fitting = _fitting_units(named, rows)
    exact = [
        unit
        for unit, spans in fitting.items()
        if any(span.is_whole(seconds) for span, (_, (seconds, _)) in zip(spans, rows, strict=True))
    ]
    if not times.selects:
        return next(iter(exact), named.unit), False
    units = [unit for unit, spans in fitting.items() if _agree(times, spans, rows)] or exact or list(fitting)
    keys = listing(filter(None, (times.offset, times.end or times.duration)))
    if len(units) > 1:
        calls = " or ".join(f"ad.table({path!r}, unit={unit!r})" for unit in units)
        raise ConfigError(f"the unit of {keys} is open to doubt: choose {calls}")
    shares_files = len({row.name for row in opening}) < len(opening)
    if not units and not named.unit and (named.selects or shares_files):
        values = listing(opening[0].fields.get(key) for key in (times.offset, times.end or times.duration) if key)
        raise ConfigError(
            f"{path} line {opening[0].line}: {keys} are {values}, and fit the audio in no unit. "
            "Write times as 1.5 or 00:01:02.5, or give ad.table a unit"
        )
    return next(iter(units), named.unit), bool(exact) and not named.selects


def _fitting_units(named: Times, rows: _Measured) -> dict[Unit, list[_Segment]]:
    """The units in which most rows lie inside their audio and have a likely length, each with its spans."""
    fitting: dict[Unit, list[_Segment]] = {}
    for unit in [named.unit] if named.unit else get_args(Unit):
        spans, fits = [], 0
        for fields, (seconds, rate) in rows:
            try:
                spans.append(span := replace(named, unit=unit).found_in(fields).span(fields, rate))
                fits += span.is_whole(seconds) or span.is_inside(seconds)
            except DataError:
                spans.append(_Segment(None, None))
        lengths = [span.duration for span in spans if span.duration]
        has_fractions = any(as_float(_first_time(named, fields)) % 1 > 0 for fields, _ in rows)
        is_guess = unit != "seconds" and not named.unit
        if is_guess and (not lengths or statistics.median(lengths) < SHORTEST_SECONDS):
            continue
        if is_guess and has_fractions and (fitting or unit == "samples"):
            continue
        if 2 * fits >= len(rows) and spans not in fitting.values():  # headings may state the unit themselves
            fitting[unit] = spans
    return fitting


def _first_time(named: Times, fields: Mapping[str, Any]) -> Any:
    times = named.found_in(fields)
    return fields.get(times.end or times.duration or times.offset or "")


def _agree(times: Times, spans: list[_Segment], rows: _Measured) -> bool:
    """Whether a duration in seconds stands beside the start and the end, and confirms them, as in SpeechBrain."""
    if not (times.end and times.duration):
        return False
    stated = (as_float(fields.get(times.duration)) for fields, _ in rows)
    return all(span.is_whole(seconds) for span, seconds in zip(spans, stated, strict=True))


@functools.lru_cache(maxsize=256)
def _with_usual_keys(named: Times, keys: tuple[str, ...]) -> Times:
    """Frames may be those of features or of a video, so such keys count only if the user names them."""
    usual = {key.role: key.name for key in map(time_key, reversed(keys)) if key and key.unit != "frames"}
    if (named.offset or "offset" in usual) and "end" not in usual and (length := find_key(keys, ("length", "len"))):
        usual.setdefault("duration", length)  # alone, it may count letters or bytes
    end = named.end or (None if named.duration else usual.get("end"))
    return Times(named.offset or usual.get("offset"), end, named.duration or usual.get("duration"), named.unit)

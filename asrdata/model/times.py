"""The names under which a row gives a start, an end or a length, and the ways in which it writes them."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

SHORTEST_SECONDS = 0.1
"""Times that would select less than this in some unit are not in that unit."""

_UNIT = (
    r"(?:_(?P<seconds>s|secs?|seconds?)|_?(?P<ms>ms|msecs?|millis|milliseconds?)"
    r"|_?(?P<samples>samples?)|_?(?P<frames>frames?))?$"
)
_KEY = re.compile(
    r"(?:(?:audio|seg|segment|utt|utterance)_?)?(?:time_?)?"
    r"(?:(?P<offset>offset|start|begin|onset|tmin)|(?P<end>end|stop|tmax)|(?P<duration>duration|dur))"
    r"(?:_?(?:time|ts|timestamp))?" + _UNIT
)
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d(?:[.,]\d+)?)")


class TimeKey(NamedTuple):
    name: str
    role: str
    """One of offset, end and duration."""
    unit: str | None
    """One of seconds, ms, samples and frames, if the name says so."""


def time_key(name: str) -> TimeKey | None:
    """What a usual name for a time means, such as `start`, `endMs` or `Duration (s)`."""
    if not (match := _KEY.match(_plain(name))):
        return None
    return TimeKey(name, next(role for role, text in match.groupdict().items() if text), stated_unit(name))


@functools.lru_cache(maxsize=256)
def stated_unit(name: str) -> str | None:
    match = re.search(_UNIT, _plain(name))
    return match and match.lastgroup


def clock_seconds(text: str) -> float | None:
    """The seconds of a time such as `1:02.5` or `00:01:02,500`."""
    if not (clock := _CLOCK.fullmatch(text.strip())):
        return None
    return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))


def _plain(name: str) -> str:
    """`Start (sec)` and `startSec` as `start_sec`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", str(name)).lower().strip("_")

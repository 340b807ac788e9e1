"""The transforms that Lhotse stores in a recording, reduced to one."""

from __future__ import annotations

from typing import Any

from asrdata.audio.decode import to_frames
from asrdata.audio.transform import Transform
from asrdata.formats.lhotse.schema import Recording
from asrdata.formats.shared.rows import as_float
from asrdata.storage.table import malformed, unsupported

_SUPPORTED = ("Speed", "Volume", "Resample")
_SPEEDS, _GAINS, _RATES, _SECONDS = (0.1, 10), (-1e10, 1e10), (1_000, 768_000), (0, 1e9)


def transform_in(recording: Recording, start: float, duration: float) -> Transform | None:
    """All that a recording's transforms do. Its rate, and the cut's `start` and `duration`, are those after them."""
    if not (transforms := recording.transforms):
        return None
    if others := [str(each.get("name")) for each in transforms if each.get("name") not in _SUPPORTED]:
        raise unsupported(
            f"a recording with transforms ({', '.join(others)})",
            f"only {', '.join(_SUPPORTED)} are. Save the cuts without the others, or as Shar",
        )
    speed = gain = 1.0
    sample_rate = checked_rate(recording.sampling_rate)
    rate = lowest_rate = float(sample_rate)
    for each in reversed(transforms):
        lowest_rate = min(lowest_rate, rate * speed)
        if each["name"] == "Speed":
            speed = _within("the speed in all", speed * _argument(each, "factor", _SPEEDS), _SPEEDS)
        elif each["name"] == "Volume":
            gain = _within("the volume in all", gain * _argument(each, "factor", _GAINS), _GAINS)
        else:
            rate = _argument(each, "source_sampling_rate", _RATES)
    _within("the end of the cut", start + duration, _SECONDS)
    end = to_frames(start, sample_rate) + to_frames(duration, sample_rate)
    return Transform(speed, gain, sample_rate, lowest_rate, end)


def checked_rate(rate: int) -> int:
    return int(_within("sampling_rate", rate, _RATES))


def _argument(transform: dict[str, Any], name: str, limits: tuple[float, float]) -> float:
    arguments = transform.get("kwargs")
    value = arguments.get(name) if isinstance(arguments, dict) else None
    return _within(f"the {name} of {transform['name']}", value, limits)


def _within(name: str, value: Any, limits: tuple[float, float]) -> float:
    if not limits[0] <= (number := as_float(value)) <= limits[1]:
        raise malformed(f"{name} is {value!r:.40}, not a number from {limits[0]:g} to {limits[1]:g}")
    return number

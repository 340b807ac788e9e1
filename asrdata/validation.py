"""Checks on arguments, so that a wrong one fails where it is written and not inside a worker."""

from __future__ import annotations

import functools
import inspect
import math
import os
import re
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Annotated, Any, Literal, cast, get_args, get_origin

from msgspec import Meta

from asrdata.errors import ConfigError, unknown

_PATH_BYTES, _NAME_BYTES = 4095, 255
_IN_NO_NAME = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for a path's undecodable bytes

Flag = Annotated[bool, Meta()]
Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
Number = Annotated[float, Meta()]
NonNegative = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Checked:
    """The base of a dataclass that checks its fields by their annotations: a `Literal`, or a type with a `Meta`.

    msgspec's own `convert` would refuse NumPy's numbers, let NaN pass, and name neither the argument nor a near miss.
    """

    def __post_init__(self) -> None:
        for name, kind, is_optional in _annotations(cast(Any, type(self))):
            if (value := getattr(self, name)) is not None or not is_optional:
                _check(name, value, kind)


@functools.cache
def _annotations(cls: type) -> list[tuple[str, Any, bool]]:
    """List the name and annotation of each checked field, and whether it may be None."""
    found = []
    for base in (each for each in reversed(cls.__mro__) if each.__module__.startswith("asrdata.")):
        for name, hint in inspect.get_annotations(base, eval_str=True).items():
            kinds = get_args(hint) if type(None) in get_args(hint) else (hint,)
            if get_origin(kinds[0]) in (Annotated, Literal):
                found.append((name, kinds[0], len(kinds) > 1))
    return found


def _check(name: str, value: object, annotation: Any) -> None:
    if get_origin(annotation) is Literal:
        check_choice(name, value, get_args(annotation))
        return
    kind, meta = get_args(annotation)
    if kind is bool:
        check_flag(name, value)
    elif kind is str:
        check_text(name, value)
    else:
        check: Any = check_integer if kind is int else check_number
        check(name, value, above=meta.gt, least=meta.ge, most=meta.le)


def check_number(
    name: str, value: object, *, above: float | None = None, least: float | None = None, most: float | None = None
) -> None:
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ConfigError(f"{name} is too large a number")
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise ConfigError(f"{name} must be a number, not {value!r}")
    if above is not None and float(value) <= above:
        raise ConfigError(f"{name} must be above {above}, not {value}")
    if least is not None and float(value) < least:
        raise ConfigError(f"{name} must be at least {least}, not {value}")
    if most is not None and float(value) > most:
        raise ConfigError(f"{name} must be at most {most}, not {value}")


def check_integer(name: str, value: object, **limits: float | None) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ConfigError(f"{name} must be a whole number, not {value!r}")
    check_number(name, value, **limits)


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ConfigError(f"{name} must be true or false, not {value!r}")


def check_text(name: str, value: object) -> None:
    if not isinstance(value, str) or not value:
        raise ConfigError(f"{name} must be a non-empty string, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, value, choices)


def check_characters(text: str) -> None:
    if _IN_NO_NAME.search(text):
        raise ConfigError(f"{text!r:.200} holds a character that no name or path can")


def check_path(name: str, value: object) -> None:
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f"{name} must be one path, not {value!r:.80}")
    if len(path := os.fsencode(value)) > _PATH_BYTES or max(map(len, path.split(b"/"))) > _NAME_BYTES:
        raise ConfigError(f"{name} is too long for a path: {value!r:.80}")

"""Checks on arguments, so that a wrong one fails where it is written and not inside a worker."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Collection
from numbers import Integral, Real

from asrdata.errors import ConfigError, unknown

_PATH_BYTES, _NAME_BYTES = 4095, 255
_IN_NO_NAME = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for a path's undecodable bytes


def check_number(
    name: str, value: object, *, above: float | None = None, least: float = -math.inf, most: float = math.inf
) -> None:
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ConfigError(f"{name} is too large a number")
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise ConfigError(f"{name} must be a number, not {value!r}")
    if above is not None and float(value) <= above:
        raise ConfigError(f"{name} must be above {above}, not {value}")
    if float(value) < least:
        raise ConfigError(f"{name} must be at least {least}, not {value}")
    if float(value) > most:
        raise ConfigError(f"{name} must be at most {most}, not {value}")


def check_integer(name: str, value: object, *, least: float = -math.inf, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ConfigError(f"{name} must be a whole number, not {value!r}")
    check_number(name, value, least=least, most=most)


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

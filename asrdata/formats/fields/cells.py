"""What the cells of delimited text stand for. A column is read as one: numbers, true and false, or else text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

_ABSENT = frozenset(("", "na", "n/a", "#n/a", "null", "none", "-"))
_WHOLE = r"[-+]?(?:0|[1-9][0-9]{0,17})"  # with a leading zero or more digits, it is a name
_EXPONENT = r"(?:e[-+]?[0-9]+)?"
_KINDS = re.compile(
    rf"(?P<whole>{_WHOLE})"
    rf"|(?P<point>(?:{_WHOLE}\.[0-9]*|[-+]?\.[0-9]+){_EXPONENT}|{_WHOLE}e[-+]?[0-9]+|[-+]?(?:nan|inf|infinity))"
    r"|(?P<thousands>[-+]?[1-9][0-9]{0,2},[0-9]{3})"
    rf"|(?P<comma>{_WHOLE},[0-9]+{_EXPONENT})"
    r"|(?P<flag>true|false)"
)
_NUMBERS = "whole", "point", "thousands", "comma"


class Column:
    """It is shown all its cells, and then says how to read them."""

    def __init__(self) -> None:
        self._kinds = Counter[str]()
        self._places: dict[str, str] = {}

    def see(self, cell: str, location: str, line: int) -> None:
        if (word := cell.strip().lower()) in _ABSENT:
            return
        kind = (found.lastgroup if (found := _KINDS.fullmatch(word)) else None) or "text"
        if kind not in self._places:
            self._places[kind] = f"{location} line {line} has {cell!r:.80}"
        self._kinds[kind] += 1

    def reader(self) -> Callable[[str], Any]:
        """A function from a cell to its value. An empty cell gives None."""
        convert = self._convert()
        if convert is None:
            return as_written
        return lambda cell: None if (word := cell.strip().lower()) in _ABSENT else convert(word)

    def obstacle(self) -> str | None:
        """The cell that keeps a column of mostly numbers from being read as numbers."""
        if self._convert() or 2 * sum(self._kinds[kind] for kind in _NUMBERS) <= self._kinds.total():
            return None
        return next(self._places[kind] for kind in ("text", "flag", "comma", "thousands") if kind in self._places)

    def _convert(self) -> Callable[[str], Any] | None:
        kinds = set(self._kinds)
        if kinds == {"flag"}:
            return lambda word: word == "true"
        if kinds == {"whole"}:
            return int
        if "point" in kinds and kinds <= {"whole", "point"}:
            return float
        if "comma" in kinds and kinds <= {"whole", "thousands", "comma"}:  # 1,234 alone could be either
            return lambda word: float(word.replace(",", "."))
        return None


def as_written(cell: str) -> str | None:
    return cell or None

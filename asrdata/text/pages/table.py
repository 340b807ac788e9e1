"""A table of bounded size, for a page or a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from asrdata.text.printable import one_line

_FIRST_ROWS, _LAST_ROWS = 100, 40


class Row(NamedTuple):
    cells: Sequence[str | int | float]
    depth: int = 0
    """How far its first cell is indented, in a tree."""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Row]

    @property
    def shown(self) -> Sequence[Row]:
        """The rows, without those in the middle if there are too many."""
        if (hidden := len(self.rows) - _FIRST_ROWS - _LAST_ROWS) <= 1:
            return self.rows
        gap = Row([f"... {hidden:,} more rows", *[""] * (len(self.header) - 1)])
        return [*self.rows[:_FIRST_ROWS], gap, *self.rows[-_LAST_ROWS:]]

    def as_text(self) -> str:
        rows = Row(self.header), *self.shown
        lines = [["  " * depth + one_line(first), *map(one_line, rest)] for (first, *rest), depth in rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines)

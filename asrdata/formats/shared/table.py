"""The rows of a transcript table, by its columns."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.shared.header import (
    NAME_HEADINGS,
    OPENING_LINES,
    SEVERAL_WORDS,
    TEXT_HEADINGS,
    find_header,
    heading,
    records_of,
)
from asrdata.formats.shared.rows import as_float
from asrdata.storage.table import check_encoding, malformed, read_text
from asrdata.validation import Checked, Flag, check_integer, check_text

Column = str | int | None

_OTHER_HEADING = re.compile("duration|speaker|size|length|seconds")
_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?")


class TableRow(NamedTuple):
    line: int
    name: str
    text: str
    duration: float | None
    fields: dict[str, str]


class BadRow(NamedTuple):
    line: int | None
    cause: str
    reason: str = "malformed row"
    file: int = 0

    @classmethod
    def of(cls, error: DataError, line: int | None, file: int = 0) -> BadRow:
        return cls(line, str(error), error.reason or "malformed row", file)


@dataclass(frozen=True, kw_only=True)
class TableFormat(Checked):
    """What is left at None is found from the content. A column is a heading, or a number from 0."""

    name_column: Column = None
    text_column: Column = None
    duration_column: Column = None
    header: Flag | None = None
    separator: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "name_column", "text_column", "duration_column":
            check_column(name, getattr(self, name), self.header)
        check_separator(self.separator)
        check_encoding(self.encoding)


def check_column(name: str, column: object, header: bool | None) -> None:
    if isinstance(column, str):
        check_text(name, column)
        if header is False:
            raise ConfigError(f"{name} is a heading, but header is false: give the column's number")
    elif column is not None:
        check_integer(name, column, least=0)


def check_separator(separator: object) -> None:
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1):
        raise ConfigError(f"separator must be one character, not {separator!r}")


def read_table(location: str, format: TableFormat) -> Generator[TableRow | BadRow, None, None]:
    with closing(read_text(location, format.encoding)) as lines:
        separator, records = records_of(lines, format.separator)
        named = format.name_column, format.text_column, format.duration_column
        wanted = {heading(column) for column in named if isinstance(column, str)}
        headings, first = find_header(location, list(itertools.islice(records, OPENING_LINES)), wanted, format.header)
        columns = _Columns(
            location, headings, [cells for _, cells in first if isinstance(cells, list)], separator, format
        )
        records = (record for record in itertools.chain(first, records) if record[1] != headings)  # files were joined
        for number, cells in records:
            try:
                yield columns.row(number, cells)
            except DataError as error:
                yield BadRow(number, str(error))


def read_named(location: str, key: re.Pattern[str], encoding: str) -> Iterator[tuple[int, dict[str, str] | DataError]]:
    """The lines and rows of a table whose header has a heading that matches `key`. No column need hold text."""
    with closing(read_text(location, encoding)) as lines:
        separator, records = records_of(lines, None)
        opening = (cells for _, cells in itertools.islice(records, OPENING_LINES) if isinstance(cells, list))
        if (header := next((cells for cells in opening if any(map(key.search, map(heading, cells)))), None)) is None:
            raise DataError(f"{location} has no header with {key.pattern.rstrip('$')!r}")
        names = list(map(heading, trimmed(header, 0)))
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise DataError(f"{location} has several columns called {listing(repeated)}")
        for number, cells in records:
            if isinstance(cells, DataError):
                yield number, cells
            elif len(trimmed(cells, 0)) > len(names):
                yield number, too_many(len(cells), len(names), separator)
            elif cells != header:
                yield number, dict(zip(names, cells, strict=False))


def trimmed(cells: list[str], least: int) -> list[str]:
    """The cells without the empty ones that a spreadsheet adds on the right, but at least `least` of them."""
    return cells[: max(least, next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0))]


def too_many(cells: int, expected: int, separator: str) -> DataError:
    fix = "" if separator == "\t" else f". Text that holds {separator!r} needs quotes"
    return malformed(f"it has {cells} cells where {expected} are expected{fix}")


class _Columns:
    def __init__(
        self, location: str, header: list[str], first: list[list[str]], separator: str, format: TableFormat
    ) -> None:
        """`first` holds the opening rows, which show the table's shape."""
        headings = trimmed(header, 0)
        self._separator, self._known = separator, [heading(each) for each in headings]
        self._name = self._find(format.name_column, NAME_HEADINGS, 0)
        self._text = self._find(format.text_column, TEXT_HEADINGS, int(self._name == 0))
        self._duration = None if format.duration_column is None else self._find(format.duration_column, (), 0)
        self._needed = max(self._name, self._text, self._duration or 0) + 1
        shortest = min((len(trimmed(cells, 0)) for cells in first), default=0)
        if format.text_column is None:
            if headings:
                self._check_heading(location, headings)
            elif not self._has_columns_after_text(location, first, format):
                shortest = 0
        self._width = len(headings) or max(self._needed, shortest)
        # A spreadsheet ends every row with its empty columns; in a single row of a TSV, such tabs are text.
        shape = [header] if header else first if len(first) > 1 else []
        self._padding = min((len(cells) - len(trimmed(cells, self._width)) for cells in shape), default=0)
        own = self._name, self._text, self._duration
        self._fields = [(number, self._known[number]) for number in range(len(headings)) if number not in own]

    def row(self, line: int, cells: list[str] | DataError) -> TableRow:
        if isinstance(cells, DataError):
            raise cells
        if self._padding and not any(cells[-self._padding :]):
            cells = cells[: max(len(cells) - self._padding, self._width)]
        if len(cells) > self._width:
            if self._separator == "\t" and self._text == self._width - 1:
                cells = [*cells[: self._text], "\t".join(cells[self._text :])]
            elif len(cells := trimmed(cells, self._width)) > self._width:
                raise too_many(len(cells), self._width, self._separator)
        if len(cells) < self._needed or not cells[self._name].strip():
            raise malformed(
                f"it lacks a name, or has fewer than {self._needed} cells: {self._separator.join(cells)[:80]!r}"
            )
        duration = None if self._duration is None else _seconds(cells[self._duration])
        fields = {name: cells[number] for number, name in self._fields if number < len(cells)}
        return TableRow(line, cells[self._name].strip(), cells[self._text], duration, fields)

    def _check_heading(self, location: str, headings: list[str]) -> None:
        """Refuse the guessed text column if its heading makes the guess doubtful."""
        title = self._known[self._text] if self._text < len(headings) else ""
        if title not in TEXT_HEADINGS and (len(headings) > 2 or _OTHER_HEADING.search(title)):
            raise DataError(f"{location}: set text_column, as none of {listing(headings)} is known to hold text")

    def _has_columns_after_text(self, location: str, first: list[list[str]], format: TableFormat) -> bool:
        """For a table with no header and a guessed text column. If it is wide, that must be the one with sentences.

        Only in what the caller knows for a TSV without a header may every text hold tabs.
        """
        if len(first) < 2 or any(len(trimmed(row, 0)) <= 2 for row in first):
            return False
        if format.header is False and format.separator == "\t" and not all(_NUMBER.fullmatch(row[1]) for row in first):
            return False
        with_sentences = {number for row in first for number, cell in enumerate(row) if SEVERAL_WORDS.search(cell)}
        if self._separator != "\t" or with_sentences - {self._name} != {self._text}:
            raise DataError(f"{location} has no header and more than two columns: set text_column to a number")
        return True

    def _find(self, column: Column, usual: tuple[str, ...], otherwise: int) -> int:
        if isinstance(column, str):
            return self._known.index(heading(column)) if self._known else otherwise
        if column is not None:
            return column
        return next((self._known.index(name) for name in usual if name in self._known), otherwise)


def _seconds(cell: str) -> float | None:
    if not cell.strip():
        return None
    if not 0 < (seconds := as_float(cell)) < math.inf:
        raise malformed(f"the duration {cell!r:.40} is not a positive number with a decimal point")
    return seconds

"""The rows of a `FieldWriter`'s folder, and of any table that has an `id`."""

from __future__ import annotations

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import msgspec

from asrdata.errors import ConfigError, DataError, encodable, listing, without_queries
from asrdata.formats.fields.cells import Column, as_written
from asrdata.formats.fields.writer import FILE_NAME, VERSION
from asrdata.formats.shared.header import OPENING_LINES, heading
from asrdata.formats.shared.rows import as_text, parse_row
from asrdata.formats.table.options import TableOptions
from asrdata.formats.table.records import Records, is_delimited, read_records
from asrdata.storage.files import is_absent
from asrdata.storage.ids import Entry, Oddities
from asrdata.storage.lines import read_rows
from asrdata.storage.locations import is_http, is_local, nominal_path, protocol
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.storage.remote import matching
from asrdata.storage.table import SEPARATORS, read_text

_TEXTS = "id", "text", "language", "speaker"
"""These are found in any letter case, and are never numbers."""
_encode = msgspec.msgpack.Encoder().encode


def list_files(paths: Paths) -> tuple[str, ...]:
    """The files that a path, a `FieldWriter`'s folder, a pattern or a list of them stands for, earliest first."""
    files = (file for path in expand_distinct(paths) for file in _below(path))
    return tuple(os.path.abspath(file) if is_local(file) else file for file in files)


def _below(path: str) -> list[str]:
    if is_absent(path):
        raise ConfigError(f"no such file or folder: {path!r}")
    if is_local(path) and os.path.isdir(path):
        files = [os.path.join(path, name) for name in os.listdir(path)]
    elif protocol(path) and not is_http(path) and "." not in path.rpartition("/")[2]:
        files = matching(f"{path.rstrip('/')}/*")
    else:
        return [path]
    own = sorted((int(found[2]), file) for file in files if (found := FILE_NAME.fullmatch(os.path.basename(file))))
    if not own:
        advice = f"name other files with a pattern, such as {os.path.join(path, '*.csv')!r}"
        raise ConfigError(without_queries(f"no FieldWriter has written to the folder {path!r}; {advice}"))
    return [file for _, file in own]


def read_entries(files: Sequence[str], encoding: str, oddities: Oddities) -> Iterator[Entry]:
    """Each row's id and its other values. Delimited text is read twice, first for the types of its columns."""
    delimited = dict.fromkeys(file for file in files if not _written_version(file) and is_delimited(file))
    readers = _cell_readers(list(delimited), encoding, oddities)
    for file in files:
        for line, row in read_table(file, encoding, oddities):
            name = row.pop("id")
            if file in delimited:
                row = {key: readers.get(key, as_written)(cell) for key, cell in row.items()}
            try:
                yield name, _encode(row)
            except (TypeError, OverflowError, UnicodeError, RecursionError) as error:
                raise DataError(f"{file} line {line}: a value cannot be stored: {error}") from None


def _cell_readers(files: list[str], encoding: str, oddities: Oddities) -> dict[str, Any]:
    columns = defaultdict[str, Column](Column)
    for file in files:
        for line, row in read_table(file, encoding, oddities):
            for key, cell in row.items():
                if key not in _TEXTS:
                    columns[key].see(cell, file, line)
    for key, column in columns.items():
        if obstacle := column.obstacle():
            oddities.add("column of numbers read as text", encodable(f"{key!r}, since {obstacle}"))
    return {key: column.reader() for key, column in columns.items()}


def read_table(file: str, encoding: str, oddities: Oddities) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line. It has an `id`."""
    if _written_version(file):
        records, are_cells = _written_records(file, oddities), False
    else:
        are_cells = is_delimited(file)
        separator = (separator_of(file, encoding) or ",") if are_cells else None
        records = read_records(file, TableOptions(id="id", separator=separator, encoding=encoding))
    with closing(records):
        for line, row in records:
            try:
                if isinstance(row, DataError):
                    raise row
                yield line, _checked(row, are_cells)
            except DataError as error:
                raise DataError(f"{file} line {line}: {error}", reason=error.reason) from None


def separator_of(file: str, encoding: str) -> str | None:
    """That of the first line that has the heading `id`, or None if no line near the start has it."""
    with closing(read_text(file, encoding)) as lines:
        for _, line in itertools.islice(lines, OPENING_LINES):
            if found := [each for each in SEPARATORS if "id" in map(heading, line.split(each))]:
                return max(found, key=line.count)
    return None


def _checked(row: dict[str, Any], are_cells: bool) -> dict[str, Any]:
    for key, name in _spellings(tuple(row)):
        if key != name or type(row[key]) is not str:
            row[name] = as_text(key, row.pop(key))
    if are_cells and "id" in row:
        row["id"] = row["id"].strip()
    if not row.get("id"):
        cause = "its id is empty" if "id" in row else f"it has no id, only {listing(row)}"
        raise DataError(cause, reason="malformed row")
    return row


@functools.lru_cache(maxsize=256)
def _spellings(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """The keys that stand for one of `_TEXTS`, each with that name."""
    return [(key, name) for key in keys if (name := heading(key)) in _TEXTS and (key == name or name not in keys)]


def _written_version(file: str) -> int | None:
    """The version of a file that a `FieldWriter` wrote."""
    found = FILE_NAME.fullmatch(os.path.basename(nominal_path(file)))
    if found and int(found[1]) > VERSION:
        raise DataError(f"{file} was written by a later release of asrdata: upgrade it")
    return int(found[1]) if found else None


def _written_records(file: str, oddities: Oddities) -> Records:
    """Only the last line can have been cut off by a kill, and no part of a JSON object is one itself."""
    broken = None
    for line, _, content in read_rows(file):
        if broken:
            yield broken
        try:
            row = parse_row(content)
        except DataError as error:
            broken = line, error
        else:
            yield line, row
    if broken:
        oddities.add("unfinished last line", encodable(f"{file} line {broken[0]}"))

"""The rows of a table in any format, each as a dict. Without a header, the keys are the columns' numbers."""

from __future__ import annotations

import codecs
import itertools
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from asrdata.errors import DataError, listing
from asrdata.formats.shared.header import OPENING_LINES, find_header, heading, records_of, usual_width
from asrdata.formats.shared.rows import find_key, parse_row
from asrdata.formats.shared.table import too_many, trimmed
from asrdata.formats.table.columns import IDS
from asrdata.formats.table.options import TableOptions
from asrdata.storage import table as delimited
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.json_stream import json_records
from asrdata.storage.lines import LineTooLong, read_rows, text_chunks
from asrdata.storage.locations import nominal_path
from asrdata.storage.parquet import open_parquet
from asrdata.storage.table import Line, malformed, read_text

Record = tuple[int, dict[str, Any] | DataError]
"""A row's line, and its values or what is wrong with it. In a JSON document or in Parquet, the line counts rows."""
Records = Generator[Record, None, None]

_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\]\s*$')
_LIST_FORMS = (
    re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)'),  # Festival: ( id "text" )
    re.compile(r"(\S+)\s+::\s*(.*)"),  # KsponSpeech: path :: text
    re.compile(r"[^\s,;|]+ +(\S+\.(?:wav|flac|ogg|mp3)) +[0-9.]+ *([^\t]*)"),  # wav2letter: id path length text
    re.compile(r"([\w-]{2,}):(?!//)\s*([^\t|]*)"),  # JSUT: id:text
)
"""Lists without a separator. Each gives the audio and the text."""


def read_records(location: str, options: TableOptions) -> Records:
    if nominal_path(location).lower().endswith(".parquet"):
        return _from_parquet(location)
    if is_delimited(location):
        return _from_text(location, options)
    return _from_json_lines(location) if _is_json_lines(location) else _from_json(location)


def is_delimited(location: str) -> bool:
    """Whether it is neither Parquet nor JSON, so that all its values are text."""
    if nominal_path(location).lower().endswith(".parquet"):
        return False
    with closing(text_chunks(location)) as chunks:
        return not _JSON.match(next(chunks, b"").removeprefix(codecs.BOM_UTF8))


def _from_parquet(location: str) -> Records:
    with open_parquet(location) as file:
        yield from enumerate((row for batch in file.iter_batches(1000) for row in batch.to_pylist()), 1)


def _is_json_lines(location: str) -> bool:
    try:
        first = [line.strip() for _, _, line in itertools.islice(read_rows(location), 2)]
    except LineTooLong:
        return False
    if first[0].startswith(b"["):
        return False
    return ".jsonl" in location.lower() or (len(first) == 2 and first[0].endswith(b"}") and first[1].startswith(b"{"))


def _from_json_lines(location: str) -> Records:
    for number, _, line in read_rows(location):
        try:
            yield number, parse_row(line)
        except DataError as error:
            yield number, error


def _from_json(location: str) -> Records:
    with closing(json_records(location)) as records:
        for number, record in enumerate(records, 1):
            yield number, record if isinstance(record, dict) else malformed(f"{record!r:.80} is no JSON object")


def _from_text(location: str, options: TableOptions) -> Records:
    with closing(read_text(location, options.encoding)) as text:
        first = list(itertools.islice(text, OPENING_LINES))
        lines = itertools.chain(first, text)
        if not options.separator and (form := _list_form(first)):
            separator, rows = " ", _in_form(lines, form)
        elif options.separator == " " or (not options.separator and _starts_with_a_word(first)):
            separator, rows = " ", _at_first_space(lines)
        else:
            separator, rows = records_of(lines, options.separator, plain="\t|")
        header, opening = _header(location, list(itertools.islice(rows, OPENING_LINES)), options)
        width = len(header) or usual_width([cells for _, cells in opening if isinstance(cells, list)])
        names = [heading(cell) or str(number) for number, cell in enumerate(header or [""] * width)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(f"{location} has several columns called {listing(repeated)}")
        for number, cells in itertools.chain(opening, rows):
            if isinstance(cells, DataError):
                yield number, cells
            elif len(trimmed(cells, 0)) > width:
                yield number, too_many(len(cells), width, separator)
            elif trimmed(cells, 0) != header:  # which comes again where files were joined
                yield number, dict(zip(names, cells, strict=False))


def _list_form(opening: list[Line]) -> re.Pattern[str] | None:
    """The form that gives most lines a name of their own, and a text that names no audio."""
    lines = [line.strip() for _, line in opening if line.strip()]
    for form in _LIST_FORMS:
        found = filter(None, map(form.fullmatch, lines))
        names = {match[1] for match in found if not any(map(AUDIO_NAME.search, re.split(r"[\s,;]", match[2])))}
        if 2 * len(names) > len(lines):
            return form
    return None


def _in_form(lines: Iterator[Line], form: re.Pattern[str]) -> Iterator[delimited.Record]:
    for number, line in lines:
        if match := form.fullmatch(line := line.strip()):
            yield number, [match[1], match[2]]
        elif line:
            yield number, malformed(f"it lacks the form of the other lines: {line!r:.80}")


def _starts_with_a_word(opening: list[Line]) -> bool:
    """Whether the lines are `id text`, in which any commas belong to the text."""
    lines = [line for _, line in opening if line.strip()]
    spaced = sum(bool(re.match(r'[^\s,;|"]+ [^\t|]*$', line.lstrip())) for line in lines)
    names_audio = (AUDIO_NAME.search(cell.strip('"')) for line in lines for cell in re.split("[,;]", line.strip()))
    return 2 * spaced > len(lines) and not any(names_audio)


def _at_first_space(lines: Iterator[Line]) -> Iterator[delimited.Record]:
    return ((number, [*line.strip().split(None, 1), ""][:2]) for number, line in lines if line.strip())


def _is_title(row: delimited.Record) -> bool:
    """Whether it has a single filled cell, and that is no name of a clip."""
    cells = trimmed(row[1], 0) if isinstance(row[1], list) else []
    return len(cells) == 1 and bool(re.search(r"\S\s+\S|^sep=", cells[0]))


def _header(
    location: str, opening: list[delimited.Record], options: TableOptions
) -> tuple[list[str], list[delimited.Record]]:
    """The header, if there is one, and the rows after it. Headings that are not usual show by their place."""
    wanted = {heading(column) for _, column in options.columns() if isinstance(column, str)}
    header, rows = find_header(location, opening, wanted, options.header)
    cells = [trimmed(row, 0) if isinstance(row, list) else [] for _, row in opening]
    first_audio = next((n for n, row in enumerate(cells) if any(map(AUDIO_NAME.search, row))), 0)
    if header or options.header is not None:
        return trimmed(header, 0), rows
    if first_audio:
        is_header = len(cells[first_audio - 1]) >= max(len(cells[first_audio]), 2)
        return cells[first_audio - 1] if is_header else [], opening[first_audio:]
    rows = list(itertools.dropwhile(_is_title, rows))
    first = cells[len(opening) - len(rows)] if rows else []
    return (first, rows[1:]) if first and find_key(tuple(first), IDS) and len(first) > 1 else ([], rows)

"""Delimited text, with every cell as it was written: nothing is read as a number or as missing.

A table either has CSV's quoting, or its quotes are text, as in Common Voice, where many are never closed.
"""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing

from asrdata.errors import ConfigError, DataError
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.lines import MAX_LINE_BYTES, line_too_long, text_chunks
from asrdata.storage.stream import as_file

SEPARATORS = "\t,;|"
MAX_RECORD_LINES = 100
"""Over how many lines a quoted cell may run."""
SPACES = re.compile(r"\s+")
_BLANKS = re.compile(r"[ \t]+")

Line = tuple[int, str]
Record = tuple[int, list[str] | DataError]
"""A row's first line, and its cells or what is wrong with it."""


def check_encoding(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
    except (LookupError, TypeError):
        raise ConfigError(f"unknown encoding {encoding!r}") from None


def read_text(location: str, encoding: str) -> Generator[Line, None, None]:
    """Numbered lines, with their ends. They end at LF, or at CR in a file that has far more of those."""
    with closing(text_chunks(location)) as chunks:
        head = next(chunks, b"")
        newline = "\r" if head.count(b"\r") > 2 * head.count(b"\n") else "\n"
        text = io.TextIOWrapper(as_file(chunks, head), encoding, errors="surrogateescape", newline=newline)
        number = 0
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 1), ""), 1):
                if len(line) > MAX_LINE_BYTES:
                    raise line_too_long(location, number)
                if "\0" in line or not (line.isascii() or line.encode()):  # which fails on an undecoded byte
                    raise UnicodeError
                yield number, line.removeprefix("\ufeff")
        except UnicodeError:
            raise DataError(
                f"{location} line {max(number, 1)}: this is not {encoding} text, or holds NUL. "
                'Name its encoding, as with encoding="cp1252" or encoding="utf-16"'
            ) from None


def read_keyed(
    location: str, encoding: str, is_key: Callable[[str], bool] | None = None
) -> Iterator[tuple[int, str, str]]:
    """Kaldi's kind of table: each line's number, its first word, and the rest. Spaces and tabs part them.

    So does any other space, such as a no-break one, where `is_key` says that the word which holds it is no key.
    """
    for number, line in read_text(location, encoding):
        if line := line.strip(" \t\r\n"):
            key, *rest = _BLANKS.split(line, 1)
            if is_key and SPACES.search(key) and not is_key(key):
                key, *rest = SPACES.split(line, 1)
            yield number, key, "".join(rest)


def guess_separator(lines: Sequence[str]) -> str:
    """The one that sets an audio file's name apart on most lines; else a tab if most have one; else the earliest."""

    def names_audio(separator: str) -> int:
        rows = (line.replace('"', "").split(separator) for line in lines)
        return sum(len(cells) > 1 and any(map(AUDIO_NAME.search, cells)) for cells in rows)

    earliest = Counter(match[0] for line in lines if (match := re.search(f"[{SEPARATORS}]", line)))
    tabbed = sum("\t" in line for line in lines) > len(lines) / 2
    return max(SEPARATORS, key=lambda each: (names_audio(each), each == "\t" and tabbed, earliest[each]))


def split_records(
    lines: Iterable[Line], separator: str, *, spaced: bool = False, plain_width: int | None = None
) -> Iterator[Record]:
    """Rows that are empty, or only separators, are left out. `spaced` says that spaces follow each separator.

    `plain_width` says that quotes are text, and how many cells a row usually has. Quotes that can only have come from
    a spreadsheet or pandas are undone even then.
    """
    lines, returned = iter(lines), deque[Line]()
    while (numbered := returned.popleft() if returned else next(lines, None)) is not None:
        number, line = numbered
        cells = line.rstrip("\r\n").split(separator)
        if spaced or '"' in line:
            taken: list[Line] = []
            further = itertools.islice(_taking(returned, lines, taken), MAX_RECORD_LINES)
            try:
                parsed = _as_csv(itertools.chain([line], further), taken, separator, spaced, plain_width)
                cells = parsed if plain_width is None or taken or len(cells) > plain_width else _unescaped(cells)
            except csv.Error as error:
                returned.extendleft(reversed(taken))  # a quote that is left open must not swallow the next rows
                if plain_width is None:
                    yield number, malformed(f"its quotes do not follow CSV ({error}): {line.strip()[:80]!r}")
                    continue
                cells = _unescaped(cells)
        if any(map(str.strip, cells)):
            yield number, cells


def _as_csv(lines: Iterator[str], taken: list[Line], separator: str, spaced: bool, width: int | None) -> list[str]:
    """The cells of the first record. `taken` fills with the further lines that this reads."""
    cells = next(csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=spaced))
    swallowed = [text.split(separator) for _, text in taken]
    if any(AUDIO_NAME.search(cell) for row in swallowed for cell in row[:-1]):
        raise csv.Error("a quote is left open")
    if width is not None and (len(cells) != width or any(len(row) >= width for row in swallowed)):
        raise csv.Error("its quotes are text")
    return cells


def _unescaped(cells: list[str]) -> list[str]:
    return list(map(unescaped, cells))


def unescaped(cell: str) -> str:
    """For tables whose quotes are text. A spreadsheet or pandas saves such a cell in quotes, with its own doubled."""
    inner = cell[1:-1]
    is_escaped = cell == f'"{inner}"' and '""' in inner and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if is_escaped else cell


def malformed(cause: str) -> DataError:
    return DataError(f"malformed row: {cause}", reason="malformed row")


def unsupported(what: str, remedy: str = "") -> DataError:
    return DataError(f"{what} is not supported" + (f"; {remedy}" if remedy else ""), reason="unsupported row")


def _taking(returned: deque[Line], lines: Iterator[Line], taken: list[Line]) -> Iterator[str]:
    while (line := returned.popleft() if returned else next(lines, None)) is not None:
        taken.append(line)
        yield line[1]

"""Whole passes over text files. Each is made once, and stored."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from asrdata.errors import DataError
from asrdata.storage.files import per_file
from asrdata.storage.index import Index, Store, open_index
from asrdata.storage.lines import Block, read_lines, read_rows
from asrdata.storage.locations import is_local

BLOCK_ROWS = 1000
_FEW_FILES = 16


def count_rows(paths: Sequence[str]) -> list[int]:
    def build(store: Store, work: Path) -> dict[str, Any]:
        return {"counts": [sum(1 for _ in read_rows(path)) for path in paths]}

    return list(open_index("row counts", paths[:1], paths[1:], build).summary["counts"])


@per_file
def row_blocks(path: str) -> list[tuple[Block, int]]:
    """The file in blocks, each with the number of its rows."""

    def find() -> Iterator[tuple[int, ...]]:
        rows = read_rows(path, again=True)
        for first in itertools.count(0, BLOCK_ROWS):
            if not (lines := list(itertools.islice(rows, BLOCK_ROWS))):
                return
            (number, start, _), (_, last_start, last) = lines[0], lines[-1]
            yield start, last_start + len(last), number, first, len(lines)

    index = open_index("row blocks", [path], (), lambda store, work: {"blocks": list(find())})
    return [(Block(*block), rows) for *block, rows in index.summary["blocks"]]


def row_blocks_of_all(paths: Sequence[str], check: Callable[[str], None] | None) -> list[list[tuple[Block, int]]]:
    """The blocks of each file, once any `check` has passed them all.

    Those of many local files are also stored as one index, so that a job opens only the files that it reads.
    """

    def find() -> list[list[tuple[Block, int]]]:
        if check:
            for path in paths:
                check(path)
        return list(map(row_blocks, paths))

    if len(paths) <= _FEW_FILES or not all(map(is_local, paths)):
        return find()
    index = open_index(("all row blocks", check is None), paths, (), lambda store, work: {"files": find()})
    return [[(Block(*block), rows) for block, rows in blocks] for blocks in index.summary["files"]]


@per_file
def all_lines(path: str) -> Index:
    """Block `n` is line `n` of a UTF-8 file, from 0 and stripped. The summary has the count of `lines`."""
    return _line_index(path, blank=True)


@per_file
def filled_lines(path: str) -> Index:
    """As `all_lines`, without those that are blank."""
    return _line_index(path, blank=False)


def _line_index(path: str, blank: bool) -> Index:
    def build(store: Store, work: Path) -> dict[str, Any]:
        count = 0
        for number, _, line in read_lines(path):
            try:
                text = line.decode().strip()
            except UnicodeDecodeError as error:
                raise DataError(f"{path} line {number}: not UTF-8 text ({error.reason})") from None
            if "\r" in text:
                raise DataError(f"{path} line {number}: it holds a bare CR; save the file with LF or CRLF ends")
            if text or blank:
                count = store(text) + 1
        return {"lines": count}

    return open_index(("lines", blank), [path], (), build)

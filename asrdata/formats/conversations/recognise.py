"""Telling files of conversations from other corpora, by their first rows."""

from __future__ import annotations

import itertools
import re
from contextlib import closing
from pathlib import Path
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import DataError
from asrdata.formats.conversations import conversations
from asrdata.formats.conversations.files import is_parquet, read_rows
from asrdata.formats.conversations.forms import TURN_KEYS, respelt, respelt_row
from asrdata.formats.nemo.pairing import shard_id
from asrdata.formats.shared.header import TEXT_HEADINGS
from asrdata.formats.shared.peek import TAR_NAME, Recogniser, files_named, head_of, one_split
from asrdata.formats.shared.rows import find_key
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.parquet import audio_columns, open_parquet

_NAME = re.compile(r"\.(jsonl?(\.(gz|bz2|xz))?|parquet)$", re.I)
_HINT = re.compile(rb'"(messages|conversations)"\s*:|\A\W*\{\s*"text"\s*:', re.I)
_FIRST_ROWS = 20
"""How many rows may be malformed, or have only text, before the one that shows the layout."""


def recognise(path: Path) -> Pipeline | None:
    files = list(filter(_has_conversations, _candidates(path)))
    if not files:
        return None
    paths = one_split(str(files[0].parent), [file.name for file in files])
    return conversations(paths, _tars(files))


def holds_only_conversations(path: Path) -> bool:
    """Whether every file of rows there has conversations, and every tar goes with one."""
    files = _candidates(path)
    if not files or not all(map(_has_conversations, files)):
        return False
    return path.is_file() or len(files_named(path, TAR_NAME)) == len(_tars(files) or ())


def unless_conversations(other: Recogniser) -> Recogniser:
    """For a recogniser that goes by so little that it would take conversations for clips."""
    return lambda path: None if holds_only_conversations(path) else other(path)


def _candidates(path: Path) -> list[Path]:
    return files_named(path, _NAME) or files_named(path / "data", _NAME)


def _tars(files: list[Path]) -> list[Path] | None:
    """The `audio_7.tar` of each `manifest_7.jsonl`, as NeMo writes them."""
    if not all(file.name.startswith("manifest_") for file in files):
        return None
    tars = {shard_id(str(tar)): tar for tar in files_named(files[0].parent, TAR_NAME)}
    numbers = [shard_id(str(file)) for file in files]
    found = [tars[number] for number in numbers if number in tars]
    return found or None


def _has_conversations(file: Path) -> bool:
    try:
        if is_parquet(str(file)):
            with open_parquet(str(file)) as table:
                if audio_columns(table) or not find_key(tuple(table.schema_arrow.names), TURN_KEYS):
                    return False
        elif not _HINT.search(head_of(file)):
            return False
        with closing(read_rows(str(file))) as read:
            rows = [respelt_row(row) for _, row in itertools.islice(read, _FIRST_ROWS) if isinstance(row, dict)]
    except DataError:
        return False
    if any(map(_is_clip, rows)):
        return False
    return any(map(_has_turns, rows)) or (bool(rows) and all(list(row) == ["text"] for row in rows))


def _has_turns(row: dict[str, Any]) -> bool:
    lists = (row[key] for key in TURN_KEYS if isinstance(row.get(key), list))
    messages = (respelt(each, "a message") for entries in lists for each in entries if isinstance(each, dict))
    return any("role" in message or "from" in message for message in messages)


def _is_clip(row: dict[str, Any]) -> bool:
    """Whether it is a row of a manifest or a table, which only has turns among its fields."""
    names_audio = any(isinstance(value, str) and AUDIO_NAME.search(value) for value in row.values())
    has_text = find_key(tuple(row), TEXT_HEADINGS) is not None
    return "supervisions" in row or (has_text and (names_audio or "audio_filepath" in row))

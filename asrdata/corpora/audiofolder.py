"""Hugging Face's audiofolder."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from asrdata.checks import check_text
from asrdata.corpora.loose import local_paths, loose
from asrdata.corpora.splits import several
from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError, DataError, listing
from asrdata.stages.nemo.rows import parse_row
from asrdata.stages.table.columns import as_name, as_text, describe_row, json_rows
from asrdata.stages.table.header import heading
from asrdata.stages.table.listing import BadRow, FolderListing, Listed, Listing, Note, Utterance
from asrdata.stages.table.rows import read_named
from asrdata.storage.folders import walk
from asrdata.storage.parquet import open_parquet
from asrdata.storage.patterns import Paths
from asrdata.storage.table import AUDIO_NAME, check_encoding, malformed, unsupported

METADATA = re.compile(r"(^|/)metadata\.(csv|jsonl|parquet)$", re.I)
_FILE_NAME = re.compile("file_name$")
_SPLIT = re.compile(r"(?:^|/)(train|training|dev|val|valid|validation|test|testing|eval|evaluation)/", re.I)


def audiofolder(path: Paths, *, text_column: str | None = None, encoding: str = "utf-8") -> Pipeline:
    """Audio files that a `metadata.csv`, `.jsonl` or `.parquet` names. Without one, all of them, with no text."""
    if text_column is not None:
        check_text("text_column", text_column)
    check_encoding(encoding)
    listings: list[Listing] = []
    for given in local_paths(path):
        tables = _tables(given) if os.path.isdir(given) else [given]
        listings += [_Metadata(table, text_column, encoding) for table in tables] or [_Bare(given, ())]
    return loose(listings, encoding, text_column)


def _tables(folder: str) -> list[str]:
    tables, splits, has_audio = [], set(), False
    for name in walk(folder):
        if METADATA.search(name):
            tables.append(name)
        elif AUDIO_NAME.search(name):
            has_audio = True
            if split := _SPLIT.search(name):
                splits.add(name[: split.end(1)])
    if top := [name for name in tables if "/" not in name]:  # it says itself which files belong
        tables, splits = top, set()
    if len(splits) > 1 or len(set(map(os.path.dirname, tables))) < len(tables):
        raise several(folder, sorted(splits) if len(splits) > 1 else tables)
    if not tables and not has_audio:
        raise ConfigError(f"{folder} has no audio file, and no metadata.csv, metadata.jsonl or metadata.parquet")
    return [os.path.join(folder, name) for name in tables]


@dataclass(frozen=True)
class _Metadata(Listing):
    text_column: str | None
    encoding: str

    @property
    def audio_folder(self) -> str:
        return self.folder

    def rows(self, database: sqlite3.Connection) -> Listed:
        for line, row in self._read():
            try:
                if isinstance(row, DataError):
                    raise row
                row = parse_row(row) if isinstance(row, bytes) else row
                name = _pop_name(row)
                text, language, fields = describe_row(row, self.text_column)
            except DataError as error:
                yield BadRow.of(error, line)
                continue
            if text is None:
                yield Note("row without text", f"line {line}, which has {listing(fields) or 'only a name'}")
            yield Utterance(line, name, name, text, fields, language)

    def _read(self) -> Iterator[tuple[int, dict[str, Any] | bytes | DataError]]:
        if self.path.lower().endswith(".parquet"):
            with open_parquet(self.path) as file:
                yield from enumerate((row for batch in file.iter_batches(1000) for row in batch.to_pylist()), 1)
        elif self.path.lower().endswith((".jsonl", ".json")):
            yield from json_rows(self.path)
        else:
            yield from read_named(self.path, _FILE_NAME, self.encoding)


def _pop_name(row: dict[str, Any]) -> str:
    keys = [key for key in row if _FILE_NAME.search(heading(key))]
    if len(keys) > 1:
        keys = [key for key in keys if AUDIO_NAME.search(str(row[key]))] or keys
    if len(keys) > 1:
        raise unsupported(f"a row with several audio files, in {listing(keys)},")
    if not keys:
        raise malformed(f"it has no file_name; its keys are {listing(row) or 'none'}")
    return as_name(keys[0], (as_text(keys[0], row.pop(keys[0])) or "").strip()).replace("\\", "/")


@dataclass(frozen=True)
class _Bare(FolderListing):
    @property
    def audio_folder(self) -> str:
        return self.path

    def rows(self, database: sqlite3.Connection) -> Listed:
        for name in self.audio_files():
            label = os.path.basename(os.path.dirname(name))
            path = f"./{name}" if ":" in name or name[0] == "~" else name
            yield Utterance(None, name, path, None, {"label": label} if label else {})

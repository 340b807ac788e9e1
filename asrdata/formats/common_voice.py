"""Common Voice releases."""

from __future__ import annotations

import math
import os
import re
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.shared.listing import Listed, Listing, Lookup, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import head_of
from asrdata.formats.shared.rows import as_float, describe_row
from asrdata.formats.shared.table import BadRow, TableFormat, read_table
from asrdata.model.registry import SOURCES
from asrdata.storage.locations import beside
from asrdata.storage.patterns import Paths, local_paths
from asrdata.storage.table import unescaped
from asrdata.validation import check_choice

_DURATIONS = "clip_durations.tsv"
_HEADER = re.compile(rb"(?im)^(?=.*\bpath\b).*\bsentence\b")
_NO_SPLIT = re.compile(r"\..*|clip_durations|reported|(un)?validated_sentences")


@SOURCES.add_built_in
def common_voice(path: Paths, split: str | None = None, *, encoding: str = "utf-8") -> Pipeline:
    """The `<split>.tsv` of one or more locale folders, each with its `clips/`. `path` may also name that table."""
    format, listings = TableFormat(name_column="path", text_column="sentence", encoding=encoding), []
    for given in local_paths(path):
        table = os.path.join(given, f"{_choose_split(given, split)}.tsv") if os.path.isdir(given) else given
        if split not in (None, Path(table).stem):
            raise ConfigError(f"{table} is not the split {split!r}: name its folder, or leave split out")
        listings.append(_Split(table, format, os.path.isfile(beside(table) + _DURATIONS)))
    return loose(listings, encoding, integers=("up_votes", "down_votes"))


def recognise(path: Path) -> Pipeline | None:
    folder = path if path.is_dir() else path.parent
    if not (folder / "clips").is_dir():
        return None
    tables = [folder / f"{split}.tsv" for split in _find_splits(folder)]
    heads = (head_of(table) for table in tables if path in (folder, table))
    return common_voice(path) if any(map(_HEADER.search, heads)) else None


def _find_splits(folder: Path) -> list[str]:
    return sorted(table.stem for table in folder.glob("*.tsv") if not _NO_SPLIT.fullmatch(table.stem))


def _choose_split(folder: str, split: str | None) -> str:
    if not (splits := _find_splits(Path(folder))):
        raise ConfigError(f"{folder} has no table such as train.tsv: name a locale's folder, which holds clips/")
    if split is None and len(splits) > 1:
        raise ConfigError(f"{folder} has the splits {', '.join(splits)}: choose one with split=, or name its table")
    check_choice("split", split := splits[0] if split is None else split, splits)
    return split


@dataclass(frozen=True)
class _Split(Listing):
    format: TableFormat
    has_durations: bool

    stored_name = "_Split"

    @property
    def files(self) -> tuple[str, ...]:
        return (self.path, beside(self.path) + _DURATIONS) if self.has_durations else (self.path,)

    @property
    def folder(self) -> str:
        return beside(self.path) + "clips/"

    def rows(self, database: sqlite3.Connection) -> Listed:
        milliseconds = Lookup(database)
        for row in read_table(self.files[1], TableFormat(name_column=0, text_column=1)) if self.has_durations else ():
            if not isinstance(row, BadRow):
                milliseconds.add(row.name, value=row.text)
        for row in read_table(self.path, self.format):
            if isinstance(row, BadRow):
                yield row
                continue
            _, language, fields = describe_row(row.fields | {"sentence": row.text}, "sentence")
            name = row.name if "." in row.name else f"{row.name}.mp3"  # the first releases left it out
            seconds = as_float(milliseconds.get(name)) / 1000
            duration = seconds if 0 < seconds < math.inf else None  # if None, the clip's header is read
            yield Utterance(row.line, row.name, name, unescaped(row.text), fields, language, duration=duration)

"""Common Voice releases."""

from __future__ import annotations

import math
import os
import re
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.shared.listing import Listed, Listing, Lookup, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import call, files_named, head_of, several_corpora
from asrdata.formats.shared.rows import as_float, describe_row
from asrdata.formats.shared.spans import with_spans
from asrdata.formats.shared.table import BadRow, TableFormat, read_table
from asrdata.formats.table.columns import Row
from asrdata.formats.table.listing import Table
from asrdata.formats.table.options import TableOptions
from asrdata.formats.table.records import Records
from asrdata.model.registry import SOURCES
from asrdata.storage.locations import beside
from asrdata.storage.patterns import Paths, local_paths
from asrdata.validation import check_choice

_DURATIONS = "clip_durations.tsv"
_HEADER = re.compile(rb"(?im)^(?=.*\bpath\b).*\bsentence\b")
_SPONTANEOUS_HEADER = re.compile(rb"(?im)^(?=.*\baudio_file\b)(?=.*\bprompt\b).*\btranscription\b")
_TSV = re.compile(r"\.tsv$", re.I)
_NO_SPLIT = re.compile(r"\..*|clip_durations|reported|(un)?validated_sentences")


@SOURCES.add_built_in
def common_voice(path: Paths, split: str | None = None, *, encoding: str = "utf-8") -> Pipeline:
    """Read a Common Voice release.

    A locale's folder has `clips/`, and a `<split>.tsv` for each split. Columns go by name, and quotes are text. A
    sample's id is the clip's name. `clip_durations.tsv` saves reading the headers. Spontaneous Speech has one table
    beside `audios/`, from which `split` chooses rows.

    `table` describes the columns that select a segment, and `corpus` the rules that the layouts share.

    Args:
        path: A locale's local folder or one `.tsv` in it, a pattern or a list of them.
        split: The split, such as `"train"`. It is needed if a folder has several.
        encoding: The text encoding of the tables.

    Examples:
        ```py
        ad.common_voice("cv-corpus/{cy,br}", "train")
        ```
    """
    format = TableFormat(name_column="path", text_column="sentence", encoding=encoding)
    listings: list[Listing] = []
    for given in local_paths(path):
        if spontaneous := _spontaneous_table(Path(given)):
            options = TableOptions("audios/{audio_file}", "transcription", id="audio_file", encoding=encoding)
            listings.append(_Spontaneous(str(spontaneous), options, split=split))
            continue
        table = _choose_table(given, split) if os.path.isdir(given) else given
        if split not in (None, Path(table).stem):
            raise ConfigError(f"{table} is not the split {split!r}: name its folder, or leave split out")
        listings.append(_Split(table, format, os.path.isfile(beside(table) + _DURATIONS)))
    chosen = [split] if any(isinstance(each, _Spontaneous) for each in listings) else []
    return loose(listings, encoding, *chosen, integers=("up_votes", "down_votes"))


def recognise(path: Path) -> Pipeline | None:
    folder = path if path.is_dir() else path.parent
    if not (folder / "clips").is_dir():
        return None
    heads = (head_of(table) for table in _find_splits(folder).values() if path in (folder, table))
    return common_voice(path) if any(map(_HEADER.search, heads)) else None


def recognise_spontaneous(path: Path) -> Pipeline | None:
    return common_voice(path) if _spontaneous_table(path) else None


def _spontaneous_table(path: Path) -> Path | None:
    if not ((path if path.is_dir() else path.parent) / "audios").is_dir():
        return None
    tables = [table for table in files_named(path, _TSV) if _SPONTANEOUS_HEADER.search(head_of(table))]
    if len(tables) > 1:
        raise several_corpora(path, (table.name for table in tables))
    return next(iter(tables), None)


def _find_splits(folder: Path) -> dict[str, Path]:
    return {table.stem: table for table in sorted(files_named(folder, _TSV)) if not _NO_SPLIT.fullmatch(table.stem)}


def _choose_table(folder: str, split: str | None) -> str:
    if not (splits := _find_splits(Path(folder))):
        raise ConfigError(f"{folder} has no table such as train.tsv: name a locale's folder, which holds clips/")
    if split is None and len(splits) > 1:
        example = call("common_voice", folder, split="train" if "train" in splits else max(splits))
        raise ConfigError(
            f"{folder} has the splits {', '.join(splits)}: choose one, as in {example}, or name its .tsv file"
        )
    check_choice("split", split := next(iter(splits)) if split is None else split, splits)
    return os.path.join(folder, splits[split].name)


@dataclass(frozen=True, kw_only=True)
class _Spontaneous(Table):
    split: str | None

    def records(self) -> Records:
        records = super().records()
        return (
            each for each in records if isinstance(each[1], DataError) or self.split in (None, each[1].get("split"))
        )

    def rows_in(self, record: Row) -> list[Row]:
        """Many clips have not been transcribed yet."""
        return [record | {"transcription": record.get("transcription") or None}]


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
        return with_spans(self._utterances(database), self)

    def _utterances(self, database: sqlite3.Connection) -> Listed:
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
            yield Utterance(row.line, row.name, name, row.text, fields, language, duration=duration)

"""Hugging Face's audiofolder."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.shared.finder import as_relative
from asrdata.formats.shared.header import heading
from asrdata.formats.shared.listing import FolderListing, Listed, Listing, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import call, files_named, head_of, several_corpora
from asrdata.formats.shared.rows import as_name, as_text, describe_row, json_rows, parse_row
from asrdata.formats.shared.spans import with_spans
from asrdata.formats.shared.table import BadRow, read_named
from asrdata.model.registry import SOURCES
from asrdata.storage.endings import AUDIO_NAME, likely_audio
from asrdata.storage.folders import walk
from asrdata.storage.locations import beside
from asrdata.storage.parquet import open_parquet
from asrdata.storage.patterns import Paths, local_paths
from asrdata.storage.table import check_encoding, malformed, unsupported
from asrdata.validation import check_choice, check_text

_METADATA = re.compile(r"(^|/)metadata\.(csv|jsonl|parquet)$", re.I)
_FILE_NAME = re.compile("file_name$")
_SPLIT = re.compile(r"(?:^|/)(train|training|dev|val|valid|validation|test|testing|eval|evaluation)/", re.I)


@SOURCES.add_built_in
def audiofolder(
    path: Paths, split: str | None = None, *, text_column: str | None = None, encoding: str = "utf-8"
) -> Pipeline:
    """Read a Hugging Face audiofolder.

    `metadata.csv`, `metadata.jsonl` or `metadata.parquet` names the audio in `file_name` or `<x>_file_name`. That name
    starts at the metadata file, and is the sample's id. With no metadata at the top, that of the subfolders is read.
    With none at all, every audio file is a sample without text, and its folder is `fields["label"]`. `corpus` does not
    take such a folder for a corpus.

    The folder is listed when `audiofolder` is called, so call it again after adding audio. `table` describes the
    columns that select a segment, and `corpus` the rules that the layouts share.

    Args:
        path: A local folder or its metadata file, a pattern or a list of them. A metadata file gives all its rows.
        split: The subfolder to read, where there are several such as `train` and `test`.
        text_column: The column of transcripts. If None, it is the usual one.
        encoding: The text encoding of the metadata.

    Examples:
        ```py
        ad.audiofolder("my_dataset", "train")
        ```
    """
    if text_column is not None:
        check_text("text_column", text_column)
    check_encoding(encoding)
    listings: list[Listing] = []
    for given in local_paths(path):
        if split is not None and not os.path.isdir(given):
            raise ConfigError(f"split chooses within a folder, and {given} is a file")
        folder, tables = _find(given, split) if os.path.isdir(given) else (given, [given])
        listings += [_Metadata(table, split, text_column, encoding) for table in tables] or [_Bare(folder, ())]
    return loose(listings, encoding, text_column, split)


def recognise(path: Path) -> Pipeline | None:
    tables = files_named(path, _METADATA)
    named = (
        table.suffix == ".parquet"
        or re.search(rb'(?im)file_name|(^|[,;\t"]) *file[ -]name *([,;\t"]|$)', head_of(table))
        for table in tables
    )
    return audiofolder(path) if any(named) else None


def _find(folder: str, split: str | None) -> tuple[str, list[str]]:
    """The folder to read, and its tables."""
    tables, with_audio = [], set()
    for name in walk(folder):
        if _METADATA.search(name):
            tables.append(name)
        elif AUDIO_NAME.search(name):
            with_audio.add(beside(name))
    if not tables and not with_audio:
        raise ConfigError(f"{folder} has no audio file, and no metadata.csv, metadata.jsonl or metadata.parquet")
    splits = {each[: match.end(1)]: match[1] for each in sorted(with_audio) if (match := _SPLIT.search(each))}
    if split is not None:
        check_choice("split", split, set(splits.values()))
        splits = {place: name for place, name in splits.items() if name == split}
    if top := [name for name in tables if "/" not in name]:
        if len(names := sorted(set(splits.values()))) > 1:
            raise ConfigError(
                f"{folder} has the splits {', '.join(names)}: choose one, as in "
                f"{call('audiofolder', folder, split=names[0])}, or name {top[0]} for all its rows"
            )
        tables = top
    elif len(splits) > 1:
        raise several_corpora(folder, splits)
    elif split is not None:
        return _find(os.path.join(folder, *splits), None)
    elif tables and (bare := _outside(with_audio, set(map(beside, tables)))):
        raise ConfigError(f"{folder} has audio without metadata, in {listing(bare)}: name the metadata files to read")
    if len(set(map(beside, tables))) < len(tables):
        raise several_corpora(folder, tables)
    return folder, [os.path.join(folder, name) for name in tables]


def _outside(folders: set[str], others: set[str]) -> list[str]:
    """The folders that are neither among the others nor below one."""
    return sorted(
        each for each in folders if others.isdisjoint(each[: slash.end()] for slash in re.finditer("/", each))
    )


@dataclass(frozen=True)
class _Metadata(Listing):
    split: str | None
    text_column: str | None
    encoding: str

    stored_name = "_Metadata"
    covers_folder = True

    def audio_files(self) -> Iterable[str]:
        return filter(self._belongs, super().audio_files())

    def _belongs(self, name: str) -> bool:
        """Whether a file is in the chosen split. One that is in no split's folder is kept."""
        if self.split is None:
            return True
        match = _SPLIT.search(os.path.relpath(name, self.folder) if os.path.isabs(name) else name)
        return not match or match[1] == self.split

    def rows(self, database: sqlite3.Connection) -> Listed:
        return with_spans(self._utterances(), self)

    def _utterances(self) -> Listed:
        for line, row in self._read():
            try:
                if isinstance(row, DataError):
                    raise row
                row = parse_row(row) if isinstance(row, bytes) else row
                if not self._belongs(name := _pop_name(row)):
                    continue
                text, language, fields = describe_row(row, self.text_column)
            except DataError as error:
                yield BadRow.of(error, line)
                continue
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
        keys = [keys[number] for number in likely_audio([str(row[key]) for key in keys])] or keys
    if len(keys) > 1:
        raise unsupported(f"a row with several audio files, in {listing(keys)},")
    if not keys:
        raise malformed(f"it has no file_name; its keys are {listing(row) or 'none'}")
    return as_name(keys[0], (as_text(keys[0], row.pop(keys[0])) or "").strip()).replace("\\", "/")


@dataclass(frozen=True)
class _Bare(FolderListing):
    stored_name = "_Bare"
    covers_folder = True

    def rows(self, database: sqlite3.Connection) -> Listed:
        for name in self.audio_files():
            label = os.path.basename(os.path.dirname(name))
            yield Utterance(None, name, as_relative(name), None, {"label": label} if label else {})

"""Any table or list that names loose audio files."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.shared.finder import is_there
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.spans import Unit
from asrdata.formats.shared.table import Column
from asrdata.formats.table.listing import Table
from asrdata.formats.table.options import TableOptions
from asrdata.model.registry import SOURCES
from asrdata.stages.select import SkipMarked
from asrdata.storage.files import require_files
from asrdata.storage.locations import is_local
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.validation import check_path


@SOURCES.add_built_in
def table(
    path: Paths,
    *,
    audio: Column = None,
    text: Column = None,
    root: str | os.PathLike[str] | None = None,
    offset: Column = None,
    duration: Column = None,
    end: Column = None,
    unit: Unit | None = None,
    language: Column = None,
    speaker: Column = None,
    id: Column = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> Pipeline:
    """Read a CSV, a TSV, a list with bars, JSON Lines, a JSON document or a Parquet file that names loose audio.

    A column is a heading, a number from 0, or a dotted key. `audio` may also be a template. What is left at None is
    found from the first rows. Names start at `root`, which is by default the table's folder.

        ad.table("train.csv")
        ad.table("list.txt", audio="wavs/{0}.wav", speaker=1, text=2)
    """
    options = TableOptions(audio, text, offset, duration, end, unit, language, speaker, id, separator, header, encoding)
    if root is not None:
        check_path("root", root)
    require_files("table", paths := expand_distinct(path))
    if root is None:
        return from_tables(with_root_above(Table(each, options)) for each in paths)
    folder = os.path.abspath(os.path.expanduser(root)) if is_local(root := os.fspath(root)) else root
    if is_local(folder) and not os.path.isdir(folder):
        raise ConfigError(f"root must be the folder of the audio, but {folder} is no folder")
    return from_tables(Table(each, options, os.path.join(folder, "")) for each in paths)


def from_tables(tables: Iterable[Table]) -> Pipeline:
    tables = list(tables)
    for each in tables:
        if is_local(each.path):  # a remote one needs the pipeline's options, so it is first read with them
            each.opening().text  # noqa: B018  # a column that is open to doubt fails here
    return loose(tables, tables[0].options).then(SkipMarked())


def with_root_above(table: Table) -> Table:
    """The table with a folder above it as its root, if its paths start there, as those in `filelists/` often do."""
    if not is_local(table.path):
        return table
    names = table.opening().names()
    if any(is_there(table.folder, name) for name in names):
        return table
    above = (os.path.join(folder, "") for folder in Path(os.path.abspath(table.folder)).parents)
    root = next((folder for folder in above if any("/" in name and is_there(folder, name) for name in names)), None)
    return dataclasses.replace(table, audio_folder=root)

"""Tars with one transcript table."""

from __future__ import annotations

import os
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.formats.shared.join import tar_join
from asrdata.formats.shared.peek import METADATA_CSV, TABLE_NAME, TAR_NAME, files_named
from asrdata.formats.shared.table import Column
from asrdata.formats.tar_table.join import JoinTable
from asrdata.model.registry import SOURCES
from asrdata.storage.patterns import Paths, expand_distinct


@SOURCES.add_built_in
def tar_table(
    tars: Paths,
    table: str | os.PathLike[str],
    *,
    name_column: Column = None,
    text_column: Column = None,
    duration_column: Column = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
) -> Pipeline:
    """Tars and a TSV or CSV that names their members. What is left at None is found from its content."""
    join = JoinTable(
        table,
        name_column=name_column,
        text_column=text_column,
        duration_column=duration_column,
        header=header,
        separator=separator,
        encoding=encoding,
    )
    return Pipeline(tar_join(expand_distinct(tars), join))


def recognise_clips(path: Path) -> Pipeline | None:
    table = next(iter(files_named(path, METADATA_CSV)), path)
    tars = files_named(table.parent / "clips", TAR_NAME) if table.is_file() and TABLE_NAME.search(table.name) else []
    return tar_table(tars, table) if tars else None

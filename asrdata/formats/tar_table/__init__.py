"""Tars with one transcript table."""

from __future__ import annotations

import os

from asrdata.engine.pipeline import Pipeline
from asrdata.formats.shards import shards
from asrdata.formats.shared.table import Column
from asrdata.formats.shared.tars import OpenTar
from asrdata.formats.tar_table.join import JoinTable
from asrdata.storage.patterns import Paths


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
    return shards(tars).then(OpenTar(), join)

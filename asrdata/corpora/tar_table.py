"""Tars with one transcript table."""

from __future__ import annotations

import os

from asrdata.corpora.shards import shards
from asrdata.engine.pipeline import Pipeline
from asrdata.stages.table.join import JoinTable
from asrdata.stages.table.rows import Column
from asrdata.stages.tar import OpenTar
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

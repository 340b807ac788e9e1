"""Hugging Face's Parquet files."""

from __future__ import annotations

import os

from asrdata.engine.pipeline import Pipeline, from_shards
from asrdata.errors import ConfigError, DataError
from asrdata.formats.hf_parquet import ReadParquet, RowGroups
from asrdata.formats.shared.splits import one_split
from asrdata.storage.folders import walk
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.patterns import Paths, expand_distinct


def hf_parquet(paths: Paths, *, audio_column: str | None = None, text_column: str | None = None) -> Pipeline:
    """Parquet files with an `Audio` column, or a folder with one split of them. Columns left at None are found."""
    files = tuple(file for path in expand_distinct(paths) for file in (_split(path) if os.path.isdir(path) else [path]))
    if any(map(is_pipe, files)):
        raise ConfigError("Parquet cannot be read from a command's output: give a path or a URL")
    read = ReadParquet(audio_column, text_column)
    try:
        first = next((file for file in files if not is_local(file) or os.path.isfile(file)), None)
        streamed = first is not None and not read.can_seek(first)
    except DataError as error:
        if error.reason != "damaged Parquet":
            raise
        streamed = False  # reading reports it, where a check can go on
    return from_shards(RowGroups(files), files, streamed=streamed).then(read)


def _split(folder: str) -> list[str]:
    names = [name for name in walk(folder) if name.endswith(".parquet")]
    if not names:
        raise ConfigError(f"there is no .parquet file in or below {folder}")
    return one_split(folder, names)

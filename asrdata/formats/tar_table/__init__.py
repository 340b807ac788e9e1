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
    """Read tars whose members are named in one TSV or CSV, which needs neither shard ids nor durations.

    It is short for `ad.shards(tars).then(ad.OpenTar(), ad.JoinTable(table))`. `corpus` recognises a `metadata.csv`
    beside `clips/*.tar`. Samples come in the tars' order.

    A row matches the member of exactly its name, folders included, apart from a leading `./`. If the first tar with any
    match has only matches without its folders, all tars are matched that way, and two members for one row are an error.

    | What does not match | Result |
    |---|---|
    | A member without a row | Left out, and noted in the report |
    | A row without a member, as in a partial download | Counted as skipped, with one warning. It is no error |
    | A name in several rows | The first row is used. The others are counted as skipped, with one warning |
    | A name in several tars | The first member is used, and the others are noted |
    | Everything | An error that shows a name from each side |

    Give a column as a heading, or a number from 0. Other columns under a header go to `fields`, as strings. Columns
    that select a segment are refused. Cells and quotes are read as in `table`, except that bars have CSV's quoting too.
    In a TSV, further tabs belong to the text if that is the last column.

    On first use the table is joined to the tars in one pass, with a progress bar, and the result is stored as an index.
    Each remote tar is read once for it. A later change in a remote tar that is neither the first nor the last is an
    error when that tar is read.

    Args:
        tars: A path, a URL, a pattern or a list of them. See `expand_shards`.
        table: The one TSV or CSV.
        name_column: The column that names the members. If None, it has a usual heading such as `file_name`, `path` or
            `id`, or else is the first.
        text_column: The column of transcripts. If None, it is `text`, `sentence`, `transcript` or `transcription`, or
            else the second. Where that is doubtful, an error asks.
        duration_column: A column of seconds. With one, the audio's headers are not read.
        header: Whether there is a row of headings. If None, there is one if an opening row has a usual heading.
        separator: The character between cells. If None, the content decides between a tab, a comma, a semicolon and a
            bar.
        encoding: The table's text encoding.

    Examples:
        ```python
        with open("texts.csv", "w") as file:
            file.write("clip_0_0.flac,Open the door.")
        (sample,) = ad.tar_table("audio_0.tar", "texts.csv")
        assert sample.text == "Open the door."
        ```
    """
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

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
    """Read any table or list that names loose audio files.

    It takes a CSV, a TSV, a list with bars, JSON Lines, a JSON document or a Parquet file. A list may also have lines
    of `id text`, `id:text`, `path :: text`, Festival's `( id "text" )` or wav2letter's `id path length text`.

    Give a column as a heading, a number from 0, or a dotted key such as `audio.path`. What you leave at None is found
    from the first 50 rows, so usual headings need no argument. Where two readings are possible, the error gives the
    call for each. Other columns go to `fields`, under their headings or numbers, and `_skipme` is obeyed. Durations
    come from the audio's headers, which are read once into a stored index.

    Args:
        path: The table, as a path, a URL, a pattern or a list of them. See `expand_shards`.
        audio: The column that names the audio, or a template such as `"wavs/{0}.wav"`. If None, it is the column that
            names audio files; else a heading such as `path` or `id`; else the first column.
        text: The column of transcripts. If None, it is `text`, `sentence`, `transcript`, `transcription`,
            `normalized_text`, `txt`, `wrd`, `words` or the like. Without a header, it is the one column of sentences,
            and columns of equal content count as one.
        root: The folder at which the audio's names start. If None, it is the table's folder, or the nearest one above
            it from which the paths lead to audio.
        offset: The column with a segment's start. If None, it is `offset`, `start`, `begin`, `onset` or `tmin`, also
            with `_time`.
        duration: The column with a segment's length. If None, it is `duration` or `dur`, or beside an offset `length`.
        end: The column with a segment's end, in place of `duration`. If None, it is `end`, `stop` or `tmax`, also with
            `_time`.
        unit: The unit of those times: `"seconds"`, `"ms"` or `"samples"`. If None, a heading may state it, as
            `start_ms` does. Otherwise it is the unit in which the first rows fit their audio, and two that fit are an
            error.
        language: The column of languages. If None, it is `language`, `lang` or `locale`.
        speaker: The column for `fields["speaker"]`. If None, it is `speaker`, `speaker_id`, `speaker_name`, `spk`,
            `spk_id` or `client_id`. Without a header, it is a third column of single words that repeat.
        id: The column of ids. If None, it is `id`, `key`, `utt_id` or the like. Without one, the id is the audio's
            name, and a segment adds `@offset+duration`.
        separator: Any one character. If None, the content decides between a tab, a comma, a semicolon, a bar and the
            first space.
        header: Whether there is a row of headings. If None, a row is one if it has a usual heading, or stands just
            above the first row that names audio.
        encoding: The table's text encoding. JSON is always UTF-8.

    Examples:
        ```py
        ad.table("train.csv")
        ad.table("list.txt", audio="wavs/{0}.wav", speaker=1, text=2)
        ```

    **Finding the audio.** A name that is not there as it stands is sought below `root`, by the end of its path or by
    its stem. So `a`, `s/a.flac` and `/another/machine/wavs/s/a.wav` all find `wavs/s/a.wav`. Two matches are an error,
    and a match in the folder of another split is noted in the report. Seeking lists the folder on every call of
    `table`, which a template avoids. Remote names are not sought.

    **JSON.** A document of any size is read as a stream. Its rows are the items of its list, or else its values, whose
    keys are then the ids. A recording with a list of segments, and no text of its own, gives a row for each segment.

    **Segments.** A time is a number, or a clock time such as `00:01:02.5`. `audiofolder`, `deepspeech_csv` and
    `common_voice` find the same headings and units, and follow the first two of these rules too.

    - A file that is as long as its segment has been cut out already, and is read whole. With `offset=`, it is cut.
    - Times that fit in no unit are an error if rows share a file. Otherwise the files are read whole, with a note.
    - Times may stand beside a nested path, as `audio.start` does beside `audio.path`.
    - Neighbouring rows that give different texts for one whole file are noted, since their times may have other
      headings.
    - A `duration` with no offset saves reading the headers, if the first durations agree with their audio.

    **Cells and quotes.** These rules hold for the other readers of tables too. Text arrives untouched: `NA`, `001` and
    U+200C stay as they are. A BOM, any line ends, empty rows, a title above the table, and letter case or spaces in the
    header make no difference. A row with a cell too many is malformed.

    With commas or semicolons, a table has CSV's quoting, and a quote that breaks it makes the row malformed. In a TSV,
    and in a list with bars, quotes are text and need not be closed. They are removed only where a program such as
    pandas or a spreadsheet must have added them:

    - around a cell whose own quotes are doubled, or that holds the separator or a line break;
    - everywhere, if the first rows have quotes around their file names or headings, or around just the cells with
      commas.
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

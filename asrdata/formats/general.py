"""Recognising a corpus that has no known layout: a table that names audio, or audio with text files."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.shared.finder import is_there, stem_of
from asrdata.formats.shared.header import OPENING_LINES
from asrdata.formats.shared.peek import TABLE_NAME, TAR_NAME, call, files_named, matches, several_readings
from asrdata.formats.table import table
from asrdata.formats.table.columns import SeveralAudioColumns
from asrdata.formats.table.listing import Table
from asrdata.formats.table.options import TableOptions
from asrdata.formats.text_files import first_pairs, text_files
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.folders import walk

_MAYBE_TABLE = re.compile(r"(\.(csv|tsv|psv|txt|list|lst|trn|data|jsonl?|parquet)(\.gz)?|^text|^transcripts?)$", re.I)
_MOST_FILES = 200_000
"""Among how many files the stems of a table's first rows are sought."""


def recognise(path: Path) -> Pipeline | None:
    if path.is_file():
        return table(path) if _naming_audio([path], path.parent, is_given=True) else None
    tables = _naming_audio(files_named(path, _MAYBE_TABLE)[:OPENING_LINES], path, is_given=False)
    calls = [call("table", each) for each in tables] + [call("text_files", path) for _ in first_pairs(path)[:1]]
    if len(calls) > 1:
        raise several_readings(path, "it holds several corpora, or can be read in several ways", calls)
    return table(tables[0]) if tables else text_files(path) if calls else None


def what_is_there(path: Path) -> str:
    """Say what a path holds that no reader took, and give the nearest call."""
    names = [path.name] if path.is_file() else [each.name + "/" * each.is_dir() for each in matches(path, "*")]
    folder = path.parent if path.is_file() else path
    below = names if path.is_file() else list(itertools.islice(walk(str(path)), 1000))
    tars, tables = list(filter(TAR_NAME.search, below)), list(filter(_MAYBE_TABLE.search, below))
    tables = sorted(tables, key=lambda name: "readme" in name.lower())
    if path.is_dir() and not tars and any(map(AUDIO_NAME.search, below)):
        tables = _likely_tables(folder, tables)
    if tars and tables:
        nearest = f"ad.tar_table({str(folder / tars[0])!r}, {str(folder / tables[0])!r})"
    elif tars:
        nearest = call("webdataset", folder / tars[0])
    elif any(map(AUDIO_NAME.search, below)) and not tables:
        nearest = f"{call('audiofolder', folder)}, which gives no text"
    elif tables or path.is_file():
        root = folder if path.is_dir() else "FOLDER OF THE AUDIO"
        nearest = call("table", folder / [*tables, path.name][0], root=str(root))
        nearest += f". Other tables are {listing(tables[1:])}" if tables[1:] else ""
    else:
        return f"It holds {listing(names) or 'nothing'}, and no audio, tar or table."
    return f"{f'It holds {listing(names)}. ' if path.is_dir() else ''}The nearest call is {nearest}."


def _likely_tables(folder: Path, names: list[str]) -> list[str]:
    """Those that name audio below the folder, or else the CSVs and TSVs. Other files may be one clip's text."""
    try:
        naming = _naming_audio([folder / name for name in names[:OPENING_LINES]], folder, is_given=False)
    except SeveralAudioColumns:
        return names
    return [str(each.relative_to(folder)) for each in naming] or list(filter(TABLE_NAME.search, names))


def _naming_audio(files: list[Path], folder: Path, *, is_given: bool) -> list[Path]:
    """The files that are tables of audio. One that was not itself given must also have text."""
    named = {file: names for file in files if (names := _first_names(file, is_given))}
    sought = {stem_of(name) for names in named.values() for name in names}
    found = {
        file for file, names in named.items() if any(AUDIO_NAME.search(n) or is_there(str(folder), n) for n in names)
    }
    if len(found) < len(named):
        audio = filter(AUDIO_NAME.search, itertools.islice(walk(str(folder)), _MOST_FILES))
        there = sought.intersection(map(stem_of, audio))
        found |= {file for file, names in named.items() if there.intersection(map(stem_of, names))}
    return [file for file in files if file in found]


def _first_names(file: Path, is_given: bool) -> list[str]:
    try:
        reading = Table(str(file), TableOptions()).opening()
    except SeveralAudioColumns:
        raise
    except ConfigError:
        return []
    except DataError:
        if is_given and _MAYBE_TABLE.search(file.name):
            raise
        return []
    try:
        return reading.names() if is_given or reading.text else []
    except ConfigError:  # it has several texts, which `table` will say
        return reading.names()

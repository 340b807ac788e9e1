"""The stored index of a file of conversations. Its blocks hold what planning needs, and the turns still encoded."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
from cytoolz import partition_all

from asrdata.errors import DataError, encodable
from asrdata.formats.conversations.files import read_rows
from asrdata.formats.conversations.forms import Clip, audio_names, parse, respelt_row
from asrdata.model.compact import LARGE_BYTES
from asrdata.model.conversation import digest_of, total_seconds
from asrdata.model.source import Survey
from asrdata.progress import tracked
from asrdata.stages.duration import measure, probe
from asrdata.stages.select import is_marked
from asrdata.storage.blob import BytesBlob
from asrdata.storage.files import version_of
from asrdata.storage.folders import local_size
from asrdata.storage.index import Index, Slot, Store, named
from asrdata.storage.line_index import BLOCK_ROWS
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.settings import StorageSettings, settings
from asrdata.storage.sources import locate
from asrdata.storage.table import malformed
from asrdata.storage.tasks import concurrently

MARKED = "_skipme"

_VERSION = 1
"""Of the index. It rises when a correction changes what a row gives, so that the files are read again."""
_LONG_BYTES = 4 << 10
"""Turns or a field of this size are stored apart from their block, and loaded only when they are used."""
_encode = msgspec.msgpack.Encoder().encode


class GoodRow(msgspec.Struct, array_like=True, tag=0, gc=False):
    line: int
    id: str | None
    digest: int
    seconds: tuple[float | None, ...]
    duration: float | None
    language: str | None
    fields: dict[str, Any]
    turns: bytes | int
    """The script and the clips, encoded, or the number of the block that holds those bytes."""
    large: dict[str, int] | None
    """The blocks of the fields that are stored apart. None if no field is even worth compacting."""
    watched: tuple[tuple[int, str, float | None, int | None], ...] = ()
    """The place, name, offset and file size of each clip that is a command, or whose header gave its duration."""


class LeftOut(msgspec.Struct, array_like=True, tag=1, gc=False):
    """A row that is bad, or marked to be skipped."""

    line: int
    reason: str
    cause: str
    names: list[str]
    """Its audio, which a tar holds all the same."""


def rows_of(index: Index, block: int) -> list[GoodRow | LeftOut]:
    rows: list[GoodRow | LeftOut] = index.find([named("rows", block)], list[GoodRow | LeftOut])[0]
    return rows


def block_numbers(index: Index) -> range:
    return range(-(-index.summary["rows"] // BLOCK_ROWS))


def location_of(folder: str, name: str) -> str:
    """Where a clip's audio is. A command is left as it is: whoever reads it must ask whether it may run."""
    if name.startswith("file://"):
        name = unquote(name.removeprefix("file://localhost").removeprefix("file://")) or "/"
    return name if is_pipe(name) else locate(folder, name, None)


def seconds_after(offset: float | None, seconds: float | None) -> float | None:
    return seconds - (offset or 0) if seconds and seconds > (offset or 0) else None


def open_indexes(
    paths: Sequence[str], folders: Sequence[str | None], placeholders: Sequence[str] | None, survey: Survey
) -> list[Index]:
    """The index of each file. Its folder is where its relative paths start, or None if they name members of a tar."""
    files = [_File(path, folder, placeholders) for path, folder in zip(paths, folders, strict=True)]
    found = {file: file.slot().find() for file in files}
    if len(missing := [file for file in files if found[file] is None]) > 1:
        built = survey.map(functools.partial(_open_under, settings()), missing, "indexing conversations")
        found |= zip(missing, built, strict=True)
    return [file.open(show_progress=True) if (index := found[file]) is None else index for file in files]


class _File(NamedTuple):
    path: str
    folder: str | None
    placeholders: Sequence[str] | None

    def slot(self) -> Slot:
        start = os.path.abspath(self.folder) if self.folder is not None and is_local(self.folder) else self.folder
        return Slot(("conversations", _VERSION, start, self.placeholders), [self.path], lambda: version_of(self.path))

    def open(self, *, show_progress: bool) -> Index:
        def build(store: Store, work: Path) -> dict[str, Any]:
            indexer, rows = _Indexer(store, self.folder, self.placeholders), read_rows(self.path)
            stored = itertools.starmap(indexer.stored, tracked(rows, "indexing rows") if show_progress else rows)
            for number, block in enumerate(partition_all(BLOCK_ROWS, stored)):
                store(indexer.completed(block), named("rows", number))  # plain numbers are for what is stored apart
            return indexer.summary

        return self.slot().open(build)


def _open_under(options: StorageSettings, file: _File) -> Index:
    with options.in_force():
        return file.open(show_progress=False)


class _Indexer:
    def __init__(self, store: Store, folder: str | None, placeholders: Sequence[str] | None) -> None:
        self._store, self._folder, self._placeholders = store, folder, placeholders
        self.summary: dict[str, Any] = dict.fromkeys(("rows", "samples", "seconds", "ids", "first bad row"), 0)
        self.summary |= {"losses": {}, "notes": []}

    def stored(self, line: int, row: dict[str, Any] | DataError) -> tuple[GoodRow | LeftOut, list[Clip]]:
        """A row as its block holds it, but for the durations that files have to give. Also its clips."""
        if isinstance(row, DataError):
            return _bad(line, row, {}), []
        try:
            if is_marked(row := respelt_row(row)):
                return LeftOut(line, MARKED, "it is marked", list(map(encodable, audio_names(row)))), []
            return self._good(line, row)
        except DataError as error:
            return _bad(line, error, row), []
        except (UnicodeError, OverflowError, TypeError, RecursionError) as error:
            return _bad(line, malformed(f"it holds a value that cannot be stored: {error}"), row), []

    def completed(self, block: Sequence[tuple[GoodRow | LeftOut, list[Clip]]]) -> list[GoodRow | LeftOut]:
        """Fill in the durations of a block's rows, and count them."""
        if self._folder is not None:
            self._measure(self._folder, [(row, clips) for row, clips in block if isinstance(row, GoodRow) and clips])
        for row, _ in block:
            self._count(row)
        return [row for row, _ in block]

    def _good(self, line: int, row: dict[str, Any]) -> tuple[GoodRow, list[Clip]]:
        name, script, clips, language, fields = parse(row, self._placeholders)
        for clip in clips:
            if (content := clip.content) is not None:
                clip.duration = clip.duration or seconds_after(clip.offset, probe(BytesBlob(content))[0])
                clip.content = self._store(content), len(content)
        digest, encoded, large = digest_of(script), _encode((script, clips)), None
        if len(_encode((name, language, fields))) >= LARGE_BYTES:
            large = {key: self._store(value) for key, value in fields.items() if len(_encode(value)) >= _LONG_BYTES}
            fields |= dict.fromkeys(large)
        turns = encoded if len(encoded) < _LONG_BYTES else self._store(encoded)
        seconds = tuple(clip.duration for clip in clips)
        return GoodRow(line, name, digest, seconds, total_seconds(seconds), language, fields, turns, large), clips

    def _measure(self, folder: str, rows: list[tuple[GoodRow, list[Clip]]]) -> None:
        """Read the headers of the clips that have no duration. Remote ones are read many at a time."""
        names = {clip.name for _, clips in rows for clip in clips if clip.name and clip.duration is None}
        locations = {name: location_of(folder, name) for name in names}
        sizes = {name: local_size(location) for name, location in locations.items()}
        remote = [name for name, size in sizes.items() if size is None]
        headers = dict(zip(remote, concurrently(measure, [locations[name] for name in remote]), strict=True))
        headers |= {name: measure(location) for name, location in locations.items() if name not in headers}
        for row, clips in rows:
            for place, clip in enumerate(clips):
                if is_pipe(clip.name):
                    row.watched += ((place, clip.name, clip.offset, None),)
                elif clip.name and clip.duration is None:
                    clip.duration = seconds_after(clip.offset, headers[clip.name][0])
                    row.watched += ((place, clip.name, clip.offset, sizes[clip.name]),)
            row.seconds = tuple(clip.duration for clip in clips)
            row.duration = total_seconds(row.seconds)

    def _count(self, row: GoodRow | LeftOut) -> None:
        summary = self.summary
        summary["rows"] += 1
        if isinstance(row, GoodRow):
            summary["samples"] += 1
            summary["seconds"] += row.duration or 0
            summary["ids"] += row.id is not None
            return
        summary["losses"].setdefault(row.reason, [0, [f"line {row.line}: {row.cause}"]])[0] += 1
        if row.reason != MARKED and not summary["first bad row"]:
            summary["first bad row"] = row.line, row.reason, row.cause


def _bad(line: int, error: DataError, row: dict[str, Any]) -> LeftOut:
    return LeftOut(line, error.reason or "malformed row", encodable(str(error)), list(map(encodable, audio_names(row))))

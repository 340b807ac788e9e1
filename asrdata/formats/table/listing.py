"""A table's rows as utterances. A published corpus subclasses it to say what is particular to its rows."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from asrdata.errors import DataError
from asrdata.formats.shared.finder import Finder, is_there
from asrdata.formats.shared.header import OPENING_LINES
from asrdata.formats.shared.listing import Listed, Listing, Utterance, names_checksum
from asrdata.formats.shared.peek import SPLIT_NAME
from asrdata.formats.shared.rows import as_name, as_text, find_key, segment_id
from asrdata.formats.shared.spans import Times, with_spans
from asrdata.formats.shared.table import BadRow
from asrdata.formats.table.columns import IDS, LANGUAGES, SPEAKERS, TEXTS, Columns, Row, value_at
from asrdata.formats.table.options import PLACEHOLDER, TableOptions, as_column
from asrdata.formats.table.records import Records, read_records
from asrdata.model.source import Note
from asrdata.model.times import time_key
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.folders import walk
from asrdata.storage.locations import beside, is_local
from asrdata.storage.table import malformed

_DATA_ROOT = re.compile(r"^(\$\w+|\$?\{\w+\})/")
"""SpeechBrain's placeholder for the folder of the audio."""


@dataclass(frozen=True)
class Table(Listing):
    options: TableOptions
    audio_folder: str | None = None

    @property
    def folder(self) -> str:
        return beside(self.path) if self.audio_folder is None else self.audio_folder

    def records(self) -> Records:
        return read_records(self.path, self.options)

    def rows_in(self, record: Row) -> Iterable[Row]:
        """The rows of one record: itself, or if it is a recording with a list of segments, each of those."""
        key = self._segments_key(record)
        if key is None:
            return [record]
        shared = {k: v for k, v in record.items() if k != key and not time_key(k) and not find_key((k,), IDS)}
        return [shared | segment for segment in record[key]]

    def opening(self) -> Reading:
        """How the first rows are read."""
        with closing(self._rows()) as rows:
            return Reading(self, list(itertools.islice(rows, OPENING_LINES)))

    def rows(self, database: sqlite3.Connection) -> Listed:
        reading, last = self.opening(), None
        for row in with_spans(self._utterances(reading, Finder(self.folder, database)), self, reading.times):
            if isinstance(row, Utterance):
                if row.offset is not None and reading.id is None:
                    row = row._replace(id=segment_id(row.id, row.offset, row.duration))
                if last and row.name == last.name and row.offset is last.offset is None and row.text != last.text:
                    yield Note("whole file with several texts", f"line {row.line}; for segments, give offset= and end=")
                last = row
            yield row

    def audio_checksum(self, *, with_rare: bool = True) -> int:
        """If the audio has to be sought, the index is stale once files have come or gone."""
        if not is_local(self.path) or any(is_there(self.folder, name) for name in self.opening().names()):
            return 0
        return names_checksum(filter(AUDIO_NAME.search, walk(self.folder or ".")))

    def _utterances(self, reading: Reading, finder: Finder) -> Listed:
        splits: set[str] = set()
        for line, row in self._rows():
            try:
                if isinstance(row, Note):
                    yield row
                    continue
                if isinstance(row, DataError):
                    raise row
                utterance = reading.utterance(line, row)
                found = finder.find(utterance.name)
            except DataError as error:
                yield BadRow.of(error, line)
                continue
            if found != utterance.name and _is_of_another_split(found, self.path):
                yield Note("audio found in the folder of another split", f"{found!r} for line {line}")
            if isinstance(split := row.get("split"), str) and split and split not in splits:
                if splits:
                    yield Note("several splits", f"{split!r} on line {line}; choose by a Filter on fields['split']")
                splits.add(split)
            yield utterance._replace(name=found)

    def _rows(self) -> Generator[tuple[int, Row | DataError | Note], None, None]:
        with closing(self.records()) as records:
            for line, record in records:
                if isinstance(record, DataError):
                    yield line, record
                    continue
                try:
                    rows: list[Row | DataError | Note] = list(self.rows_in(record))
                except (LookupError, TypeError, ValueError, AttributeError) as error:
                    rows = [malformed(f"it lacks the shape of the other rows ({error!r:.80})")]
                yield from ((line, row) for row in rows or [Note("recording without a segment", f"line {line}")])

    def _segments_key(self, record: Row) -> str | None:
        lists = [key for key, value in record.items() if isinstance(value, list)]
        if not lists:
            return None
        if isinstance(self.options.text, str):
            key, _, rest = self.options.text.partition(".")
            return key if key in lists and rest and not rest[0].isdecimal() else None
        if find_key(tuple(record), TEXTS):
            return None
        with_text = (
            key for key in lists if any(isinstance(i, dict) and find_key(tuple(i), TEXTS) for i in record[key])
        )
        return next(with_text, "segments" if record.get("segments") == [] else None)


class Reading:
    """The keys that hold the parts of an utterance."""

    def __init__(self, table: Table, opening: list[tuple[int, Row | DataError | Note]]) -> None:
        self._rows, options = [row for _, row in opening if isinstance(row, dict)], table.options
        if not self._rows:
            faults = (f" line {line}: {row}" for line, row in opening if isinstance(row, DataError))
            raise DataError(table.path + next(faults, " has no rows"))
        self.columns = columns = Columns(table.path, self._rows, options)
        self._named, self._template = columns.named, options.template
        self._audio = None if self._template else columns.audio()
        in_template = (self._named[column] for role, column in options.columns() if role == "audio")
        self._in_name = [self._audio] if self._audio else list(in_template)
        self._language = self._key(options.language)
        self.id = self._key(options.id) or self._usual_id()
        self.times = Times(self._key(options.offset), self._key(options.end), self._key(options.duration), options.unit)

    @functools.cached_property
    def text(self) -> str | None:
        return self.columns.text(self._in_name)

    @functools.cached_property
    def speaker(self) -> str | None:
        return self.columns.speaker(self._in_name, self.text)

    def names(self) -> list[str]:
        """The audio of the first rows."""
        names = []
        for row in self._rows:
            with suppress(DataError):
                names.append(self._name(row))
        return names

    def utterance(self, line: int, row: Row) -> Utterance:
        keys, name = tuple(row), self._name(row)
        text_key, language_key = self.text or find_key(keys, TEXTS), self._language or find_key(keys, LANGUAGES)
        text, language, speaker, own_id = (
            _text_at(row, key) for key in (text_key, language_key, self.speaker or find_key(keys, SPEAKERS), self.id)
        )
        used = self._audio, text_key, language_key, self.id
        fields = {key: value for key, value in row.items() if key not in used and (value or not key.isdecimal())}
        fields |= {key: value_at(row, key) for key in (self.times.offset, self.times.end, self.times.duration) if key}
        if self._audio and isinstance(around := row.get(self._audio.rpartition(".")[0]), dict):
            fields |= {key: value for key, value in around.items() if time_key(key)}
        if speaker and speaker.strip():
            fields["speaker"] = speaker.strip()
        if str(fields.get("_skipme")).strip().lower() in ("0", "false"):  # as a delimited table writes them
            fields["_skipme"] = False
        return Utterance(line, (own_id or "").strip() or name, name, text, fields, language or None)

    def _name(self, row: Row) -> str:
        def cell(key: str) -> str:
            return as_name(key, (as_text(key, value_at(row, key)) or "").strip()).replace("\\", "/")

        if self._template:
            return PLACEHOLDER.sub(lambda match: cell(self._named[as_column(match[1])]), self._template)
        return _DATA_ROOT.sub("", cell(self._audio or "")) or "."

    def _key(self, column: str | int | None) -> str | None:
        return None if column is None else self._named[column]

    def _usual_id(self) -> str | None:
        """A column whose values repeat is something else, such as the `sid` of a speaker."""
        key = self.columns.usual(IDS)
        return None if key is None or key == self._audio or self.columns.repeats(key) else key


def _is_of_another_split(audio: str, table: str) -> bool:
    """Splits are compared by their first two letters, so that `train` is `training` and `train-clean-100`."""
    own = SPLIT_NAME.fullmatch(os.path.basename(table))
    folders = {name[:2].lower() for name in audio.split("/")[:-1] if SPLIT_NAME.fullmatch(name)}
    return bool(own and folders) and os.path.basename(table)[:2].lower() not in folders


def _text_at(row: Row, key: str | None) -> str | None:
    value: Any = value_at(row, key) if key else None
    return None if key is None or value != value else as_text(key, value)  # pandas writes NaN for no value

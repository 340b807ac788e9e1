"""Kaldi's data folders."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.shared.listing import FolderListing, Listed, Lookup, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import has
from asrdata.formats.shared.rows import as_name, as_seconds, as_span
from asrdata.formats.shared.table import BadRow
from asrdata.model.registry import SOURCES
from asrdata.model.source import Note
from asrdata.storage.locations import PIPE, is_local
from asrdata.storage.patterns import Paths, local_paths
from asrdata.storage.table import check_encoding, malformed, read_keyed, unsupported

_FILES = ("wav.scp", "segments", "text", "utt2spk", "utt2lang", "spk2gender", "utt2dur", "reco2dur")
_ARCHIVE = re.compile(r"^(ark|scp)[,:]|:[0-9]+(\[.*\])?$")


@SOURCES.add_built_in
def kaldi(path: Paths, *, encoding: str = "utf-8") -> Pipeline:
    """Folders with `wav.scp`, and perhaps `text`, `segments` and `utt2spk`. Commands need `allow_pipes`."""
    check_encoding(encoding)
    listings = []
    for given in local_paths(path):
        folder = given if os.path.isdir(given) else os.path.dirname(given) or "."
        names = tuple(name for name in _FILES if os.path.isfile(os.path.join(folder, name)))
        if "wav.scp" not in names:
            raise ConfigError(f"{folder} has no wav.scp. Features in feats.scp are not supported")
        listings.append(_Folder(folder, names, encoding))
    return loose(listings, encoding)


def recognise(path: Path) -> Pipeline | None:
    return kaldi(path) if path.name == "wav.scp" or has(path, "wav.scp", "feats.scp") else None


@dataclass(frozen=True)
class _Folder(FolderListing):
    encoding: str

    stored_name = "_Folder"
    searches = True

    def rows(self, database: sqlite3.Connection) -> Listed:
        tables = {name: Lookup(database) for name in self.names}
        main = "segments" if "segments" in tables else "wav.scp"
        for name in self.names:
            if name != main:
                yield from (row for row in self._load(name, tables[name]) if isinstance(row, BadRow))
        for row in self._load(main, tables[main]):
            yield row if isinstance(row, BadRow) else self._joined(tables, main, *row)
        for line, key in tables["text"].unused() if "text" in tables else ():
            yield BadRow(line, f"{key!r} is not in {main}", "text without audio", self.names.index("text"))
        for line, key in tables["wav.scp"].unused() if main == "segments" else ():
            yield Note("recording without a segment", f"wav.scp line {line} ({key!r})")

    def _load(self, name: str, table: Lookup) -> Iterator[tuple[int, str, str] | BadRow]:
        for line, key, value in read_keyed(self.folder + name, self.encoding):
            if table.add(key, line, value):
                yield line, key, value
            else:
                yield BadRow(line, f"{key!r} is on an earlier line too", "duplicate name", self.names.index(name))

    def _joined(self, tables: dict[str, Lookup], main: str, line: int, key: str, value: str) -> Utterance | BadRow:
        def look(name: str, key: str) -> str | None:
            return tables[name].get(key) if name in tables else None

        file, text, offset, duration = self.names.index(main), look("text", key), None, None
        try:
            if main == "segments":
                recording, offset, duration = _segment(value)
                if (audio := look("wav.scp", recording)) is None:
                    raise DataError(f"the recording {recording!r} is not in wav.scp", reason="text without audio")
            else:
                recording, audio = key, value
            if text is None and "text" in tables:
                raise DataError(f"{key!r} is not in text", reason="audio without text")
            if duration is None and (stated := look("utt2dur", key)):
                duration = as_seconds("its utt2dur", stated) or None
            if duration is None and (stated := look("reco2dur", recording)):
                duration = max(as_seconds("its reco2dur", stated) - (offset or 0), 0) or None
            name = _audio(as_name("path or command in wav.scp", audio))
        except DataError as error:
            return BadRow.of(error, line, file)
        speaker = look("utt2spk", key)
        fields = {"speaker": speaker, "gender": speaker and look("spk2gender", speaker)}
        fields["recording_id"] = recording if main == "segments" else None
        fields = {field: each for field, each in fields.items() if each}
        return Utterance(line, key, name, text, fields, look("utt2lang", key) or None, offset, duration, file=file)


def _segment(value: str) -> tuple[str, float, float | None]:
    cells = value.split()
    if len(cells) == 4:
        raise unsupported("a channel column in segments")
    if len(cells) != 3:
        raise malformed(f"a segment has an id, a recording, a start and an end, not {value!r:.80}")
    return cells[0], *as_span(cells[1], None if re.fullmatch(r"-1(\.0*)?", cells[2]) else cells[2])


def _audio(entry: str) -> str:
    if entry.endswith("|"):
        return PIPE + entry[:-1].rstrip()
    if is_local(entry) and _ARCHIVE.search(entry):
        raise unsupported("an ark offset", f"write {entry!r:.80} as a file, or as a wav-copy command")
    return entry

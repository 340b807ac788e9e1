"""Recordings and supervisions that have no cuts yet, as `lhotse prepare` writes them."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrdata.errors import DataError
from asrdata.formats.lhotse.cuts import CutList, noted, read_cut
from asrdata.formats.shared.listing import Listed, Lookup, Utterance
from asrdata.formats.shared.peek import JSON_NAME, files_named, head_of, several_corpora
from asrdata.formats.shared.rows import as_name, as_seconds, json_rows, parse_row
from asrdata.formats.shared.table import BadRow
from asrdata.model.source import Note
from asrdata.storage.table import malformed

RECORDINGS, SUPERVISIONS = "recordings", "supervisions"
KIND_IN_NAME = re.compile("recordings?|supervisions?", re.I)
_KEY = re.compile(rb'"(\w+)"\s*:')


@dataclass(frozen=True)
class SupervisionList(CutList):
    """Each supervision is read as the cut that spans it."""

    recordings: str
    """The name of their manifest, which is in the same folder."""

    stored_name = "SupervisionList"

    @property
    def files(self) -> tuple[str, ...]:
        return self.path, self.folder + self.recordings

    def rows(self, database: sqlite3.Connection) -> Listed:
        recordings = Lookup(database)
        yield from self._load_recordings(recordings)
        for line, content in json_rows(self.path):
            try:
                yield from noted(*self._cut(line, parse_row(content), recordings))
            except DataError as error:
                yield BadRow.of(error, line)
        for line, key in recordings.unused():
            yield Note("recording without a supervision", f"{self.recordings} line {line} ({key})")

    def _load_recordings(self, recordings: Lookup) -> Iterator[BadRow]:
        for line, content in json_rows(self.files[1]):
            try:
                key = _key(parse_row(content), "id")
                if not recordings.add(key, line, content.decode()):
                    raise DataError(f"{key} is on an earlier line too", reason="duplicate name")
            except DataError as error:
                yield BadRow.of(error, line, file=1)

    def _cut(self, line: int, supervision: dict[str, Any], recordings: Lookup) -> tuple[Utterance, list[str]]:
        if (recording := recordings.get(key := _key(supervision, "recording_id"))) is None:
            raise DataError(f"the recording {key} is not in {self.recordings}", reason="text without audio")
        if not (duration := as_seconds("duration", supervision.get("duration"))):
            raise malformed("duration is 0")
        cut = {
            "id": as_name("id", supervision.get("id")),
            "start": as_seconds("start", supervision.get("start")),
            "duration": duration,
            "channel": supervision.get("channel", 0),
            "supervisions": [supervision | {"start": 0}],
            "recording": parse_row(recording.encode()),
        }
        return read_cut(line, cut)


def find_supervisions(path: Path) -> SupervisionList | None:
    """The supervisions and their recordings, given a folder or either file. None if there is no such pair."""
    if not path.is_dir() and not any(map(kind_of, files_named(path, JSON_NAME))):
        return None
    kinds = {file: kind_of(file) for file in files_named(path if path.is_dir() else path.parent, JSON_NAME)}
    recordings, supervisions = ([file for file in kinds if kinds[file] == kind] for kind in (RECORDINGS, SUPERVISIONS))
    pairs = []
    for file in supervisions:
        partners = [each for each in recordings if _split(each) == _split(file)]
        if partners or len(recordings) == 1:  # several splits may share their recordings
            pairs.append((file, (partners or recordings)[0]))
    if not path.is_dir():
        pairs = [pair for pair in pairs if path in pair]
        supervisions = [file for file, _ in pairs]
    if not pairs:
        return None
    if len(supervisions) > 1:
        raise several_corpora(path, (file.name for file in supervisions))
    return SupervisionList(str(pairs[0][0]), pairs[0][1].name)


def kind_of(file: Path) -> str | None:
    """`RECORDINGS` or `SUPERVISIONS`, by the keys in the opening rows. Cuts and features have some of the same."""
    keys = set(_KEY.findall(head_of(file)))
    if keys & {b"supervisions", b"recording", b"storage_type"}:
        return None
    if keys >= {b"recording_id", b"start"}:
        return SUPERVISIONS
    return RECORDINGS if keys >= {b"sources", b"sampling_rate"} else None


def _split(file: Path) -> str:
    """What the names of a pair have in common."""
    return KIND_IN_NAME.sub("", JSON_NAME.sub("", file.name))


def _key(row: dict[str, Any], name: str) -> str:
    """A recording's id in quotes, with any character that cannot be stored escaped."""
    return repr(as_name(name, row.get(name)))

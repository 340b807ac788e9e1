"""From a cut to an utterance."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass
from typing import Any

from asrdata.audio.transform import Transform
from asrdata.errors import DataError
from asrdata.formats.lhotse import mixed
from asrdata.formats.lhotse.schema import parsed_cut
from asrdata.formats.lhotse.transcript import described, transcript_of
from asrdata.formats.lhotse.transforms import transform_in
from asrdata.formats.shared.listing import Listed, Listing, Utterance
from asrdata.formats.shared.rows import as_name, as_seconds, json_rows, parse_row
from asrdata.formats.shared.table import BadRow
from asrdata.model.sample import Sample
from asrdata.model.source import Note
from asrdata.stages.decode import OWN_CHANNEL
from asrdata.stages.edits import with_transform
from asrdata.storage.folders import Root
from asrdata.storage.table import malformed, unsupported


@dataclass(frozen=True)
class CutList(Listing):
    stored_name = "CutList"
    searches = True

    def rows(self, database: sqlite3.Connection) -> Listed:
        for line, content in json_rows(self.path):
            try:
                cut, notes = read_cut(line, parse_row(content))
            except DataError as error:
                yield BadRow.of(error, line)
                continue
            yield from noted(cut, notes)

    def complete(self, sample: Sample, detail: Any) -> Sample:
        return with_transform(sample, Transform(*detail))

    def combine(self, sample: Sample, detail: Any, root: Root) -> Sample:
        return mixed.with_mix(sample, detail, root)


def noted(cut: Utterance, notes: list[str]) -> Listed:
    yield from (Note(note, f"line {cut.line} ({cut.id!r})") for note in notes)
    yield cut


def read_cut(line: int, row: dict[str, Any], *, in_shar: bool = False) -> tuple[Utterance, list[str]]:
    """The cut, and notes on how its text may differ from what is spoken in it.

    In Shar the audio has been cut, transformed and reduced to the cut's channels already.
    """
    if (kind := row.get("type", "MonoCut")) in mixed.KINDS:
        if in_shar:
            raise unsupported(f"a {kind} in Shar", "read it with lhotse_cuts")
        return mixed.read_mix(line, row)
    cut, recording = parsed_cut(row, kind)
    if not (duration := as_seconds("duration", cut.duration)):
        raise malformed("duration is 0")
    own, segments, notes = transcript_of(cut, in_shar=in_shar)
    text, language, fields = described(own, cut.custom, row.get("supervisions", []), duration)
    fields["recording_id"] = recording.id
    name, offset, transform, key, rate = "", None, None, as_name("id", cut.id), recording.sampling_rate
    if not in_shar:
        (name, channel), start = recording.file_of(cut.channel), as_seconds("start", cut.start)
        offset, transform = recording.offset_of(start, duration), transform_in(recording, start, duration)
        if channel is not None:
            fields[OWN_CHANNEL] = channel
    return Utterance(line, key, name, text, fields, language, offset, duration, rate, 0, transform, segments), notes

"""From a cut to an utterance."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass
from typing import Any

import msgspec

from asrdata.audio.transform import Transform
from asrdata.errors import DataError
from asrdata.formats.lhotse.transforms import combined
from asrdata.formats.shared.listing import Listed, Listing, Utterance
from asrdata.formats.shared.rows import as_name, as_seconds, json_rows, parse_row
from asrdata.formats.shared.table import BadRow
from asrdata.model.sample import Sample
from asrdata.model.source import Note
from asrdata.stages.decode import OWN_CHANNEL
from asrdata.stages.edits import with_transform
from asrdata.storage.locations import PIPE
from asrdata.storage.table import malformed, unsupported

_OVERHANG = "supervision beyond its cut"
_NEIGHBOUR = "text of a neighbouring supervision left out"
_SAME_SECONDS = 1e-5
_OVERHANG_SECONDS = 0.02
"""A supervision that passes the edge of its cut by more than this is no rounding error."""


class _Source(msgspec.Struct):
    type: str
    channels: list[int]
    source: str


class _Recording(msgspec.Struct):
    id: str | int
    sources: list[_Source]
    sampling_rate: int
    duration: float
    transforms: list[dict[str, Any]] | None = None


class _Supervision(msgspec.Struct):
    start: float
    duration: float
    text: str | None = None
    language: str | None = None
    speaker: str | int | None = None
    gender: str | None = None
    custom: dict[str, Any] | None = None
    alignment: Any = None

    def __post_init__(self) -> None:
        """Libriheavy has its text only in `custom.texts`: first the book's, and then a recogniser's."""
        texts = (self.custom or {}).get("texts")
        if self.text is None and isinstance(texts, list) and texts and isinstance(texts[0], str):
            self.text = texts[0]


class _Cut(msgspec.Struct):
    id: str | int
    start: float
    duration: float
    channel: int | list[int]
    supervisions: list[_Supervision] = []
    recording: _Recording | None = None
    custom: dict[str, Any] | None = None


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
            yield from (Note(note, f"line {line} ({cut.id!r})") for note in notes)
            yield cut

    def complete(self, sample: Sample, detail: Any) -> Sample:
        return with_transform(sample, Transform(*detail))


def read_cut(line: int, row: dict[str, Any], *, in_shar: bool = False) -> tuple[Utterance, list[str]]:
    """The cut, and notes on how its text may differ from what is spoken in it.

    In Shar the audio has been cut, transformed and reduced to the cut's channels already.
    """
    cut = _checked(row)
    if (recording := cut.recording) is None:
        raise unsupported(f"the cut {cut.id!r} has no recording, and reading Lhotse's features")
    if not (duration := as_seconds("duration", cut.duration)):
        raise malformed("duration is 0")
    parts, notes = _own_supervisions(cut)
    text, language, fields = _transcript(cut, parts, row)
    fields["recording_id"] = recording.id
    name, offset, transform, key, rate = "", None, None, as_name("id", cut.id), recording.sampling_rate
    if not in_shar:
        name, start = _audio(cut, recording, fields), as_seconds("start", cut.start)
        offset = start if start or abs(duration - recording.duration) > _SAME_SECONDS else None
        if recording.transforms:
            transform = combined(recording.transforms, rate, start, duration)
    return Utterance(line, key, name, text, fields, language, offset, duration, rate, detail=transform), notes


def _checked(row: dict[str, Any]) -> _Cut:
    if (kind := row.get("type", "MonoCut")) not in ("MonoCut", "MultiCut", "Cut"):
        raise unsupported(f"a cut of type {kind!r:.40}", "only MonoCut and MultiCut are")
    if "sources" in row or "recording_id" in row:
        raise unsupported("a manifest of recordings or supervisions in place of cuts", "give corpus its local path")
    try:
        return msgspec.convert(row, _Cut, strict=False)
    except msgspec.ValidationError as error:
        raise malformed(f"it is not a cut: {error}") from None


def _own_supervisions(cut: _Cut) -> tuple[list[_Supervision], list[str]]:
    """The supervisions that describe the cut, in order of time, and the notes on them.

    One that lies mostly outside belongs to a neighbour, unless the cut has no other text: it is then a window of it.
    """

    def outside(each: _Supervision) -> float:
        return max(-each.start, 0) + max(each.start + each.duration - cut.duration, 0)

    def overhangs(each: _Supervision) -> bool:
        return max(-each.start, each.start + each.duration - cut.duration) > _OVERHANG_SECONDS

    parts, notes = sorted(cut.supervisions, key=lambda each: each.start), []
    inside = [each for each in parts if outside(each) <= each.duration / 2 + _SAME_SECONDS]
    if len(inside) < len(parts) and any(each.text for each in inside):
        if sum(bool(each.text) for each in inside) < sum(bool(each.text) for each in parts):
            notes.append(_NEIGHBOUR)
        parts = inside
    if any(each.text and overhangs(each) for each in parts):
        notes.append(_OVERHANG)
    return parts, notes


def _transcript(
    cut: _Cut, parts: list[_Supervision], row: dict[str, Any]
) -> tuple[str | None, str | None, dict[str, Any]]:
    """Join the supervisions' texts. Keep a language, speaker or gender if all agree on it."""

    def shared(name: str) -> str | None:
        values = {getattr(each, name) for each in parts}
        return str(*values) if len(values) == 1 and None not in values else None

    only = parts[0] if len(parts) == 1 else None
    fields = ((only and only.custom) or {}) | (cut.custom or {})
    fields |= {name: value for name in ("speaker", "gender") if (value := shared(name))}
    is_plain = only and not only.alignment and abs(only.start) + abs(only.duration - cut.duration) < _SAME_SECONDS
    if len(cut.supervisions) > 1 or (parts and not is_plain):
        fields["supervisions"] = row["supervisions"]
    texts = [each.text for each in parts if each.text is not None]
    return " ".join(texts) if texts else None, shared("language"), fields


def _audio(cut: _Cut, recording: _Recording, fields: dict[str, Any]) -> str:
    channels = cut.channel if isinstance(cut.channel, list) else [cut.channel]
    source = next((each for each in recording.sources if set(channels) <= set(each.channels)), None)
    if source is None or (len(channels) != 1 and channels != source.channels):
        raise unsupported(f"a cut of the channels {channels}, which are neither one nor all of one source's,")
    if len(channels) < len(source.channels):
        fields[OWN_CHANNEL] = source.channels.index(channels[0])
    if source.type not in ("file", "url", "command"):
        raise unsupported(f"a source of type {source.type!r:.40}", "use lhotse_shar" if source.type == "shar" else "")
    name = as_name("source", source.source)
    return PIPE + name if source.type == "command" else name

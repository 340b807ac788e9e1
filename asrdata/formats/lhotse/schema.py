"""The parts of Lhotse's manifests that are read, and the file that a recording names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from asrdata.formats.shared.rows import as_name
from asrdata.storage.locations import PIPE
from asrdata.storage.table import malformed, unsupported

SAME_SECONDS = 1e-5
IN_SHAR = "shar"
"""The type of a source, or of an array's storage, that is a member of a Shar's tar."""

_T = TypeVar("_T")


class Source(msgspec.Struct):
    type: str
    channels: list[int]
    source: str


class Recording(msgspec.Struct):
    id: str | int
    sources: list[Source]
    sampling_rate: int
    duration: float
    transforms: list[dict[str, Any]] | None = None

    def file_of(self, channel: int | list[int]) -> tuple[str, int | None]:
        """The file that has these channels. If it has others too, also which of its own is meant."""
        channels = channel if isinstance(channel, list) else [channel]
        source = next((each for each in self.sources if set(channels) <= set(each.channels)), None)
        if source is None or (len(channels) != 1 and channels != source.channels):
            raise unsupported(f"a cut of the channels {channels}, which are neither one nor all of one source's,")
        if source.type not in ("file", "url", "command"):
            remedy = "use lhotse_shar" if source.type == IN_SHAR else ""
            raise unsupported(f"a source of type {source.type!r:.40}", remedy)
        name = as_name("source", source.source)
        own = source.channels.index(channels[0]) if len(channels) < len(source.channels) else None
        return PIPE + name if source.type == "command" else name, own

    def offset_of(self, start: float, duration: float) -> float | None:
        """None for a span that is the whole recording."""
        return start if start or abs(duration - self.duration) > SAME_SECONDS else None


class Supervision(msgspec.Struct):
    start: float
    duration: float
    id: Any = None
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

    def spans(self, seconds: float) -> bool:
        """Whether it starts and ends with a cut that is that long."""
        return abs(self.start) + abs(self.duration - seconds) < SAME_SECONDS


class Cut(msgspec.Struct):
    """A `MonoCut` or a `MultiCut`."""

    id: str | int
    start: float
    duration: float
    channel: int | list[int]
    supervisions: list[Supervision] = []
    recording: Recording | None = None
    custom: dict[str, Any] | None = None


def parsed(value: Any, kind: type[_T], noun: str = "a cut") -> _T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise malformed(f"it is not {noun}: {error}") from None


def parsed_cut(row: Mapping[str, Any], kind: object) -> tuple[Cut, Recording]:
    if kind not in ("MonoCut", "MultiCut", "Cut"):
        raise unsupported(f"a cut of type {kind!r:.40}")
    if "sources" in row or "recording_id" in row:
        raise unsupported("a manifest of recordings or supervisions in place of cuts", "give corpus its local path")
    if (cut := parsed(row, Cut)).recording is None:
        raise unsupported(f"the cut {cut.id!r} has no recording, and reading Lhotse's features")
    return cut, cut.recording

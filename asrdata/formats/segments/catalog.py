"""The index of some files of segments: for each name of a recording, its segments with their words."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from cytoolz import groupby
from msgspec.structs import replace

from asrdata.errors import DataError, encodable, listing
from asrdata.formats.segments.files import format_of
from asrdata.formats.segments.folders import fitting, own_parts, stored_folder
from asrdata.formats.segments.gathering import Claim, Gathered
from asrdata.formats.segments.nist import channel_index
from asrdata.formats.segments.timed import Timed
from asrdata.formats.shared.stored_segments import Handle, store_segments
from asrdata.model.segments import Segment, text_of
from asrdata.model.words import with_words
from asrdata.storage.index import Index, Store, named, open_index, scratch_database

AMBIGUOUS = "ambiguous segments"
_FEW_URLS = 16
_MOST_SHOWN = 10
_BY_DETAIL = ("json", "vtt", "srt")


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What the files have for one recording."""

    file: int | None
    """The number of the file of its segments."""
    words_file: int | None
    handle: Handle = (0, b"")
    channels: dict[int, Handle] | None = None
    """Each channel's own, if a file tells them apart. It is empty if their labels are of no known kind."""
    is_open: bool = False
    """The last segment has no end."""
    fault: tuple[str, str | None] | None = None
    """A message and a reason."""


Entries = dict[str, Entry]
"""The recordings of one name, by the own parts of their folders."""


def open_catalog(paths: Sequence[str], words: Sequence[str]) -> Index:
    """The files are numbered in that order. The summary has some `strays`: see `Gathered.strays`."""
    files = (*paths, *words)

    def build(store: Store, work: Path) -> dict[str, Any]:
        with scratch_database(work) as database:
            gathered = Gathered(database, files)
            for name, claims in gathered.claims():
                by_role = groupby(lambda each: each.file >= len(paths) or format_of(files[each.file]) == "ctm", claims)
                store(_entries(store, gathered, by_role.get(False, []), by_role.get(True, [])), named(name))
            return {"strays": gathered.strays(_MOST_SHOWN)}

    watched, others = (files, ()) if len(files) <= _FEW_URLS else ((), files)
    return open_index(("segments", len(paths)), watched, others, build)


def find_entries(index: Index, names: Sequence[str]) -> dict[str, Entries]:
    found = index.find(list(map(named, names)), Entries)
    return {name: entries for name, entries in zip(names, found, strict=True) if entries}


def ambiguous(files: Sequence[str], remedy: str) -> DataError:
    return DataError(encodable(f"{listing(files, 3)} claim one recording: {remedy}"), reason=AMBIGUOUS)


def _entries(store: Store, gathered: Gathered, of_segments: list[Claim], of_words: list[Claim]) -> Entries:
    segments, words = _by_folder(gathered, of_segments), _by_folder(gathered, of_words)
    if not segments:
        return {own: _entry(store, gathered, [], claims) for own, claims in words.items()}
    entries = {}
    for own, claims in segments.items():  # where no folder fits, `_entry` is given rivals, and refuses them
        own_words = next(iter(words.values()), [])
        if len(words) > 1:
            fit = fitting(words, _folder(gathered, claims[0]))
            own_words = of_words[:_MOST_SHOWN] if fit is None else words[fit]
        elif words and len(segments) > 1:
            if (fit := fitting(segments, _folder(gathered, own_words[0]))) is None:
                claims = of_segments[:_MOST_SHOWN]
            elif fit != own:
                own_words = []
        entries[own] = _entry(store, gathered, claims, own_words)
    return entries


def _by_folder(gathered: Gathered, claims: list[Claim]) -> dict[str, list[Claim]]:
    if len(claims) <= 1:
        return {"": claims} if claims else {}
    groups = groupby(lambda claim: _folder(gathered, claim), claims)
    best = ([claim for claim in group if claim.is_exact] or group for group in groups.values())
    return dict(zip(own_parts(list(groups)), best, strict=True))


def _folder(gathered: Gathered, claim: Claim) -> str:
    """That of the file, and then any that its lines give."""
    return f"{stored_folder(gathered.files[claim.file])}/{os.path.dirname(claim.recording)}".rstrip("/")


def _entry(store: Store, gathered: Gathered, of_segments: list[Claim], of_words: list[Claim]) -> Entry:
    entry = Entry(of_segments[0].file if of_segments else None, of_words[0].file if of_words else None)
    try:
        (entry.file, timed), (entry.words_file, timed_words) = _read(gathered, of_segments), _read(gathered, of_words)
    except DataError as error:
        return replace(entry, fault=(str(error), error.reason))
    segments = {label: _joined(each) for label, each in timed.items()}
    words = {label: _words(each) for label, each in timed_words.items()}
    own, own_words = _by_channel(gathered, entry.file, segments), _by_channel(gathered, entry.words_file, words)
    channels = {} if own is None and own_words is None else _channels(segments, words, own, own_words)
    # Where both are told apart, a word stays out of the other channel's segments.
    whole = _all(channels) if own and own_words else _rejoined(_all(segments), _all(words))
    entry.handle, entry.is_open = store_segments(store, whole), any(each.end == math.inf for each in whole)
    if own is not None or own_words is not None:
        entry.channels = {index: store_segments(store, each) for index, each in channels.items()}
    return entry


def _read(gathered: Gathered, claims: list[Claim]) -> tuple[int | None, dict[str, Timed]]:
    """The file and the content of the one claim. Whisper writes a text in several formats, of which one is taken."""
    if len(claims) <= 1:
        return (claims[0].file, gathered.read(claims[0])) if claims else (None, {})
    files = [gathered.files[claim.file] for claim in claims]
    by_format = dict(zip(map(format_of, files), claims, strict=True))
    if len(by_format) == len(claims) and set(by_format) <= set(_BY_DETAIL) and len(set(map(stored_folder, files))) == 1:
        copies = [(by_format[kind].file, gathered.read(by_format[kind])) for kind in _BY_DETAIL if kind in by_format]
        if len({"".join((text_of(content[""].segments) or "").split()) for _, content in copies}) == 1:
            return copies[0]
    raise ambiguous(files, "name only one of them, or give the one with the word timings as words=")


def _joined(timed: Timed) -> list[Segment]:
    return with_words(*timed) if timed.words else timed.segments


def _words(timed: Timed) -> list[Segment]:
    """A file's words. A segment that has none counts as one."""
    if timed.words:
        return timed.words
    return [word for segment in timed.segments for word in segment.words or (segment,)]


def _rejoined(segments: list[Segment], words: list[Segment]) -> list[Segment]:
    """The segments with these words in place of their own."""
    return with_words((replace(each, words=()) for each in segments), words) if words else segments


def _all(channels: dict[Any, list[Segment]]) -> list[Segment]:
    return [each for segments in channels.values() for each in segments]


def _by_channel(
    gathered: Gathered, file: int | None, by_label: dict[str, list[Segment]]
) -> dict[int, list[Segment]] | None:
    """The same by index. None if the file does not tell channels apart, and empty if its labels give no indexes."""
    labels = gathered.channels.get(-1 if file is None else file, set())
    indexes = [channel_index(label, first=0 if "0" in labels else 1) for label in by_label]
    if not labels and not any(index and index > 0 for index in indexes):  # a lone 0, 1 or A only fills the column
        return None
    result: dict[int, list[Segment]] = {}
    for index, segments in zip(indexes, by_label.values(), strict=True):
        if index is None:
            return {}
        result.setdefault(max(index, 0), []).extend(segments)
    return result or None


def _channels(
    segments: dict[str, list[Segment]],
    words: dict[str, list[Segment]],
    own: dict[int, list[Segment]] | None,
    own_words: dict[int, list[Segment]] | None,
) -> dict[int, list[Segment]]:
    """Each channel's segments with their words, where at least one of the two is told apart."""
    if own == {} or own_words == {}:
        return {}
    result = {}
    for index in sorted({0, 1, *(own or ()), *(own_words or ())}):
        held = _all(segments) if own is None else own.get(index, [])
        result[index] = _rejoined(held, _all(words) if own_words is None else own_words.get(index, []))
        if own_words is None:  # a word outside these segments may be the other channel's
            spans = {(each.start, each.end) for each in held}
            result[index] = [each for each in result[index] if (each.start, each.end) in spans]
    return result

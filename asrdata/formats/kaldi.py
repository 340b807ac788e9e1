"""Kaldi's data folders."""

from __future__ import annotations

import functools
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from asrdata.audio.decode import locate, open_recording
from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.formats.shared.listing import FolderListing, Listed, Lookup, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import has
from asrdata.formats.shared.rows import as_name, as_seconds, as_span
from asrdata.formats.shared.table import BadRow
from asrdata.model.registry import SOURCES
from asrdata.model.sample import Origin, Sample
from asrdata.model.source import Note
from asrdata.storage.ark import ark_entry
from asrdata.storage.blob import FileBlob, Slice
from asrdata.storage.folders import Root
from asrdata.storage.index import Store, open_index
from asrdata.storage.locations import PIPE, is_local
from asrdata.storage.patterns import Paths, local_paths
from asrdata.storage.table import SPACES, check_encoding, malformed, read_keyed, unsupported

_FILES = ("wav.scp", "segments", "text", "utt2spk", "utt2lang", "spk2gender", "utt2dur", "reco2dur")
_BY_UTTERANCE = ("text", "utt2spk", "utt2lang", "utt2dur")
_IN_ARK = re.compile(r"(.+):([0-9]{1,18})")
_SPECIFIER = re.compile(r"^(ark|scp)[,:]|:[0-9]+\[.*\]$")
_REMOTE_ARK = re.compile(r"\.ark:[0-9]+$")


@SOURCES.add_built_in
def kaldi(path: Paths, *, encoding: str = "utf-8") -> Pipeline:
    """Read Kaldi data folders.

    A sample's id is the utterance's. Only `wav.scp` is required.

    - `wav.scp` has paths, URLs, commands that end in `|`, or offsets in a local ark, such as `wav.ark:17`. Commands
      need the option `allow_pipes`.
    - `segments` cuts the recordings, and gives `fields["recording_id"]`. An end of -1 is the recording's end. A channel
      column is refused.
    - `text` must have every utterance and no other. An id alone has the text `""`.
    - `utt2spk`, `spk2gender` and `utt2lang` give `fields["speaker"]`, `fields["gender"]` and `language`.
    - `utt2dur` and `reco2dur` save reading headers and running commands.

    The files need not be sorted. An id that is on two lines of a file is an error. In `text` and the `utt2` files, a
    no-break or ideographic space also ends an id, unless an utterance's id holds it.

    An ark's entries are WAV, as Kaldi's `wav-copy` writes them, or audio files as kaldiio writes them for ESPnet's
    `wav.ark` and `flac.ark`. The stored index holds where each lies, and is built again when an ark changes. Matrices,
    and ranges such as `wav.ark:17[0:99]`, are refused. `corpus` lists the rules that the layouts share.

    Args:
        path: A local folder with `wav.scp`, a pattern or a list of them.
        encoding: The text encoding of its files.

    Examples:
        ```py
        ad.kaldi("data/train").options(allow_pipes=True)
        ```
    """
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
        root, spaced_ids = self.root(), functools.cache(lambda: self._spaced_ids(main, Lookup(database)))

        def is_id(key: str) -> bool:
            return spaced_ids().get(key) is not None

        for name in self.names:
            if name != main:
                rows = self._load(name, tables[name], is_id if name in _BY_UTTERANCE else None)
                yield from (row for row in rows if isinstance(row, BadRow))
        for row in self._load(main, tables[main]):
            yield row if isinstance(row, BadRow) else self._joined(tables, main, root, *row)
        for line, key in tables["text"].unused() if "text" in tables else ():
            yield BadRow(line, f"{key!r} is not in {main}", "text without audio", self.names.index("text"))
        for line, key in tables["wav.scp"].unused() if main == "segments" else ():
            yield Note("recording without a segment", f"wav.scp line {line} ({key!r})")

    def complete(self, sample: Sample, detail: Any) -> Sample:
        """Narrow the source from an ark to its entry."""
        position, start, length = detail
        assert sample.source is not None
        origin = sample.origin or Origin()
        sample.origin = msgspec.structs.replace(origin, member=f"{origin.member}:{position}")
        sample.source = Slice(sample.source, start, length)
        return sample

    def archives(self) -> list[str]:
        def build(store: Store, work: Path) -> dict[str, Any]:
            entries = (entry for _, _, entry in read_keyed(script, self.encoding))
            return {"arks": list(dict.fromkeys(found[1] for found in map(_in_ark, entries) if found))}

        script, root = self.folder + "wav.scp", self.root()
        names = open_index(("arks", self.encoding), [script], (), build).summary["arks"]
        return [path for name in names if os.path.isfile(path := root.locate(name, None))]

    def _spaced_ids(self, main: str, ids: Lookup) -> Lookup:
        """The ids that hold an unusual space, as one that was made from a file's name may."""
        for _, key, _ in read_keyed(self.folder + main, self.encoding):
            if SPACES.search(key):
                ids.add(key)
        return ids

    def _load(
        self, name: str, table: Lookup, is_id: Callable[[str], bool] | None = None
    ) -> Iterator[tuple[int, str, str] | BadRow]:
        for line, key, value in read_keyed(self.folder + name, self.encoding, is_id):
            if table.add(key, line, value):
                yield line, key, value
            else:
                yield BadRow(line, f"{key!r} is on an earlier line too", "duplicate name", self.names.index(name))

    def _joined(
        self, tables: dict[str, Lookup], main: str, root: Root, line: int, key: str, value: str
    ) -> Utterance | BadRow:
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
        row = Utterance(line, key, name, text, fields, look("utt2lang", key) or None, offset, duration, file=file)
        return _from_ark(row, found[1], int(found[2]), root) if (found := _in_ark(name)) else row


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
    if is_local(entry) and _SPECIFIER.search(entry):
        raise unsupported(f"the specifier or range {entry!r:.80}", "give a file, an offset in an ark, or a command")
    if not is_local(entry) and _REMOTE_ARK.search(entry):
        raise unsupported(f"an ark at a URL ({entry!r:.80})", "download it")
    return entry


def _in_ark(entry: str) -> re.Match[str] | None:
    """The ark and the position, if the entry is such as `wav.ark:17`."""
    return _IN_ARK.fullmatch(entry) if entry[-1:].isdigit() and is_local(entry) else None


def _from_ark(row: Utterance, ark: str, position: int, root: Root) -> Utterance | BadRow:
    """The row with the bytes of its entry, and with its duration, which no header of the whole file can give."""
    try:
        entry = ark_entry(FileBlob(root.locate(ark, None)), position)
        if row.duration is None:
            recording = open_recording(entry)
            rate = recording.sample_rate
            row = row._replace(duration=locate(recording, row.offset, None).length / rate, sample_rate=rate)
    except StorageError:
        raise
    except DataError as error:
        return BadRow(row.line, f"{row.name!r}: {error}", error.reason or "damaged audio", row.file)
    return row._replace(name=ark, detail=(position, entry.start, entry.length))

"""LJ Speech, and corpora in its layout."""

from __future__ import annotations

import os
import sqlite3
from dataclasses import dataclass, replace

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.shared.finder import is_there
from asrdata.formats.shared.header import NAME_HEADINGS, heading
from asrdata.formats.shared.listing import Listed, Listing, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import METADATA_CSV, file_recogniser
from asrdata.formats.shared.table import BadRow
from asrdata.formats.table.columns import SPEAKERS, TEXTS, Columns
from asrdata.formats.table.listing import Table
from asrdata.formats.table.options import TableOptions
from asrdata.model.registry import SOURCES
from asrdata.storage.folders import audio_named
from asrdata.storage.locations import beside
from asrdata.storage.patterns import Paths, local_paths
from asrdata.storage.table import check_encoding, malformed, read_text, unescaped


@SOURCES.add_built_in
def ljspeech(root: Paths, *, encoding: str = "utf-8") -> Pipeline:
    """Read LJ Speech, or a corpus in its layout.

    `metadata.csv` has lines of `id|text|normalized text`, in which quotes are text. The third column becomes
    `fields["normalized_text"]`. A list with other columns, such as Piper's `id|speaker|text`, is read as `table` reads
    it. The audio is in `wavs/` or beside the list, and is also found after conversion to WAV, FLAC, MP3, Opus or Ogg.

    The folder is listed when `ljspeech` is called, so call it again after adding audio. `corpus` lists the rules that
    the layouts share.

    Args:
        root: A local folder with `metadata.csv`, or the list itself; a pattern or a list of them.
        encoding: The text encoding of the list.

    Examples:
        ```py
        ad.ljspeech("LJSpeech-1.1")
        ```
    """
    check_encoding(encoding)
    tables = (os.path.join(path, "metadata.csv") if os.path.isdir(path) else path for path in local_paths(root))
    return loose((_listing(table, encoding) for table in tables), encoding)


def _listing(path: str, encoding: str) -> Listing:
    own, general = _Metadata(path, encoding), Table(path, TableOptions(separator="|", encoding=encoding))
    try:
        reading = general.opening()
    except (ConfigError, DataError):
        return own  # whose rows say what is wrong
    starts_above_wavs = own.folder != general.folder and any(is_there(general.folder, n) for n in reading.names())
    is_elsewhere = not any(is_there(own.folder, audio_named(own.folder, n, ".wav")) for n in reading.names())
    if _has_text_second(reading.columns) and not (is_elsewhere and (starts_above_wavs or own.folder == general.folder)):
        return own
    try:
        reading.text  # noqa: B018
    except ConfigError:
        if not _has_text_second(reading.columns):
            raise
        return replace(general, options=replace(general.options, text=1))
    return general


def _has_text_second(columns: Columns) -> bool:
    if len(columns.keys) < 3:
        return True
    if (usual := columns.usual(TEXTS)) is not None:
        return usual == columns.keys[1] or columns.keys[1].endswith(("text", "transcript", "transcription"))
    first, second, third = columns.keys[:3]
    possible = columns.possible_texts([first])
    may_be_name = columns.repeats(second) or columns.are_names_beside(second, third)
    is_a_name = may_be_name and third in possible and not columns.repeats(third)
    return not possible or (second in possible and not is_a_name)


recognise = file_recogniser(ljspeech, METADATA_CSV, rb"(?m)^[^|,\t\n]+\|")


@dataclass(frozen=True)
class _Metadata(Listing):
    encoding: str

    stored_name = "_Metadata"
    covers_folder = True

    @property
    def folder(self) -> str:
        return wavs if os.path.isdir(wavs := beside(self.path) + "wavs/") else beside(self.path)

    def rows(self, database: sqlite3.Connection) -> Listed:
        """Split the lines at bars. The file is not CSV: its quotes are text, and many are never closed."""
        folder, started, has_speakers = self.folder, False, False
        for number, line in read_text(self.path, self.encoding):
            key, *texts = map(unescaped, line.rstrip("\r\n").split("|"))
            if not line.strip("| \t\r\n"):
                continue
            name = audio_named(folder, key := key.strip(), ".wav")
            if not started and (not any(texts) or heading(key) in NAME_HEADINGS) and not os.path.isfile(folder + name):
                has_speakers = len(texts) > 1 and heading(texts[1]) in SPEAKERS
                continue  # a title or a header
            started = True
            if key and texts and not any(texts[2:]):
                fields = {"normalized_text": texts[1]} if len(texts) > 1 else {}
                if has_speakers and fields:
                    fields["speaker"] = texts[1]
                yield Utterance(number, key, name, texts[0], fields)
            else:
                yield BadRow.of(malformed(f"it is not id|text or id|text|normalized: {line.strip()!r:.80}"), number)
        if not started:
            raise DataError(f"{self.path} has no line of id|text. For a table with a header, use audiofolder")

"""LibriSpeech, and corpora in its layout."""

from __future__ import annotations

import os
import re
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.shared.listing import FolderListing, Listed, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import has, several_corpora
from asrdata.model.registry import SOURCES
from asrdata.storage.folders import audio_named, walk
from asrdata.storage.patterns import Paths, local_paths
from asrdata.storage.table import check_encoding, read_keyed

_TRANSCRIPTS = ".trans.txt"


@SOURCES.add_built_in
def librispeech(root: Paths, *, encoding: str = "utf-8") -> Pipeline:
    """Read subsets of LibriSpeech, or a corpus in its layout.

    It reads each `*.trans.txt` below a subset's folder, with the audio beside it. The audio is also found after
    conversion to WAV, FLAC, MP3, Opus or Ogg. A sample's id is the utterance's, and `fields` has `speaker` and
    `chapter`.

    The folders are listed when `librispeech` is called, so call it again after adding audio. `corpus` lists the rules
    that the layouts share.

    Args:
        root: A subset's local folder, a pattern or a list of them. A folder of several subsets is refused, with their
            names.
        encoding: The text encoding of the transcripts.

    Examples:
        ```py
        ad.librispeech("LibriSpeech/train-*")
        ```
    """
    check_encoding(encoding)
    listings = []
    for folder in local_paths(root):
        if not (names := tuple(name for name in walk(folder) if name.endswith(_TRANSCRIPTS))):
            raise ConfigError(f"there is no *{_TRANSCRIPTS} in or below the folder {folder}")
        if len(subsets := sorted({"/".join(name.split("/")[:-3]) or "." for name in names})) > 1:
            raise several_corpora(folder, subsets)
        listings.append(_Subset(folder, names, encoding))
    return loose(listings, encoding)


def recognise(path: Path) -> Pipeline | None:
    return librispeech(path) if has(path, *(f"{'*/' * depth}*{_TRANSCRIPTS}" for depth in range(4))) else None


@dataclass(frozen=True)
class _Subset(FolderListing):
    encoding: str

    stored_name = "_Subset"
    covers_folder = True

    def rows(self, database: sqlite3.Connection) -> Listed:
        for file, name in enumerate(self.names):
            for line, key, text in read_keyed(self.folder + name, self.encoding):
                parts = re.fullmatch(r"(?P<speaker>[^-]+)-(?P<chapter>[^-]+)-[^-]+", key)
                audio = audio_named(self.folder, os.path.join(os.path.dirname(name), key), ".flac")
                yield Utterance(line, key, audio, text, parts.groupdict() if parts else {}, file=file)

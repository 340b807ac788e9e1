"""NIST's STM files, as in TED-LIUM: a line for each segment of a recording."""

from __future__ import annotations

import os
import re
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import DataError
from asrdata.formats.segments.nist import COMMENT, StmLine
from asrdata.formats.shared.finder import Finder
from asrdata.formats.shared.listing import FolderListing, Listed, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import SPLIT_NAME, files_named
from asrdata.formats.shared.rows import as_span, segment_id
from asrdata.formats.shared.table import BadRow
from asrdata.stages.decode import OWN_CHANNEL
from asrdata.stages.select import SkipMarked
from asrdata.storage.table import read_text

_NAME = re.compile(r"\.stm$", re.I)
_CHANNELS = {"1": 0, "A": 0, "2": 1, "B": 1}


def recognise(path: Path) -> Pipeline | None:
    files = files_named(path, _NAME) or files_named(path / "stm", _NAME)
    if not files:
        return None
    folder = Path(os.path.abspath(files[0].parent))
    root = folder.parent if folder.name == "stm" else folder
    names = tuple(os.path.relpath(folder / file.name, root) for file in files)
    return loose([_Stm(str(root), names, covers=path.is_dir())], "stm").then(SkipMarked())


@dataclass(frozen=True)
class _Stm(FolderListing):
    covers: bool

    @property
    def covers_folder(self) -> bool:  # type: ignore[override]
        return self.covers

    def rows(self, database: sqlite3.Connection) -> Listed:
        finder = Finder(self.folder, database)
        for file, path in enumerate(self.files):
            for number, line in read_text(path, "utf-8"):
                if (line := line.strip()) and not line.startswith(COMMENT):
                    try:
                        yield self._segment(line, finder)._replace(line=number, file=file)
                    except DataError as error:
                        yield BadRow.of(error, number, file)

    def _segment(self, line: str, finder: Finder) -> Utterance:
        recording, channel, speaker, start, end, labels, text = cells = StmLine.of(line)
        offset, duration = as_span(start, end)
        fields = {"speaker": speaker, "recording_id": recording, OWN_CHANNEL: _CHANNELS.get(channel.upper())}
        fields["labels"] = labels if labels != "NA" else None
        fields["split"] = split if SPLIT_NAME.fullmatch(split := os.path.basename(self.path)) else None
        fields["_skipme"] = cells.is_ignored or None
        fields = {key: value for key, value in fields.items() if value is not None}
        name = segment_id(recording, offset, duration)
        return Utterance(None, name, finder.find(recording), text, fields, offset=offset, duration=duration)

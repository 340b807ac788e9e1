"""fairseq's manifests: a root, then a path and a length on each line. The texts are the lines of another file."""

from __future__ import annotations

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import DataError
from asrdata.formats.shared.peek import file_recogniser
from asrdata.formats.table import from_tables
from asrdata.formats.table.listing import Table
from asrdata.formats.table.options import TableOptions
from asrdata.formats.table.records import Records
from asrdata.storage.table import read_text


@dataclass(frozen=True, kw_only=True)
class _Manifest(Table):
    texts: str | None

    @property
    def files(self) -> tuple[str, ...]:
        return (self.path, self.texts) if self.texts else (self.path,)

    def records(self) -> Records:
        lines = ((number, line.strip()) for number, line in read_text(self.path, "utf-8") if line.strip())
        _, root = next(lines)
        texts = (text for _, text in read_text(self.texts, "utf-8")) if self.texts else itertools.repeat(None)
        for number, line in lines:
            name, text = line.partition("\t")[0], next(texts, "")
            if text == "":
                raise DataError(f"{self.texts} has fewer lines than {self.path} has clips: line {number} has no text")
            yield number, {"id": name, "audio": os.path.join(root, name), "text": text and self._words(text)}
        if self.texts and any(text and text.strip() for text in texts):
            raise DataError(f"{self.texts} has more lines than {self.path} has clips")

    def _words(self, line: str) -> str:
        """A `.ltr` file spells each word out, and ends it with a bar."""
        is_spelt = str(self.texts).endswith(".ltr")
        return (line.replace(" ", "").replace("|", " ") if is_spelt else line).strip()


def _manifest(path: Path) -> Pipeline:
    beside = (str(path.with_suffix(ending)) for ending in (".wrd", ".txt", ".ltr"))
    return from_tables([_Manifest(str(path), TableOptions(), texts=next(filter(os.path.isfile, beside), None))])


recognise = file_recogniser(_manifest, re.compile(r"\.tsv$", re.I), rb"\A[^\t\n]+\n[^\t\n]+\.\w+\t\d+\r?(\n|\Z)")

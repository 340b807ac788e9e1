"""FLEURS: for each split a TSV without a header, and its clips in a tar or unpacked."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.shared.peek import TABLE_NAME, file_recogniser
from asrdata.formats.table import table
from asrdata.formats.tar_table import tar_table
from asrdata.model.component import Trait
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage

_NAME, _NORMALISED_TEXT = 1, 3
_ROW = rb"\A\W*\d+\t\d+\.wav(\t[^\t\n]*){3}\t\d+\t"


@dataclass(frozen=True)
class _Tag(SampleStage):
    language: str
    split: str

    stored_name = "TagFleurs"
    traits = Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        return sample.replace(language=self.language, fields={"split": self.split})


def _fleurs(path: Path) -> Pipeline:
    split = path.name.partition(".")[0]
    if (folder := path.parent / "audio" / split).is_dir():
        clips = table(path, audio=_NAME, text=_NORMALISED_TEXT, root=folder, separator="\t", header=False)
    elif (tar := folder.with_name(f"{split}.tar.gz")).is_file():
        clips = tar_table(tar, path, name_column=_NAME, text_column=_NORMALISED_TEXT, separator="\t", header=False)
    else:
        raise ConfigError(f"{path} is a table of FLEURS, but neither {folder} nor {tar} is there")
    return clips.then(_Tag(Path(os.path.abspath(path)).parent.name, split))


recognise = file_recogniser(_fleurs, TABLE_NAME, _ROW)

"""Published corpora of audio with text files."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.formats.shared.listing import Utterance
from asrdata.formats.shared.peek import SPLIT_NAME, has, head_of
from asrdata.formats.text_files import Choice, TextFiles, first_pairs, from_folders

_SAMPLES = re.compile(r"^\d+ \d+ ")
"""TIMIT's texts begin with the first and the last sample of the clip."""


def recognise(path: Path) -> Pipeline | None:
    if not path.is_dir():
        return None
    if has(path, "txt/*/*.txt") and has(path, "speaker-info.txt", "*/*/*_mic1.flac"):
        microphone = "_mic1.flac" if has(path, "*/*/*_mic1.flac") else None  # two speakers lack the other one
        return from_folders([_Vctk(str(path), (), Choice("txt", audio_ending=microphone))])
    pairs = first_pairs(path)
    if pairs and all(re.search(r"(^|/)\d+_\d+_\d+_\d+\.(normalized|original)\.txt$", text) for _, text in pairs):
        return from_folders([_LibriTts(str(path), (), Choice(text_ending=".normalized.txt"))])
    if pairs and all(re.match(rb"\d+ \d{4,} ", head_of(path / text)) for _, text in pairs):
        return from_folders([_Timit(str(path), (), Choice())])
    return None


@dataclass(frozen=True)
class _Vctk(TextFiles):
    def describe(self, clip: Utterance) -> Utterance:
        name = os.path.basename(clip.id)
        return clip._replace(id=name, language="en", fields={"speaker": name.partition("_")[0]})


@dataclass(frozen=True)
class _LibriTts(TextFiles):
    def describe(self, clip: Utterance) -> Utterance:
        name = os.path.basename(clip.id)
        fields = dict(zip(("speaker", "chapter"), name.split("_"), strict=False))
        return clip._replace(id=name, language="en", fields=fields | _split(self.folder + clip.id, 3))


@dataclass(frozen=True)
class _Timit(TextFiles):
    def describe(self, clip: Utterance) -> Utterance:
        *_, region, speaker, _ = "", *Path(os.path.abspath(self.folder + clip.id)).parts
        fields = {"speaker": speaker, "region": region} | _split(self.folder + clip.id, 3)
        return clip._replace(text=_SAMPLES.sub("", clip.text or ""), fields=fields)


def _split(path: str, depth: int) -> dict[str, str]:
    """The field for the folder that lies so far above a file, if its name is that of a split."""
    name = "".join(Path(os.path.abspath(path)).parts[-depth - 1 : -depth])
    return {"split": name.lower()} if SPLIT_NAME.fullmatch(name) else {}

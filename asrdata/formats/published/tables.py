"""Published corpora that are one table."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.shared.peek import JSON_NAME, TABLE_NAME, TAR_NAME, file_recogniser, files_named, head_of
from asrdata.formats.table import from_tables
from asrdata.formats.table.columns import Row
from asrdata.formats.table.listing import Table
from asrdata.formats.table.options import TableOptions
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.folders import walk

_NO_SPEECH = ("<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>")
"""GigaSpeech's texts for segments that are not to be trained on or scored."""


@dataclass(frozen=True, kw_only=True)
class _Mls(Table):
    extension: str
    language: str | None
    split: str

    def rows_in(self, record: Row) -> list[Row]:
        speaker, book, _ = record["0"].split("_")
        audio = f"audio/{speaker}/{book}/{record['0']}{self.extension}"
        about = {"speaker": speaker, "book": book, "language": self.language, "split": self.split}
        return [{"id": record["0"], "audio": audio, "text": record["1"], **about}]


def recognise_mls(path: Path) -> Pipeline | None:
    table = path / "transcripts.txt" if path.is_dir() else path
    if not table.is_file() or not re.match(rb"\W*\d+_\d+_\d+\t", head_of(table)):
        return None
    clip = next(filter(AUDIO_NAME.search, walk(str(table.parent / "audio"))), "")
    if not re.fullmatch(r"(\d+)/(\d+)/\1_\2_\d+\.\w+", clip):
        return None
    folder = Path(os.path.abspath(table.parent))
    language = re.match("mls_([a-z]+)", folder.parent.name)
    about = {"extension": Path(clip).suffix, "split": folder.name}
    options = TableOptions(separator="\t", header=False)
    return from_tables([_Mls(str(table), options, language=language[1] if language else None, **about)])


@dataclass(frozen=True, kw_only=True)
class _GigaSpeech(Table):
    language: str | None

    def rows_in(self, record: Row) -> list[Row]:
        recording = {"audio": record["path"], "recording_id": record.get("aid"), "language": self.language}
        return [recording | self._segment(dict(segment)) for segment in record.get("segments", ())]

    def _segment(self, row: Row) -> Row:
        row["text"] = row.pop("text_tn" if "text_tn" in row else "text", None)
        row["subsets"] = [name.strip("{}") for name in row.get("subsets", ())]
        held_out = (name.lower() for name in row["subsets"] if name.startswith(("DEV", "TEST")))
        row["split"] = next(held_out, "train")
        if row.get("speaker") == "N/A":
            del row["speaker"]
        return row | {"_skipme": True} if row["text"] in _NO_SPEECH else row


def _gigaspeech(path: Path) -> Pipeline:
    name = re.search(rb'"dataset"\s*:\s*"(\w+)"', head_of(path))
    language = {b"GigaSpeech": "en", b"WenetSpeech": "zh"}.get(name[1] if name else b"")
    options = TableOptions(offset="begin_time", end="end_time", unit="seconds")
    return from_tables([_GigaSpeech(str(path), options, language=language)])


recognise_gigaspeech = file_recogniser(_gigaspeech, JSON_NAME, rb'(?s)"audios"\s*:\s*\[.*"begin_time"')


@dataclass(frozen=True, kw_only=True)
class _VoxPopuli(Table):
    language: str
    channel: str
    """The folder of the recordings, and the end of their names."""

    def rows_in(self, record: Row) -> list[Row]:
        session = record["session_id"]
        row = {key: value for key, value in record.items() if key not in ("id_", "normed_text", "vad")}
        row |= {"id": f"{session}-{record['id_']}", "text": record["normed_text"], "language": self.language}
        row["audio"] = f"raw_audios/{self.channel}/{session[:4]}/{session}_{self.channel}.ogg"
        if row["speaker_id"] == "None":
            del row["speaker_id"]
        if row["split"] not in ("train", "dev", "test"):
            row["_skipme"] = row.pop("split") or True
        return [row]


def _voxpopuli(path: Path) -> Pipeline:
    language = path.name.partition(".")[0].removeprefix("asr_")
    root = next((each for each in Path(os.path.abspath(path)).parents if (each / "raw_audios").is_dir()), None)
    if root is None:
        raise ConfigError(f"{path} is VoxPopuli's, but there is no raw_audios/ beside it or above it")
    channel = "original" if (root / "raw_audios/original").is_dir() else language
    options = TableOptions(separator="|", header=True, offset="start_time", end="end_time", unit="seconds")
    return from_tables([_VoxPopuli(str(path), options, f"{root}/", language=language, channel=channel)])


recognise_voxpopuli = file_recogniser(_voxpopuli, TABLE_NAME, rb"\A(?=.*\bid_\|)(?=.*\bsession_id\b).*\bnormed_text\b")


@dataclass(frozen=True, kw_only=True)
class _PeoplesSpeech(Table):
    split: str
    subset: str

    def rows_in(self, record: Row) -> list[Row]:
        about = {"recording_id": record["identifier"], "language": "en", "split": self.split, "subset": self.subset}
        clips = zip(*(record["training_data"][key] for key in ("name", "label", "duration_ms")), strict=True)
        return [{"audio": name, "text": text, "duration_ms": length, **about} for name, text, length in clips]


def _peoples_speech(path: Path) -> Pipeline:
    subset = path.name.partition(".")[0]
    root = path.parent / subset if (path.parent / subset).is_dir() else path.parent
    if files_named(root, TAR_NAME) and not any(map(AUDIO_NAME.search, walk(str(root)))):
        raise ConfigError(f"{path} is People's Speech, whose clips are still in tars: unpack those in {root}")
    split = Path(os.path.abspath(path)).parent.name
    return from_tables([_PeoplesSpeech(str(path), TableOptions(), f"{root}/", split=split, subset=subset)])


recognise_peoples_speech = file_recogniser(_peoples_speech, JSON_NAME, rb'"training_data"\s*:\s*\{')

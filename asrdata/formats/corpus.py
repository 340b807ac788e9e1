"""`corpus`, which reads whatever layout it finds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats import (
    audiofolder,
    common_voice,
    deepspeech,
    general,
    hf_parquet,
    kaldi,
    lhotse,
    librispeech,
    ljspeech,
    nemo,
    published,
    reazonspeech,
    tar_table,
    webdataset,
    wenet,
)
from asrdata.formats.conversations.recognise import holds_only_conversations, unless_conversations
from asrdata.formats.conversations.recognise import recognise as recognise_conversations
from asrdata.formats.shared.peek import Recogniser, matches
from asrdata.formats.table.columns import SeveralAudioColumns
from asrdata.model.registry import SOURCES
from asrdata.validation import check_path

_LAYOUTS: dict[str, Recogniser] = {
    "NeMo tars: audio_*.tar with sharded_manifests/ or tarred_audio_manifest.json, also in bucket*/": (
        nemo.recognise_tarred
    ),
    "ReazonSpeech: v2-tsv/<size>.tsv, or <size>.<size>.tsv": reazonspeech.recognise,
    "metadata.csv beside clips/*.tar": tar_table.recognise_clips,
    "a NeMo manifest: .json or .jsonl with audio_filepath": unless_conversations(nemo.recognise_plain),
    "a DeepSpeech CSV: .csv with a wav_filename column": deepspeech.recognise_csv,
    "a feature cache: .h5 or .hdf5": deepspeech.recognise_cache,
    "Lhotse Shar: cuts.*.jsonl.gz with recording.*.tar": lhotse.recognise_shar,
    "Lhotse cuts: .jsonl, .jsonl.gz or .json": lhotse.recognise_cuts,
    "WeNet: a .list of tars, or of JSON with wav": wenet.recognise,
    "Kaldi: wav.scp": kaldi.recognise,
    "Common Voice: clips/ beside .tsv with path and sentence": common_voice.recognise,
    "audiofolder: metadata.csv, .jsonl or .parquet with file_name": audiofolder.recognise,
    "LJ Speech: metadata.csv of id|text": ljspeech.recognise,
    "Hugging Face Parquet: *.parquet, also in data/": unless_conversations(hf_parquet.recognise),
    "WebDataset: tars with audio and text under one key": unless_conversations(webdataset.recognise),
    "LibriSpeech: *.trans.txt, up to three folders down": librispeech.recognise,
    "Lhotse recordings with supervisions: .jsonl, .jsonl.gz or .json": lhotse.recognise_supervisions,
}
"""What each recogniser looks for, in the order in which they are asked. Then come the users' sources, the published
corpora, and last the general readers, so that none takes a corpus from a reader that was there before it."""

_GENERAL = "any table that names audio; audio with text files", "conversations: .jsonl, .json or .parquet with messages"

_MOST_FOLDERS = 100
"""How many subfolders are looked into, to suggest one."""


@SOURCES.add_built_in
def corpus(path: str | os.PathLike[str]) -> Pipeline:
    """The corpus in a local file or folder, in whichever known layout it has."""
    check_path("path", path)
    path = Path(path).expanduser()
    if not path.exists():
        raise ConfigError(f"{path} does not exist. corpus takes one local file or folder")
    folders = [folder for folder in matches(path, "*/") if folder.is_dir()][:_MOST_FOLDERS]
    for recognise in _recognised, _published, _general:
        if (found := recognise(path)) is not None:
            return found
        if choices := [folder.name for folder in folders if _holds_corpus(folder, recognise)]:
            raise ConfigError(f"{path} is no corpus itself; name one of its folders {listing(choices, 20)}")
    lhotse.refuse_uncut(path)
    looked_for = [*_LAYOUTS, *_users_sources(), *published.LAYOUTS, *_GENERAL]
    raise ConfigError(
        f"no corpus was recognised in {path}. {general.what_is_there(path)} Looked for:\n  " + "\n  ".join(looked_for)
    )


def _recognised(path: Path) -> Pipeline | None:
    for recognise in _LAYOUTS.values():
        if (pipeline := recognise(path)) is not None:
            return pipeline
    for source in _users_sources().values():
        if (found := source.recognise(path)) is not None:
            return Pipeline(found)
    return None


def _published(path: Path) -> Pipeline | None:
    return next((found for recognise in published.LAYOUTS.values() if (found := recognise(path)) is not None), None)


def _general(path: Path) -> Pipeline | None:
    """A table, audio with text files, or conversations, which would pass for a table if they name audio."""
    if path.is_file() and holds_only_conversations(path):
        return recognise_conversations(path)
    try:
        if (found := general.recognise(path)) is not None:
            return found
    except SeveralAudioColumns:
        if not holds_only_conversations(path):
            raise
    return recognise_conversations(path)


def _users_sources() -> dict[str, Any]:
    return {f"your source {name}": each for name, each in SOURCES.users.items() if hasattr(each, "recognise")}


def _holds_corpus(folder: Path, recognise: Recogniser) -> bool:
    try:
        return recognise(folder) is not None
    except ConfigError:  # it holds several
        return True
    except (DataError, OSError):
        return False

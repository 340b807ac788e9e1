"""How each layout is told from its files. A test gives the corpus, or None."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.audiofolder import METADATA, audiofolder
from asrdata.formats.common_voice import common_voice, find_splits
from asrdata.formats.deepspeech import deepspeech_cache, deepspeech_csv
from asrdata.formats.hf_parquet_ import hf_parquet
from asrdata.formats.kaldi import kaldi
from asrdata.formats.lhotse_ import lhotse_cuts, lhotse_shar
from asrdata.formats.librispeech import TRANSCRIPTS, librispeech
from asrdata.formats.ljspeech import ljspeech
from asrdata.formats.nemo_ import nemo, nemo_tarred
from asrdata.formats.reazonspeech import find_sizes, reazonspeech
from asrdata.formats.shared.peek import files_named, has, has_pairs, head_of, matches
from asrdata.formats.shared.splits import several
from asrdata.formats.tar_table import tar_table
from asrdata.formats.webdataset import TAR_NAME, webdataset
from asrdata.formats.wenet import wenet

_MANIFEST = re.compile(r"\.jsonl?(\.gz)?$", re.I)
_METADATA_CSV = re.compile(r"^metadata\.csv$", re.I)
_PARQUET = re.compile(r"^(?!metadata\.).*\.parquet$")
_NEMO_ROW = rb'(?s)\A((?!"supervisions").)*?"audio_file(path|name)'
"""Cuts that were made from a manifest keep its keys, after their own."""
_TABLE = re.compile(r"\.[ct]sv(\.gz)?$", re.I)


def _nemo_tarred(path: Path) -> Pipeline | None:
    if path.is_file():
        if path.parent.name == "sharded_manifests" and (number := re.search(r"_([0-9]+)\.", path.name)):
            tars = _tars(path.parent.parent, number[1])
        else:
            tars = _tars(path.parent) if _MANIFEST.search(path.name) and b'"shard_id"' in head_of(path) else []
        return nemo_tarred(path, tars) if tars else None
    folders = [path] if _tars(path) else [bucket for bucket in matches(path, "bucket*") if _tars(bucket)]
    manifests = list(map(_tarred_manifests, folders))
    return nemo_tarred(manifests, list(map(_tars, folders))) if folders and all(manifests) else None


def _tars(folder: Path, number: str = "*") -> list[Path]:
    return [tar for tar in matches(folder, f"audio_{number}.tar*") if re.search(r"\.tar(\.gz)?$", tar.name)]


def _tarred_manifests(folder: Path) -> list[Path]:
    """The sharded ones if they are complete, else the whole one. Appending data writes a new version of that."""
    sharded = matches(folder, "sharded_manifests/manifest_*.json*")
    whole = matches(folder, "tarred_audio_manifest_version_*.json*") or matches(folder, "tarred_audio_manifest.json*")
    return sharded if len(sharded) == len(_tars(folder)) or not whole else whole[-1:]


def _reazonspeech(path: Path) -> Pipeline | None:
    if path.suffix == ".tsv":
        root = path.parent.parent if path.parent.name == "v2-tsv" else path.parent
        size = next((size for size, (table, _) in find_sizes(root).items() if table == path), None)
        return reazonspeech(root, size) if size else None
    return reazonspeech(path) if path.is_dir() and find_sizes(path) else None


def _clips(path: Path) -> Pipeline | None:
    table = next(iter(files_named(path, _METADATA_CSV)), path)
    tars = files_named(table.parent / "clips", TAR_NAME) if table.is_file() and _TABLE.search(table.name) else []
    return tar_table(tars, table) if tars else None


def _shar(path: Path) -> Pipeline | None:
    if path.is_file():
        is_cuts = path.name.startswith("cuts.") and _MANIFEST.search(path.name)
        return lhotse_shar(path) if is_cuts and has(path.parent, "recording.*tar*") else None
    return lhotse_shar(path) if has(path, "cuts.*jsonl*") and has(path, "recording.*tar*", "features.*tar") else None


def refuse_uncut(path: Path) -> None:
    """What `lhotse prepare` writes."""
    if any(re.search(rb'"(sources|recording_id)"\s*:', head_of(file)) for file in files_named(path, _MANIFEST)):
        raise ConfigError(f"{path} has Lhotse's recordings or supervisions: make cuts with CutSet.from_manifests")


def _kaldi(path: Path) -> Pipeline | None:
    return kaldi(path) if path.name == "wav.scp" or has(path, "wav.scp", "feats.scp") else None


def _common_voice(path: Path) -> Pipeline | None:
    folder = path if path.is_dir() else path.parent
    if not (folder / "clips").is_dir():
        return None
    tables = [folder / f"{split}.tsv" for split in find_splits(folder)]
    heads = (head_of(table) for table in tables if path in (folder, table))
    return (
        common_voice(path) if any(re.search(rb"(?im)^(?=.*\bpath\b).*\bsentence\b", head) for head in heads) else None
    )


def _audiofolder(path: Path) -> Pipeline | None:
    tables = files_named(path, METADATA)
    named = (
        table.suffix == ".parquet"
        or re.search(rb'(?im)file_name|(^|[,;\t"]) *file[ -]name *([,;\t"]|$)', head_of(table))
        for table in tables
    )
    return audiofolder(path) if any(named) else None


def _parquet(path: Path) -> Pipeline | None:
    return hf_parquet(path) if files_named(path, _PARQUET) or files_named(path / "data", _PARQUET) else None


def _librispeech(path: Path) -> Pipeline | None:
    return librispeech(path) if has(path, *(f"{'*/' * depth}*{TRANSCRIPTS}" for depth in range(4))) else None


def _webdataset(path: Path) -> Pipeline | None:
    """Audio alone is not enough: its transcripts are probably in a file that was not recognised."""
    tars = files_named(path, TAR_NAME)
    return webdataset(path) if tars and has_pairs(tars[0]) else None


def _single(name: re.Pattern[str], mark: bytes, read: Callable[[Path], Pipeline]) -> Callable[[Path], Pipeline | None]:
    """A layout that is one file with a certain mark near its start. Several, such as train and dev, are not joined."""

    def layout(path: Path) -> Pipeline | None:
        found = [file for file in files_named(path, name) if re.search(mark, head_of(file), re.I)]
        if len(found) > 1:
            raise several(path, (file.name for file in found))
        return read(found[0]) if found else None

    return layout


LAYOUTS: dict[str, Callable[[Path], Pipeline | None]] = {
    "NeMo tars: audio_*.tar with sharded_manifests/ or tarred_audio_manifest.json, also in bucket*/": _nemo_tarred,
    "ReazonSpeech: v2-tsv/<size>.tsv, or <size>.<size>.tsv": _reazonspeech,
    "metadata.csv beside clips/*.tar": _clips,
    "a NeMo manifest: .json or .jsonl with audio_filepath": _single(_MANIFEST, _NEMO_ROW, nemo),
    "a DeepSpeech CSV: .csv with a wav_filename column": _single(_TABLE, rb"wav[ _-]filename", deepspeech_csv),
    "a feature cache: .h5 or .hdf5": _single(re.compile(r"\.(h5|hdf5)$", re.I), rb"^\x89HDF", deepspeech_cache),
    "Lhotse Shar: cuts.*.jsonl.gz with recording.*.tar": _shar,
    "Lhotse cuts: .jsonl, .jsonl.gz or .json": _single(_MANIFEST, rb'"supervisions"\s*:', lhotse_cuts),
    "WeNet: a .list of tars, or of JSON with wav": _single(re.compile(r"\.list$"), rb'"wav"\s*:|\.tar\b', wenet),
    "Kaldi: wav.scp": _kaldi,
    "Common Voice: clips/ beside .tsv with path and sentence": _common_voice,
    "audiofolder: metadata.csv, .jsonl or .parquet with file_name": _audiofolder,
    "LJ Speech: metadata.csv of id|text": _single(_METADATA_CSV, rb"(?m)^[^|,\t\n]+\|", ljspeech),
    "Hugging Face Parquet: *.parquet, also in data/": _parquet,
    "WebDataset: tars with audio and text under one key": _webdataset,
    "LibriSpeech: *.trans.txt, up to three folders down": _librispeech,
}

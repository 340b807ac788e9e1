"""Telling a corpus's layout from its files."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from asrdata.corpora.deepspeech import deepspeech_cache, deepspeech_csv
from asrdata.corpora.nemo import nemo, nemo_tarred
from asrdata.corpora.reazonspeech import find_sizes, reazonspeech
from asrdata.corpora.tar_table import tar_table
from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError, listing
from asrdata.storage.lines import text_chunks
from asrdata.storage.patterns import in_number_order

_MANIFEST = re.compile(r"\.jsonl?(\.gz)?$", re.I)
_TABLE = re.compile(r"\.[ct]sv(\.gz)?$", re.I)


def corpus(path: str | os.PathLike[str]) -> Pipeline:
    """The corpus in a local file or folder, in whichever known layout it has."""
    path = Path(path).expanduser()
    if not path.exists():
        raise ConfigError(f"{path} does not exist. corpus takes one local file or folder")
    for layout in _LAYOUTS.values():
        if (found := layout(path)) is not None:
            return found
    raise ConfigError(f"no corpus was recognised in {path}. Looked for:\n  " + "\n  ".join(_LAYOUTS))


def _nemo_tarred(path: Path) -> Pipeline | None:
    if path.is_file():
        if path.parent.name == "sharded_manifests" and (number := re.search(r"_([0-9]+)\.", path.name)):
            tars = _tars(path.parent.parent, number[1])
        else:
            tars = _tars(path.parent) if _MANIFEST.search(path.name) and b'"shard_id"' in _head(path) else []
        return nemo_tarred(path, tars) if tars else None
    folders = [path] if _tars(path) else [bucket for bucket in _sorted(path, "bucket*") if _tars(bucket)]
    manifests = list(map(_tarred_manifests, folders))
    return nemo_tarred(manifests, list(map(_tars, folders))) if folders and all(manifests) else None


def _tars(folder: Path, number: str = "*") -> list[Path]:
    return [tar for tar in _sorted(folder, f"audio_{number}.tar*") if re.search(r"\.tar(\.gz)?$", tar.name)]


def _tarred_manifests(folder: Path) -> list[Path]:
    """The sharded ones if they are complete, else the whole one. Appending data writes a new version of that."""
    sharded = _sorted(folder, "sharded_manifests/manifest_*.json*")
    whole = _sorted(folder, "tarred_audio_manifest_version_*.json*") or _sorted(folder, "tarred_audio_manifest.json*")
    return sharded if len(sharded) == len(_tars(folder)) or not whole else whole[-1:]


def _reazonspeech(path: Path) -> Pipeline | None:
    if path.suffix == ".tsv":
        root = path.parent.parent if path.parent.name == "v2-tsv" else path.parent
        size = next((size for size, (table, _) in find_sizes(root).items() if table == path), None)
        return reazonspeech(root, size) if size else None
    return reazonspeech(path) if path.is_dir() and find_sizes(path) else None


def _clips(path: Path) -> Pipeline | None:
    table = next((each for each in _sorted(path, "*") if each.name.lower() == "metadata.csv"), path)
    files = _sorted(table.parent, "clips/*") if table.is_file() and _TABLE.search(table.name) else []
    tars = [file for file in files if re.search(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", file.name, re.I)]
    return tar_table(tars, table) if tars else None


def _single(name: re.Pattern[str], mark: bytes, read: Callable[[Path], Pipeline]) -> Callable[[Path], Pipeline | None]:
    """A layout that is one file with a certain mark near its start. Several, such as train and dev, are not joined."""

    def layout(path: Path) -> Pipeline | None:
        files = _sorted(path, "*") if path.is_dir() else [path]
        found = [f for f in files if name.search(f.name) and f.is_file() and re.search(mark, _head(f), re.I)]
        if len(found) > 1:
            raise ConfigError(f"{path} holds several corpora; name one of {listing(file.name for file in found)}")
        return read(found[0]) if found else None

    return layout


def _head(file: Path) -> bytes:
    with closing(text_chunks(str(file))) as chunks:
        return b"".join(itertools.islice(chunks, 2))[: 1 << 16].replace(b"\0", b"")


def _sorted(folder: Path, pattern: str) -> list[Path]:
    return list(map(Path, in_number_order([str(p) for p in folder.glob(pattern) if not p.name.startswith(".")])))


_LAYOUTS: dict[str, Callable[[Path], Pipeline | None]] = {
    "NeMo tars: audio_*.tar with sharded_manifests/ or tarred_audio_manifest.json, also in bucket*/": _nemo_tarred,
    "ReazonSpeech: v2-tsv/<size>.tsv, or <size>.<size>.tsv": _reazonspeech,
    "metadata.csv beside clips/*.tar": _clips,
    "a NeMo manifest: .json or .jsonl with audio_filepath": _single(_MANIFEST, rb'"audio_file(path|name)', nemo),
    "a DeepSpeech CSV: .csv with a wav_filename column": _single(_TABLE, rb"wav[ _-]filename", deepspeech_csv),
    "a feature cache: .h5 or .hdf5": _single(re.compile(r"\.(h5|hdf5)$", re.I), rb"^\x89HDF", deepspeech_cache),
}

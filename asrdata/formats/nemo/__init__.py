"""NeMo's manifests, plain or beside tars."""

from __future__ import annotations

import re
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.formats.nemo.join import JoinManifest
from asrdata.formats.nemo.plain import PlainManifests
from asrdata.formats.nemo.pointers import QUOTED_KEY
from asrdata.formats.shared.join import tar_join
from asrdata.formats.shared.peek import JSON_NAME, file_recogniser, head_of, matches
from asrdata.model.registry import SOURCES
from asrdata.stages.select import SkipMarked
from asrdata.storage.patterns import Paths, expand_distinct

_ROW = rb'(?s)\A(?!\W*\[)((?!"supervisions").)*?"audio_file(path|name)'
"""Matches a NeMo row. Lhotse cuts may have `audio_filepath` too, but only after `supervisions`."""


@SOURCES.add_built_in
def nemo(manifest: Paths, *, text_field: str = "text", lang_field: str = "lang") -> Pipeline:
    """The rows of one or more manifests that name audio files."""
    return Pipeline(PlainManifests(tuple(expand_distinct(manifest)), text_field, lang_field)).then(SkipMarked())


@SOURCES.add_built_in
def nemo_tarred(
    manifest: Paths, tars: Paths, *, text_field: str = "text", lang_field: str = "lang", strict: bool = False
) -> Pipeline:
    """Tar shards with one manifest each, or one for all. With `strict`, a member without a row is an error."""
    source = tar_join(expand_distinct(tars), JoinManifest(manifest, text_field, lang_field, strict))
    return Pipeline(source).then(SkipMarked())


recognise_plain = file_recogniser(nemo, JSON_NAME, _ROW)


def recognise_tarred(path: Path) -> Pipeline | None:
    if path.is_file():
        if JSON_NAME.search(path.name) and QUOTED_KEY in head_of(path):  # an export names its own tars
            return None
        if path.parent.name == "sharded_manifests" and (number := re.search(r"_([0-9]+)\.", path.name)):
            tars = _tars(path.parent.parent, number[1])
        else:
            tars = _tars(path.parent) if JSON_NAME.search(path.name) and b'"shard_id"' in head_of(path) else []
        return nemo_tarred(path, tars) if tars else None
    folders = [path] if _tars(path) else [bucket for bucket in matches(path, "bucket*") if _tars(bucket)]
    manifests = list(map(_tarred_manifests, folders))
    return nemo_tarred(manifests, list(map(_tars, folders))) if folders and all(manifests) else None


def _tars(folder: Path, number: str = "*") -> list[Path]:
    return [tar for tar in matches(folder, f"audio_{number}.tar*") if re.search(r"\.tar(\.gz)?$", tar.name)]


def _tarred_manifests(folder: Path) -> list[Path]:
    """The manifests of the shards if every tar has one, else the latest version of the manifest for all."""
    sharded = matches(folder, "sharded_manifests/manifest_*.json*")
    whole = matches(folder, "tarred_audio_manifest_version_*.json*") or matches(folder, "tarred_audio_manifest.json*")
    return sharded if len(sharded) == len(_tars(folder)) or not whole else whole[-1:]

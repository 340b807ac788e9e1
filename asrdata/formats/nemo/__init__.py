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
    """Read NeMo manifests that name loose audio files.

    A manifest is JSON Lines in UTF-8, plain or compressed. A BOM, CRLF, blank lines, numbers written as strings, and
    known keys in another letter case are all accepted. The files are first opened when iteration starts. A shard is a
    block of 1,000 rows. The blocks are found in one quick pass, which is stored as an index.

    | Key | Meaning |
    |---|---|
    | `audio_filepath` | The audio. It is required, but `audio_filename` also serves |
    | `duration` | Seconds. Without it, the clip runs to the end of the file |
    | `offset` | Seconds. It makes the row a segment, which `Decode` cuts out |
    | `text` | Without it, the file `text_filepath`, then `normalized_text`; else None, with a note in the report |
    | `lang` | Becomes `language` |
    | `sampling_rate` | Fills `sample_rate` without opening the audio. `Decode` trusts the file instead |
    | `sample_rate` | The same, and it also stays in `fields` |
    | `_skipme` | If true in Python, as even `"false"` is, the row is skipped unread. It may be under `custom` |
    | Any other | Goes to `fields` |

    A relative audio path starts at the row's own manifest. If no file is there, the working directory is tried, as in
    NeMo.

    **Ids.** A sample's id is its `audio_filepath`. A segment adds `@offset+duration`, as in `talk.wav@12+3.25`. A row
    that repeats within its shard adds `#2`, `#3` and so on. When a corpus spans folders, the folder goes in front of a
    relative name, as in `bucket1/a.wav`. Rows that agree in all that, but lie in different shards, share an id and
    therefore their random draws.

    Args:
        manifest: A path, a URL, a pattern or a list of them. See `expand_shards`.
        text_field: The key of the transcript.
        lang_field: The key of the language.

    Examples:
        ```py
        ad.nemo(["train_clean.json", "train_other.json"], text_field="answer")
        ```
    """
    return Pipeline(PlainManifests(tuple(expand_distinct(manifest)), text_field, lang_field)).then(SkipMarked())


@SOURCES.add_built_in
def nemo_tarred(
    manifest: Paths, tars: Paths, *, text_field: str = "text", lang_field: str = "lang", strict: bool = False
) -> Pipeline:
    """Read NeMo's tar shards, with one manifest for each or one for all.

    It is short for `ad.shards(tars).then(ad.OpenTar(), ad.JoinManifest(manifest), ad.SkipMarked())`. `nemo` describes
    the rows and their ids, and `OpenTar` the tars. The files are first opened when iteration starts. Samples come in
    the tar's order, and the segments of one member in the manifest's order.

    **Which manifest belongs to a tar.** A shard's id is the last number after an underscore in its file name, and need
    not start at 0. Sharded manifests pair with tars by that id. A single manifest is split by each row's `shard_id`,
    once. Ids that are on one side only are an error that lists them. The ids of buckets start again in each folder. A
    bucket's tars pair with the manifests in their folder or its `sharded_manifests`, and otherwise by their position
    in the two lists.

    **Which member belongs to a row.** The row's name is tried:

    1. as it is;
    2. without the `-subN` that NeMo adds to further rows of a recording;
    3. by its base name without extension, since `--force_codec` changes the member's extension and not the row's. A
       match in another folder is noted in the report.

    A match that could mean two members, or that would give two recordings one member, is an error. So is a row with no
    member, unless it is marked `_skipme`.

    NeMo's converter stores `a/b.wav` and `a_b.wav` as one member, which no reader can undo. Where that leaves rows that
    disagree on their member's length, the report notes it.

    Args:
        manifest: The manifests, as a path, a URL, a pattern or a list of them. See `expand_shards`.
        tars: The tars, given in the same way.
        text_field: The key of the transcript.
        lang_field: The key of the language.
        strict: Whether a member with no row is an error. Otherwise it is noted in the report.

    Examples:
        ```python
        clips = ad.nemo_tarred("sharded_manifests/manifest_{0..3}.json", "audio_{0..3}.tar")
        print(next(iter(clips)).text)
        ```
    """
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

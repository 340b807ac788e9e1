"""Lhotse's cuts, recordings with supervisions, and Shar."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.lhotse.cuts import CutList
from asrdata.formats.lhotse.shar import SharRule
from asrdata.formats.lhotse.supervisions import KIND_IN_NAME, RECORDINGS, SUPERVISIONS, find_supervisions, kind_of
from asrdata.formats.shared.join import tar_join
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import JSON_NAME, file_recogniser, files_named, has
from asrdata.model.registry import SOURCES
from asrdata.stages.select import SkipMarked
from asrdata.storage.locations import is_http, is_local, is_pipe
from asrdata.storage.patterns import Paths, expand_distinct, in_number_order

_CUTS = re.compile(r"(?s)(.*)\bcuts((?:\.[^/\s]*?)?)\.jsonl(?:\.gz)?(.*)")
_RECORDINGS = re.compile(r"recording((?:\..*)?)\.tar(?:\.gz)?")
_FIELD = re.compile(r"(?!cuts\.)[^.]+(.*)\.jsonl(\.gz)?")


@SOURCES.add_built_in
def lhotse_cuts(path: Paths) -> Pipeline:
    """Manifests of cuts whose recordings are files, URLs or, with `allow_pipes`, commands.

    A local manifest of supervisions or of recordings is joined to the other beside it, for a sample a supervision.
    """
    listings = dict.fromkeys(map(_listing, expand_distinct(path)))  # a pattern may match both files of a pair
    return loose(listings).then(SkipMarked())


@SOURCES.add_built_in
def lhotse_shar(path: Paths, tars: Paths | None = None) -> Pipeline:
    """Shar folders, or their `cuts.*.jsonl.gz`. Each `recording.*.tar` is beside its cuts, unless `tars` lists them."""
    cuts = [file for each in expand_distinct(path) for file in _cut_files(each)]
    recordings = list(map(_recordings, cuts)) if tars is None else expand_distinct(tars)
    if tars is None and all(is_local(tar) and not os.path.exists(tar) for tar in recordings):
        raise ConfigError(
            f"{recordings[0]} is missing. A Shar of features alone is not supported; for loose files use lhotse_cuts"
        )
    if len(recordings) != len(cuts):
        raise ConfigError(f"there are {len(cuts):,} files of cuts, but {len(recordings):,} tars")
    folders = {os.path.dirname(file) for file in cuts if is_local(file)}
    extra = {folder: _extra_field_files(folder) for folder in folders}
    manifests = {}
    for tar, file in zip(recordings, cuts, strict=True):
        name = _CUTS.fullmatch(file)
        manifests[tar] = (file, *(extra.get(os.path.dirname(file), {}).get(name[2], ()) if name else ()))
    return Pipeline(tar_join(recordings, SharRule(manifests))).then(SkipMarked())


recognise_cuts = file_recogniser(lhotse_cuts, JSON_NAME, rb'"supervisions"\s*:')


def recognise_shar(path: Path) -> Pipeline | None:
    if path.is_file():
        is_cuts = path.name.startswith("cuts.") and JSON_NAME.search(path.name)
        return lhotse_shar(path) if is_cuts and has(path.parent, "recording.*tar*") else None
    return lhotse_shar(path) if has(path, "cuts.*jsonl*") and has(path, "recording.*tar*", "features.*tar") else None


def recognise_supervisions(path: Path) -> Pipeline | None:
    found = find_supervisions(path)
    return loose([found]).then(SkipMarked()) if found else None


def refuse_uncut(path: Path) -> None:
    """Raise an error that says what is missing, if the path holds recordings or supervisions that are in no pair."""
    for file in files_named(path, JSON_NAME):
        if kind := kind_of(file):
            other = SUPERVISIONS if kind == RECORDINGS else RECORDINGS
            raise ConfigError(
                f"{file} has Lhotse's {kind}, but no {other} were found for them. Put those beside it, named alike, "
                f"as {RECORDINGS}_train.jsonl.gz and {SUPERVISIONS}_train.jsonl.gz are, "
                "or make cuts with CutSet.from_manifests"
            )


def _listing(location: str) -> CutList:
    """Only a file whose name suggests it is looked into, since there may be thousands of files of cuts."""
    if KIND_IN_NAME.search(os.path.basename(location)) and os.path.isfile(location):
        if found := find_supervisions(Path(location)):
            return found
        refuse_uncut(Path(location))
    return CutList(location)


def _cut_files(path: str) -> list[str]:
    is_folder = os.path.isdir(path) if is_local(path) else ".jsonl" not in path
    if not is_folder:
        return [path]
    if is_http(path) or is_pipe(path):
        raise ConfigError(f"{path} cannot be listed: name its cuts, as in cuts.{{000000..000009}}.jsonl.gz")
    if not is_local(path):
        found = expand_distinct(os.path.join(path, "cuts.*jsonl*"))
        return [file for file in found if JSON_NAME.search(file)]  # and not their indexes, such as .jsonl.idx
    # A tar whose cuts did not arrive gets their usual name, so that they are reported as missing.
    names = os.listdir(path)
    cuts = {match[1]: f"cuts{match[1]}.jsonl.gz" for match in map(_RECORDINGS.fullmatch, names) if match}
    cuts |= {match[2]: match[0] for match in map(_CUTS.fullmatch, sorted(names)) if match and not match[1] + match[3]}
    if not cuts:
        raise ConfigError(f"{path} has no cuts.*.jsonl.gz")
    return [os.path.join(path, name) for name in in_number_order(list(cuts.values()))]


def _recordings(cuts: str) -> str:
    if not (name := _CUTS.fullmatch(cuts)):
        raise ConfigError(f"{cuts} is neither a folder nor named like cuts.000000.jsonl.gz, so give tars= too")
    tar = f"{name[1]}recording{name[2]}.tar{name[3]}"
    return f"{tar}.gz" if is_local(tar) and not os.path.exists(tar) and os.path.exists(f"{tar}.gz") else tar


def _extra_field_files(folder: str) -> dict[str, list[str]]:
    """The JSON Lines of other fields, by their shard's number."""
    found = defaultdict(list)
    for name in sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ():
        if match := _FIELD.fullmatch(name):
            found[match[1]].append(os.path.join(folder, name))
    return found

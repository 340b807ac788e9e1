"""Listing the files of segments, and the names by which they and the recordings are matched."""

from __future__ import annotations

import os
import re
import unicodedata

from asrdata.errors import ConfigError, encodable, without_queries
from asrdata.formats.shared.finder import stem_of
from asrdata.storage.files import is_absent
from asrdata.storage.folders import walk
from asrdata.storage.locations import is_http, is_local, nominal_path, protocol
from asrdata.storage.patterns import Paths, expand_shards
from asrdata.storage.remote import matching

_ENDING = re.compile(r"(?:\.(rttm|ctm|stm|textgrid|vtt|srt|json)|(?<![^/])(rttm|ctm|stm))(?:\.(?:gz|bz2|xz))?$", re.I)
"""Kaldi's are called plain `rttm`, `ctm` and `stm`."""
_TAG = re.compile(r"\.([a-z]{2,3}([-_][A-Za-z0-9]{2,8})*|words)$")
"""A language, as in `a.en-US.vtt`, or whisper-timestamped's `a.wav.words.json`."""


def list_files(paths: Paths) -> list[str]:
    """The files of a known format that a path, a folder, a pattern or a list of them stands for, each once."""
    if isinstance(paths, list | tuple) and paths:
        found = [file for each in paths for file in list_files(each)]
    elif not (found := [file for path in expand_shards(paths) for file in _below(path) if format_of(file)]):
        endings = ".rttm, .ctm, .stm, .TextGrid, .vtt, .srt or .json"
        raise ConfigError(without_queries(f"{str(paths)!r} names no file that ends in {endings}"))
    return list(dict.fromkeys(os.path.abspath(file) if is_local(file) else file for file in found))


def _below(path: str) -> list[str]:
    if is_absent(path):
        raise ConfigError(f"no such file or folder: {path!r}")
    if is_local(path) and os.path.isdir(path):
        return [os.path.join(path, name) for name in walk(path)]
    if protocol(path) and not is_http(path) and not format_of(path):
        return sorted(matching(f"{path.rstrip('/')}/**"))
    return [path]


def format_of(file: str) -> str:
    """Its ending, in lower case. It is empty if that is of no known format."""
    ending = _ENDING.search(nominal_path(file))
    return (ending[1] or ending[2]).lower() if ending else ""


def name_of(recording: str) -> str:
    """The stem of a recording's path or id, in a form that can be stored and compared."""
    stem = stem_of(recording)
    return stem if stem.isascii() else unicodedata.normalize("NFC", encodable(stem))


def names_of_file(file: str) -> tuple[str, str]:
    """The name of the recording that a file is called after, and the same without a tag such as a language."""
    name = name_of(_ENDING.sub("", nominal_path(file)))
    return name, name_of(_TAG.sub("", name))

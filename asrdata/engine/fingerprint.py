"""Recognising a pipeline again, without reading its corpus and wherever that has moved.

Files count by their names below a shared folder, and their sizes. A stage counts by its class and the arguments
that differ from their defaults, so that a release may add arguments. A function counts by its qualified name.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

from asrdata.engine.chain import Corpus, Links, Part
from asrdata.engine.memory import SampleBlocks
from asrdata.errors import DataError
from asrdata.stage import FILES, Stage, UserStage
from asrdata.storage.blob import FileBlob
from asrdata.storage.locations import is_local, is_pipe, nominal_path, relative_folders
from asrdata.storage.remote import status

_STAGE_CHARACTERS = 600
_MOST_STAGES = 30


class Fingerprint(NamedTuple):
    """Readable, so that an error can say what changed, and short. Each entry ends in a hash of its whole."""

    data: str
    stages: tuple[str, ...]

    @property
    def key(self) -> str:
        return _hash(self)


def fingerprint(parts: Sequence[Part], endless: bool) -> Fingerprint:
    data = [_data(corpus, part.links) for part in parts for corpus in part.corpora]
    files = sum(len(group) for groups, _ in data for group in groups)
    stages = [text for part in parts for text in _stages(part)] + ["repeat()"] * endless
    if len(stages) > _MOST_STAGES:
        stages[_MOST_STAGES - 1 :] = [f"and more: {stages[_MOST_STAGES - 1 :]}"]
    shown = _STAGE_CHARACTERS // max(len(stages), 1)
    short = (f"{text.encode('ascii', 'replace').decode()[:shown]} #{_hash(text)}" for text in stages)
    return Fingerprint(f"{files} files #{_hash(data)}", tuple(short))


def _data(corpus: Corpus, later: Links) -> tuple[list[list[tuple[str, int | None]]], object]:
    groups = [corpus.files, *(link.stage.files for link in corpus.links + later)]
    samples = corpus.list_shards.samples if isinstance(corpus.list_shards, SampleBlocks) else ()
    return [_files(group) for group in groups if group], (corpus.pin and corpus.pin.number, [s.id for s in samples])


def _files(locations: Sequence[str]) -> list[tuple[str, int | None]]:
    """A size costs a request where the file is remote, so only the first and last of those are asked."""
    folders, ends = relative_folders(locations), (locations[0], locations[-1])
    return [
        (folders[path] + os.path.basename(nominal_path(path)), _size(path) if is_local(path) or path in ends else None)
        for path in locations
    ]


def _size(location: str) -> int | None:
    if is_pipe(location):
        return None
    if not is_local(location):
        return status(location).size
    try:
        return FileBlob(location).size
    except DataError:  # reading will report it, if it is needed at all
        return None


def _stages(part: Part) -> list[str]:
    own = [[describe(link.stage) for link in corpus.links] for corpus in part.corpora]
    texts = own[0] if len(own) == 1 else [f"the own stages of {len(own)} corpora: {own}"]
    if part.mixture:
        texts.append(f"mix(weights={describe(part.mixture.weights)}) {describe(part.mixture)}")
    return texts + [describe(link.stage) for link in part.links]


def describe(value: object) -> str:
    if isinstance(value, UserStage):
        return describe(value.fn)
    if isinstance(value, functools.partial):
        return f"{describe(value.func)}{describe(value.args)}{describe(value.keywords)}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        given = ((f, describe(getattr(value, f.name))) for f in dataclasses.fields(value) if f.metadata != FILES)
        arguments = (f"{f.name}={text}" for f, text in given if f.compare and text != describe(f.default))
        identity = value.identity if isinstance(value, Stage) else ""
        return f"{type(value).__name__}({', '.join(filter(None, (*arguments, identity)))})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{describe(key)}: {describe(item)}' for key, item in value.items()))}}}"
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(describe, value))
        return f"[{', '.join(items if isinstance(value, list | tuple) else sorted(items))}]"
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value):.15g}"
    if isinstance(value, str | bytes | bool | range | None):
        return repr(value)
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _hash(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=5).hexdigest()

"""WebDataset's tars."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

from asrdata.engine.pipeline import Pipeline, from_shards
from asrdata.errors import ConfigError
from asrdata.formats.shared.columns import Described, describe_row
from asrdata.formats.shared.keyed import GroupMembers
from asrdata.formats.shared.splits import one_split
from asrdata.formats.shared.tars import OpenTar
from asrdata.model.context import current
from asrdata.model.sample import Shard
from asrdata.storage.folders import short_names
from asrdata.storage.locations import is_streamed
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.validation import check_text

TAR_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.I)
_NAME = re.compile(r"(?!__[^/]*__(?:/|$))((?:.*/)?[^./]+)\.([^/]*)", re.S)


def webdataset(tars: Paths, *, audio_field: str | None = None, text_field: str | None = None) -> Pipeline:
    """Tars in which adjacent members with one key are a sample, such as `a.flac` with `a.txt` or `a.json`.

    `audio_field` is an extension. `text_field` is one too, or a key of the JSON. Both are found if left at None.
    """
    given = expand_distinct(tars.split("::") if isinstance(tars, str) else tars)
    paths = tuple(tar for path in given for tar in (_tars_in(path) if os.path.isdir(path) else [path]))
    group = GroupWebDataset(audio_field, text_field)
    return from_shards(_Tars(paths), paths, any(map(is_streamed, paths))).then(OpenTar(), group)


def _tars_in(folder: str) -> list[str]:
    if not (names := [name for name in os.listdir(folder) if TAR_NAME.search(name) and name[0] != "."]):
        raise ConfigError(f"there is no tar in {folder}")
    return one_split(folder, names)


@dataclass(frozen=True)
class _NamedTar(Shard):
    name: str


@dataclass(frozen=True)
class _Tars:
    paths: tuple[str, ...]

    def __call__(self) -> list[Shard]:
        return [_NamedTar(*each) for each in short_names(self.paths).items()]


@dataclass(frozen=True)
class GroupWebDataset(GroupMembers):
    audio_field: str | None = None
    text_field: str | None = None

    def __post_init__(self) -> None:
        for name in "audio_field", "text_field":
            if getattr(self, name) is not None:
                check_text(name, getattr(self, name))

    def split(self, name: str) -> tuple[str, str] | None:
        return (match[1], match[2].lower()) if (match := _NAME.fullmatch(name)) else None

    def choose_audio(self, fields: list[str]) -> list[str]:
        if self.audio_field is None:
            return super().choose_audio(fields)
        return [field for field in fields if field == self.audio_field.lower()]

    def holds_text(self, field: str) -> bool:
        return super().holds_text(field) or field == (self.text_field or "").lower()

    def describe(self, values: dict[str, Any]) -> Described:
        return describe_row(values, self.text_field or ("txt" if "txt" in values else None))

    def identify(self, key: str, fields: dict[str, Any]) -> str:
        """Many writers start their keys afresh in each tar."""
        fields["__key__"], shard = key, current().shard
        return f"{shard.name}/{key}" if isinstance(shard, _NamedTar) else key

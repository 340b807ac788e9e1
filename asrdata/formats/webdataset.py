"""WebDataset's tars."""

from __future__ import annotations

import itertools
import lzma
import os
import re
import tarfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cytoolz import groupby

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.shared.join import tar_join
from asrdata.formats.shared.keyed import KeyedRule
from asrdata.formats.shared.peek import TAR_NAME, files_named, one_split
from asrdata.formats.shared.rows import Described, describe_row
from asrdata.model.registry import SOURCES
from asrdata.storage.endings import likely_audio
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.validation import Text

_NAME = re.compile(r"(?!__[^/]*__(?:/|$))((?:.*/)?[^./]+)\.([^/]*)", re.S)


@SOURCES.add_built_in
def webdataset(tars: Paths, *, audio_field: str | None = None, text_field: str | None = None) -> Pipeline:
    """Read WebDataset tars, in which adjacent members with one key are a sample.

    The key runs to the first dot of the base name. The rest, in lower case, is the member's field. Many writers start
    their keys afresh in each tar, so the id is `<tar>/<key>`, and the key alone is `fields["__key__"]`.

    | Member | Becomes |
    |---|---|
    | The one with an audio ending, or `audio_field` | `source` |
    | `txt`, or `text_field` | `text`, without a BOM or closing line ends |
    | `json` | Columns, among which the text is looked for next |
    | `text`, `transcript`, `cls`, `language` and the like | Columns too, as strings |
    | Any other, such as `npy` | A field with `.read()` |

    Audio without text is delivered, and noted in the report. In a damaged tar, the sample at the damage is lost whole.
    A folder whose numbering shows that tars are missing is read, with a warning. Each tar is indexed when it is first
    read. One that is streamed from a URL or a command is in memory, and is not indexed.

    `corpus` lists the audio endings, the usual columns and the other rules that the layouts share. It takes tars for
    WebDataset only if the first has audio that shares its key with another member.

    Args:
        tars: Tars, or a folder with one split, as a path, a URL, a pattern or a list of them. `::` may separate
            patterns.
        audio_field: The extension of the audio, such as `"flac"`. If None, it is found.
        text_field: The extension of the text, or its key in the JSON. If None, it is found.

    Examples:
        ```py
        ad.webdataset("train-{000000..000127}.tar", text_field="sentence")
        ```
    """
    given = expand_distinct(tars.split("::") if isinstance(tars, str) else tars)
    paths = tuple(tar for path in given for tar in (_tars_in(path) if os.path.isdir(path) else [path]))
    return Pipeline(tar_join(paths, WebDatasetRule(audio_field, text_field)))


def recognise(path: Path) -> Pipeline | None:
    """Recognise tars of audio with text. With audio alone, the text is probably in a file of another layout."""
    tars = files_named(path, TAR_NAME)
    return webdataset(path) if tars and _has_pairs(tars[0]) else None


def _has_pairs(tar: Path) -> bool:
    """Whether audio at the start of a tar shares its key with another member. The rest is not unpacked."""
    names: list[str] = []
    with suppress(tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError), tarfile.open(tar) as archive:
        names.extend(member.name for member in itertools.islice(archive, 20) if member.isfile())
    keys = groupby(lambda name: (os.path.dirname(name), os.path.basename(name).partition(".")[0]), names)
    return any(0 < len(likely_audio(same)) < len(same) for (_, key), same in keys.items() if key)


def _tars_in(folder: str) -> list[str]:
    if not (names := [name for name in os.listdir(folder) if TAR_NAME.search(name) and name[0] != "."]):
        raise ConfigError(f"there is no tar in {folder}")
    return one_split(folder, names)


@dataclass(frozen=True)
class WebDatasetRule(KeyedRule):
    audio_field: Text | None = None
    text_field: Text | None = None

    stored_name = "GroupWebDataset"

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

    def identify(self, tar: str, key: str, fields: dict[str, Any]) -> str:
        """The id has the tar's name, since many writers start their keys afresh in each tar."""
        fields["__key__"] = key
        return f"{tar}/{key}"

"""Lists of ids: lines of text, a table's `id` column, or the faults in the JSON of a check."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from numbers import Integral
from typing import Any

import msgspec

from asrdata.errors import ConfigError, DataError, encodable
from asrdata.formats.fields.tables import read_table, separator_of
from asrdata.formats.shared.rows import json_rows
from asrdata.formats.table.records import is_delimited
from asrdata.model.ids import in_corpus
from asrdata.storage.ids import Oddities
from asrdata.storage.lines import text_chunks
from asrdata.storage.locations import nominal_path
from asrdata.storage.table import read_text, split_records
from asrdata.storage.yaml_file import TypedInt

_LIST_ENDING = re.compile(r"\.(txt|lst|list|ids|jsonl?|[ct]sv|parquet)(\.(gz|bz2|xz))?$", re.I)
_CHECK = re.compile(rb'\s*\{.*"faults"\s*:\s*\[\s*(\]|\{\s*"(kind|count)")', re.S)
_ARRAY_OF_IDS = re.compile(rb'\s*\[\s*["0-9]')
_CHECK_VERSION = 1


class _Place(msgspec.Struct):
    id: str | None
    count: int
    corpus: str | None = None


class _Kind(msgspec.Struct):
    kind: str
    count: int
    listed: list[_Place]
    unlisted: int


class _Check(msgspec.Struct):
    version: int
    faults: list[_Kind]


def names_files(ids: object) -> bool:
    """Whether `Exclude` was given files. A list is of files if each item is a `Path`, or ends as a list's name does."""
    if isinstance(ids, list | tuple) and ids:
        return all(isinstance(each, os.PathLike) or _LIST_ENDING.search(nominal_path(str(each))) for each in ids)
    return isinstance(ids, str | os.PathLike)


def given_ids(ids: Any, oddities: Oddities) -> Iterable[str]:
    """The ids of a collection, or of a check's result."""
    ids = ids.as_dict() if hasattr(ids, "as_dict") else ids
    if isinstance(ids, Mapping) and "faults" in ids:
        return _faulty(msgspec.json.encode(ids), "the check", oddities)
    if isinstance(ids, bytes) or not isinstance(ids, Iterable):
        raise ConfigError(f"Exclude takes ids, files of them, or the result of a check, not {ids!r:.80}")
    return map(_as_id, ids)


def read_ids(file: str, encoding: str, oddities: Oddities) -> Iterable[str]:
    with closing(text_chunks(file)) as chunks:
        head = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        if _CHECK.match(head):
            return _faulty(b"".join([head, *chunks]), file, oddities)
    if _ARRAY_OF_IDS.match(head):
        return (_as_id(msgspec.json.decode(item)) for _, item in json_rows(file))
    if not is_delimited(file) or separator_of(file, encoding):
        return (row["id"] for _, row in read_table(file, encoding, oddities))
    return _lines(file, encoding)


def _as_id(given: object) -> str:
    if isinstance(given, bool) or not isinstance(given, str | Integral):
        raise ConfigError(f"an id is a string, not {given!r:.80}. Give Exclude either ids or files, not both")
    return given.typed if isinstance(given, TypedInt) else str(given)


def _lines(file: str, encoding: str) -> Iterator[str]:
    """An id may hold spaces and commas, so it ends only at a tab, or at a comma in a CSV file."""
    lines = (each for each in read_text(file, encoding) if not each[1].lstrip().startswith("#"))
    for line, cells in split_records(lines, "," if ".csv" in os.path.basename(file).lower() else "\t"):
        if isinstance(cells, DataError):
            raise DataError(f"{file} line {line}: {cells}", reason=cells.reason)
        yield next(filter(None, map(str.strip, cells)))


def _faulty(content: bytes, name: str, oddities: Oddities) -> list[str]:
    """The id of each row that has a fault, once."""
    try:
        check = msgspec.json.decode(content, type=_Check)
    except msgspec.DecodeError as error:
        raise DataError(f"{name} is not the JSON of a check: {error}") from None
    if check.version > _CHECK_VERSION:
        raise DataError(f"{name} was written by a later release of asrdata: upgrade it")
    ids = []
    for kind in check.faults:
        named = [place for place in kind.listed if place.id is not None]
        if kind.unlisted and (named or not kind.listed):
            most = max(each.count for each in check.faults)
            raise DataError(
                f"{name} lists only {kind.count - kind.unlisted:,} of its {kind.count:,} faults of the kind "
                f"{kind.kind!r}. To exclude them all, check again with --listed {most}, or listed={most} in Python"
            )
        if nameless := kind.count - sum(place.count for place in named):
            oddities.add("fault without an id", encodable(f"{nameless:,} of the kind {kind.kind!r}"), nameless)
        ids += [in_corpus(place.corpus, f"{place.id}") for place in named]
    return list(dict.fromkeys(ids))

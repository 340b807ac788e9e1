"""WeNet's `data.list`, of shards or of raw files."""

from __future__ import annotations

import functools
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from asrdata.engine.pipeline import Pipeline, from_shards
from asrdata.errors import ConfigError, DataError
from asrdata.formats.nemo.rows import parse_row
from asrdata.formats.shared.columns import Described, as_name, as_span, describe_row, json_rows
from asrdata.formats.shared.keyed import GroupMembers
from asrdata.formats.shared.listing import BadRow, Listed, Listing, Utterance
from asrdata.formats.shared.loose_function import loose
from asrdata.formats.shared.members import at_last_dot
from asrdata.formats.shared.tars import OpenTar
from asrdata.model.sample import Shard
from asrdata.stages.duration import probe
from asrdata.storage.files import require_files
from asrdata.storage.folders import Root
from asrdata.storage.locations import beside, is_pipe, is_streamed
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.storage.pipe import check_allowed
from asrdata.storage.sources import as_blob
from asrdata.storage.table import read_text


def wenet(path: Paths) -> Pipeline:
    """One or more lists, whose lines are either the places of tars, or JSON with `key`, `wav` and `txt`."""
    lists = expand_distinct(path)
    require_files("list", lists)
    if len(kinds := set(map(_is_raw, lists))) > 1:
        raise ConfigError("wenet takes either raw lists or lists of shards; chain the two with +")
    if True in kinds:
        return loose(map(_RawList, lists))
    tars = _Tars(_read_places(lists))
    return from_shards(tars, list(tars.places), any(map(is_streamed, tars.places))).then(OpenTar(), GroupWenet())


def _is_raw(path: str) -> bool:
    with closing(read_text(path, "utf-8")) as lines:
        if (first := next((line.strip() for _, line in lines if line.strip()), None)) is None:
            raise DataError(f"{path} is empty")
    return first.startswith(("{", "["))


def _read_places(lists: list[str]) -> dict[str, str]:
    places: dict[str, str] = {}
    for path in lists:
        root = Root(beside(path), search=True)
        for number, line in read_text(path, "utf-8"):
            if name := line.strip():
                place = f"{path} line {number}"
                if (earlier := places.setdefault(name if is_pipe(name) else root.locate(name, place), place)) != place:
                    raise DataError(f"{place}: {name!r} is also on {earlier}, so its samples would arrive twice")
    return places


@dataclass(frozen=True)
class _Tars:
    places: dict[str, str]
    """For each tar, the line that names it."""

    def __call__(self) -> list[Shard]:
        for tar, place in self.places.items():
            check_allowed(tar, place)
        return list(map(Shard, self.places))


@dataclass(frozen=True)
class GroupWenet(GroupMembers):
    def split(self, name: str) -> tuple[str, str] | None:
        return at_last_dot(name)

    def describe(self, values: dict[str, Any]) -> Described:
        if "txt" not in values:
            raise DataError("no .txt member is next to it", reason="audio without text")
        text, language, fields = describe_row(values, "txt")
        return Described(text and text.strip(), language, fields)


@dataclass(frozen=True)
class _RawList(Listing):
    searches = True

    def rows(self, database: sqlite3.Connection) -> Listed:
        root = self.root()

        @functools.lru_cache(maxsize=1024)
        def rate_of(name: str) -> int | None:
            return None if is_pipe(name) else probe(as_blob(root.locate(name, None)))[1]

        for line, content in json_rows(self.path):
            try:
                row = parse_row(content, ("key", "wav", "start", "end"))
                key, name = as_name("key", row.pop("key", None)), as_name("wav", row.pop("wav", None))
                start, end, offset, duration, rate = row.pop("start", None), row.pop("end", None), None, None, None
                if start is not None or end is not None:
                    offset, duration = as_span(start or 0, end)
                    if rate := rate_of(name):  # WeNet rounds both ends down to a sample
                        first = int(offset * rate)
                        offset, duration = first / rate, duration and (int(float(end) * rate) - first) / rate
                text, language, fields = describe_row(row, "txt")
                yield Utterance(line, key, name, text, fields, language, offset, duration, rate)
            except DataError as error:
                yield BadRow.of(error, line)

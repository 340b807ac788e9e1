"""WeNet's `data.list`, of shards or of raw files."""

from __future__ import annotations

import functools
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.shared.join import Matcher, tar_join
from asrdata.formats.shared.keyed import KeyedRule
from asrdata.formats.shared.listing import Listed, Listing, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import file_recogniser
from asrdata.formats.shared.rows import Described, as_name, as_span, describe_row, json_rows, parse_row
from asrdata.formats.shared.table import BadRow
from asrdata.model.component import FILES
from asrdata.model.registry import SOURCES
from asrdata.model.segment_fields import gives_start, length_from
from asrdata.model.source import Survey
from asrdata.stages.duration import probe
from asrdata.storage.files import require_files
from asrdata.storage.folders import Root
from asrdata.storage.locations import beside, is_pipe
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.storage.pipe import check_allowed
from asrdata.storage.sources import as_blob
from asrdata.storage.table import read_text


@SOURCES.add_built_in
def wenet(path: Paths) -> Pipeline:
    """Read WeNet's `data.list`, of shards or of raw files.

    A sample's id is its key. The list is read when `wenet` is called, before any option is set.

    - In a list of shards, each line is the place of a tar. It is read as `webdataset` reads it, but a key runs to the
      last dot, text is stripped, and audio without text is an error.
    - In a raw list, each line is JSON with `key`, `wav` and `txt`. `start` and `end` round down to a sample, as in
      WeNet.

    `corpus` lists the rules that the layouts share, among them those for relative paths and commands.

    Args:
        path: Lists of one kind, as a path, a URL, a pattern or a list of them. Chain the two kinds with `+`.

    Examples:
        ```py
        ad.wenet("data/train/data.list")
        ```
    """
    lists = expand_distinct(path)
    require_files("list", lists)
    if len(kinds := set(map(_is_raw, lists))) > 1:
        raise ConfigError("wenet takes either raw lists or lists of shards; chain the two with +")
    if True in kinds:
        return loose(map(_RawList, lists))
    places = _read_places(lists)
    return Pipeline(tar_join(places, WenetRule(places)))


recognise = file_recogniser(wenet, re.compile(r"\.list$"), rb'"wav"\s*:|\.tar\b')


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
class WenetRule(KeyedRule):
    places: dict[str, str] = field(metadata=FILES, repr=False)
    """For each tar, the line that names it."""

    stored_name = "GroupWenet"

    def matcher(self, tars: list[str], survey: Survey) -> Matcher:
        for tar, line in self.places.items():
            check_allowed(tar, line)
        return super().matcher(tars, survey)

    def describe(self, values: dict[str, Any]) -> Described:
        if "txt" not in values:
            raise DataError("no .txt member is next to it", reason="audio without text")
        text, language, fields = describe_row(values, "txt")
        return Described(text and text.strip(), language, fields)


@dataclass(frozen=True)
class _RawList(Listing):
    stored_name = "_RawList"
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
                if start is None and end is not None and gives_start(row):
                    row["end"] = end  # no segment of WeNet's own, so `Decode` judges these fields
                elif start is not None or end is not None:
                    if end is None and (length := length_from(as_span(start, None)[0], row, rate_of(name))):
                        end = float(start) + length
                    offset, duration = as_span(start or 0, end)
                    if rate := rate_of(name):  # WeNet rounds both ends down to a sample
                        first = int(offset * rate)
                        offset, duration = first / rate, duration and (int(float(end) * rate) - first) / rate
                text, language, fields = describe_row(row, "txt")
                yield Utterance(line, key, name, text, fields, language, offset, duration, rate)
            except DataError as error:
                yield BadRow.of(error, line)

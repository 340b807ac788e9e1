"""Tables whose rows name loose audio files. Their shards are blocks of a stored index, which has the durations."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from cytoolz import partition_all

from asrdata.context import current
from asrdata.errors import DataError
from asrdata.progress import tracked
from asrdata.sample import BLOCK_ROWS, Origin, RowBlock, Sample, Shard, in_blocks
from asrdata.stage import BlockReader
from asrdata.stages.duration import probe
from asrdata.stages.table.rows import Fault, Row, TableFormat, read_table
from asrdata.storage.files import require_files
from asrdata.storage.index import Index, open_index
from asrdata.storage.locations import beside, is_local, is_pipe, relative_folders
from asrdata.storage.sources import as_blob, locate


@dataclass(frozen=True)
class TableBlock(RowBlock):
    index: Index = field(repr=False)
    number: int
    id_prefix: str


@dataclass(frozen=True)
class TableBlocks:
    tables: tuple[str, ...]
    format: TableFormat

    def __call__(self) -> list[Shard]:
        require_files("table", self.tables)
        shards: list[Shard] = []
        first = 0
        for table, prefix in relative_folders(self.tables).items():
            index = self._index(table)
            rows = range(first, first := first + index.summary["rows"])
            shards += [TableBlock(table, block, index, number, prefix) for number, block in enumerate(in_blocks(rows))]
        return shards

    def _index(self, table: str) -> Index:
        def build(store: Callable[[Any], None], work: Path) -> dict[str, Any]:
            summary = {"rows": 0, "samples": 0, "seconds": 0}
            rows = tracked(read_table(table, self.format), "indexing rows")
            for block in partition_all(BLOCK_ROWS, (_probed(beside(table), row) for row in rows)):
                store(block)
                durations = [entry[3] or 0 for entry in block if len(entry) > 2]
                for name, amount in ("rows", len(block)), ("samples", len(durations)), ("seconds", sum(durations)):
                    summary[name] += amount
            return summary

        return open_index(("loose table", astuple(self.format)), [table], (), build)


@dataclass(frozen=True)
class ReadTable(BlockReader):
    integers: tuple[str, ...] = ()
    """Fields that hold whole numbers."""

    def __call__(self, items: Iterable[TableBlock]) -> Iterator[Sample]:
        for shard in items:
            seen, folder = Counter[str](), beside(shard.path)
            for number, (line, *entry) in zip(shard.rows, shard.index.block(shard.number), strict=True):
                if len(entry) == 1:
                    current().fail(DataError(entry[0], reason="malformed row"), f"{shard.path} line {line}")
                    continue
                name, text, duration, fields, rate, size = entry
                origin = Origin(None, name, shard.path, line, number)
                source = as_blob(location := locate(folder, name, origin))
                if size != _size(location):  # the audio has changed since it was indexed
                    duration, rate = probe(source)
                for key in self.integers:
                    if fields.get(key, "").strip().isdecimal():
                        fields[key] = int(fields[key])
                seen[name] += 1
                name = name if name[0] == "/" or not is_local(name) else shard.id_prefix + name
                sample_id = name if seen[entry[0]] == 1 else f"{name}#{seen[entry[0]]}"
                yield Sample(sample_id, text, None, None, duration, rate, fields, origin, source)


def _probed(folder: str, row: Row | Fault) -> tuple[Any, ...]:
    if isinstance(row, Fault):
        return row
    if is_pipe(row.name):  # not run until it is known to be allowed
        return *row, None, None
    location = locate(folder, row.name, None)
    duration, rate = probe(as_blob(location)) if row.duration is None else (row.duration, None)
    return *row._replace(duration=duration), rate, _size(location)


def _size(location: str) -> int | None:
    try:
        return os.stat(location).st_size if is_local(location) else None
    except (OSError, ValueError):
        return None

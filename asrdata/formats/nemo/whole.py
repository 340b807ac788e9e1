"""One manifest for all shards. Its rows may lie in any order, so they are sorted by shard once, into an index."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cytoolz import concat, partition_all

from asrdata.errors import DataError, encodable
from asrdata.formats.nemo.rows import whole_number
from asrdata.formats.shared.rows import parse_row
from asrdata.storage.files import per_file
from asrdata.storage.index import Index, Store, open_index
from asrdata.storage.lines import read_rows

_ROWS_AT_A_TIME = 50_000

_Entry = tuple[int, int, bytes]
"""A row's number, its line's number, and its content."""


class WholeManifest:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.ids = set(map(int, index.summary["shards"]))
        self.fault: str | None = index.summary["fault"]
        """The first malformed row, which may be why a shard seems to have none."""

    def rows_of(self, shard_id: int) -> tuple[list[int], list[int], list[bytes]]:
        blocks = self.index.blocks(self.index.block(self.index.summary["shards"][str(shard_id)]))
        rows, numbers, contents = (list(concat(column)) for column in zip(*blocks, strict=True))
        return rows, numbers, contents


@per_file
def whole_manifest(path: str) -> WholeManifest:
    def build(store: Store, work: Path) -> dict[str, Any]:
        blocks: dict[int, list[int]] = defaultdict(list)
        faults: list[str] = []
        for some in partition_all(_ROWS_AT_A_TIME, _with_owners(path, faults)):
            entries: dict[int, list[_Entry]] = defaultdict(list)
            for owner, entry in some:
                entries[owner].append(entry)
            for owner, own in entries.items():
                blocks[owner].append(store(list(zip(*own, strict=True))))
        return {"shards": {str(owner): store(own) for owner, own in blocks.items()}, "fault": next(iter(faults), None)}

    return WholeManifest(open_index("whole manifest", [path], (), build))


def _with_owners(path: str, faults: list[str]) -> Iterator[tuple[int, _Entry]]:
    """A row with no valid `shard_id` joins its neighbours, to be judged with them."""
    owner, waiting = None, []
    for row, (number, _, line) in enumerate(read_rows(path)):
        try:
            stated = whole_number(parse_row(line), "shard_id")
        except DataError as error:
            stated = None
            if not faults:
                faults.append(encodable(f"{path} line {number}: {error}"))
        waiting.append((row, number, line))
        if (owner := owner if stated is None else stated) is not None:
            yield from ((owner, entry) for entry in waiting)
            waiting.clear()

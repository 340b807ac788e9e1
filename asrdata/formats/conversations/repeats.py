"""Finding the ids that come again, in one file or across several, so that they can be numbered."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.formats.conversations.index import GoodRow, block_numbers, rows_of
from asrdata.storage.index import Index, Slot, Store, named


def open_repeats(indexes: Sequence[Index]) -> Index | None:
    """An index of the rows whose ids were seen before. None if there are none."""

    def build(store: Store, work: Path) -> dict[str, Any]:
        repeated = _repeated_hashes(indexes)
        counts = np.zeros(len(repeated), np.int64)
        for block, hashes in _hashes(indexes) if len(repeated) else ():
            places = repeated.searchsorted(list(hashes.values())).clip(max=len(repeated) - 1)
            occurrences = {}
            for (line, own), place in zip(hashes.items(), places.tolist(), strict=True):
                if repeated[place] == own:
                    counts[place] += 1
                    occurrences[line] = int(counts[place])
            store(occurrences, block)
        return {"ids": len(repeated)}

    if not any(index.summary["ids"] for index in indexes):
        return None
    found = Slot(("repeated ids", [each.path.name for each in indexes]), (), lambda: [e.signature for e in indexes])
    return index if (index := found.open(build)).summary["ids"] else None


def repeats_in(repeats: Index | None, file: int, block: int) -> dict[int, int]:
    """For the lines of a block, how often their id has come by then. Those whose id comes only once are left out."""
    return repeats.block(named(file, block)) if repeats else {}


def _repeated_hashes(indexes: Sequence[Index]) -> np.ndarray[Any, Any]:
    every = array("q")
    for _, hashes in _hashes(indexes):
        every.extend(hashes.values())
    ordered = np.frombuffer(every, np.int64)
    ordered.sort()
    return np.unique(ordered[1:][ordered[1:] == ordered[:-1]])


def _hashes(indexes: Sequence[Index]) -> Iterator[tuple[int, dict[int, int]]]:
    """For each block, its number among the repeats and the hash of each line's id."""
    for file, index in enumerate(indexes):
        for block in block_numbers(index):
            rows = (row for row in rows_of(index, block) if isinstance(row, GoodRow))
            yield named(file, block), {row.line: hash(row.id) for row in rows if row.id is not None}

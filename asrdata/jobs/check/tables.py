"""The rows of a table that reach no tar member. They belong to no shard, and the index keeps only their number."""

from __future__ import annotations

from array import array
from collections.abc import Iterator

import numpy as np

from asrdata.formats.shared.table import Fault, read_table
from asrdata.formats.tar_table.index import Entry, TarIndex, key_of
from asrdata.formats.tar_table.join import JoinTable
from asrdata.jobs.check.opening import Opened
from asrdata.model.context import Finding
from asrdata.model.sample import Origin
from asrdata.randomness import keyed


def unjoined_rows(corpus: Opened) -> Iterator[Finding]:
    index = corpus.survey.rows
    if not isinstance(index, TarIndex) or index.count() == index.index.summary["samples"]:
        return
    joined, hashes = bytearray(index.count()), array("Q")
    for tar in index.numbers:
        for name, members in index.members(tar).items():
            for _, _, entry in members:
                if not isinstance(entry, str):
                    joined[Entry(*entry).row] = 1
                    hashes.append(keyed(name))
    (names := np.frombuffer(hashes, np.uint64)).sort()
    join = next(link.stage for link in corpus.links if isinstance(link.stage, JoinTable))
    for is_joined, row in zip(joined, read_table(table := join.files[0], join), strict=False):
        if isinstance(row, Fault):
            yield Finding("malformed row", row.cause, Origin(manifest=table, line=row.line))
        elif not is_joined:
            key, origin = np.uint64(keyed(key_of(row.name))), Origin(None, row.name, table, row.line)
            if key in names[(at := names.searchsorted(key)) : at + 1]:
                yield Finding("duplicate name", "an earlier row names the same member", origin)
            else:
                yield Finding("row without a member", "no tar has a member of that name", origin)

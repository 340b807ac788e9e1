"""The start of a corpus of loose files, for a first look. Indexing all of a large one takes minutes."""

from __future__ import annotations

import itertools
import sqlite3
from dataclasses import dataclass, replace
from typing import Any

from asrdata.formats.shared.listing import Listed, Listing
from asrdata.formats.shared.loose import LooseFiles
from asrdata.model.sample import Sample
from asrdata.model.source import Layout
from asrdata.storage.folders import Root

_ROWS = 200


def with_first_rows(source: Layout) -> Layout | None:
    """The source with only its first rows, which get an index of their own. None if that would save nothing."""
    if not isinstance(source, LooseFiles) or len(source.listings) != 1:
        return None
    return replace(source, listings=tuple(_FirstRows(each.path, each) for each in source.listings))


@dataclass(frozen=True)
class _FirstRows(Listing):
    whole: Listing

    @property
    def files(self) -> tuple[str, ...]:
        return self.whole.files

    def rows(self, database: sqlite3.Connection) -> Listed:
        return itertools.islice(self.whole.rows(database), _ROWS)

    def complete(self, sample: Sample, detail: Any) -> Sample:
        return self.whole.complete(sample, detail)

    def combine(self, sample: Sample, detail: Any, root: Root) -> Sample:
        return self.whole.combine(sample, detail, root)

    def archives(self) -> list[str]:
        return self.whole.archives()

    def root(self) -> Root:
        return self.whole.root()

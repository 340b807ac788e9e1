"""Reading a feature cache. Its shards are blocks of rows, and its samples load their arrays when asked."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from asrdata.model.sample import LazySample, Origin, RowBlock, Sample, Shard, in_blocks
from asrdata.model.stage import BlockReader
from asrdata.storage.feature_file import Described, FeatureFile


@dataclass(frozen=True)
class FeatureBlock(RowBlock):
    file: FeatureFile = field(repr=False)


@dataclass(frozen=True)
class FeatureBlocks:
    path: str
    dim: int
    context: int

    def __call__(self) -> list[Shard]:
        file = FeatureFile(self.path, self.dim, self.context)
        return [FeatureBlock(self.path, rows, file) for rows in in_blocks(range(file.rows))]


@dataclass(frozen=True)
class ReadFeatures(BlockReader):
    def __call__(self, items: Iterable[FeatureBlock]) -> Iterator[Sample]:
        for shard in items:
            for row in shard.file.describe(shard.rows):
                load = functools.partial(_arrays, shard.file, row, row.metadata.pop("has_labels", True))
                origin = Origin(shard.path, row.id, row=row.number)
                yield LazySample.of(Sample(row.id, duration=row.duration, origin=origin, **row.metadata), load)


def _arrays(file: FeatureFile, row: Described, has_labels: bool) -> dict[str, Any]:
    features, labels = map(torch.from_numpy, file.arrays(row))
    return {"features": features, "labels": labels if has_labels else None}

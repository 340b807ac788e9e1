"""Reading a feature cache. Its shards are blocks of rows, and its samples load their arrays when asked."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from asrdata.context import KnownRows, Survey
from asrdata.sample import BLOCK_ROWS, LazySample, Origin, Sample, Shard
from asrdata.stage import Scope, Stage
from asrdata.storage.feature_file import FeatureFile


@dataclass(frozen=True)
class FeatureBlock(Shard):
    file: FeatureFile = field(repr=False)
    rows: range


@dataclass(frozen=True)
class FeatureBlocks:
    path: str
    dim: int
    context: int

    def __call__(self) -> list[Shard]:
        rows = range((file := FeatureFile(self.path, self.dim, self.context)).rows)
        return [FeatureBlock(self.path, file, rows[start : start + BLOCK_ROWS]) for start in rows[::BLOCK_ROWS]]


@dataclass(frozen=True)
class ReadFeatures(Stage):
    scope = Scope.READ

    def prepare(self, survey: Survey) -> None:
        survey.rows = KnownRows(sum(len(s.rows) for s in survey.shards if isinstance(s, FeatureBlock)))

    def __call__(self, items: Iterable[FeatureBlock]) -> Iterator[Sample]:
        for shard in items:
            for row, (name, duration, metadata) in zip(shard.rows, shard.file.describe(shard.rows), strict=True):
                load = functools.partial(_arrays, shard.file, row, metadata.pop("has_labels", True))
                sample = Sample(name, duration=duration, origin=Origin(shard.path, name, row=row), **metadata)
                yield LazySample.of(sample, load)


def _arrays(file: FeatureFile, row: int, has_labels: bool) -> dict[str, Any]:
    features, labels = map(torch.from_numpy, file.arrays(row))
    return {"features": features, "labels": labels if has_labels else None}

"""A plain list of shards."""

from __future__ import annotations

from dataclasses import dataclass

from asrdata.engine.pipeline import Pipeline, from_shards
from asrdata.model.sample import Shard
from asrdata.storage.locations import is_streamed
from asrdata.storage.patterns import Paths, expand_distinct


@dataclass(frozen=True)
class _Files:
    paths: tuple[str, ...]

    def __call__(self) -> list[Shard]:
        return list(map(Shard, self.paths))


def shards(tars: Paths) -> Pipeline:
    """One `Shard` per path, for `OpenTar` or for a reader of your own."""
    paths = tuple(expand_distinct(tars))
    return from_shards(_Files(paths), paths, streamed=any(map(is_streamed, paths)))

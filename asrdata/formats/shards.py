"""A plain list of shards."""

from __future__ import annotations

from asrdata.engine import Pipeline
from asrdata.formats.shared.tars import ShardFiles
from asrdata.model.registry import SOURCES
from asrdata.storage.patterns import Paths, expand_distinct


@SOURCES.add_built_in
def shards(tars: Paths) -> Pipeline:
    """One `Shard` per path, for `OpenTar`. For a layout of your own, see `Source`."""
    return Pipeline(ShardFiles(tuple(expand_distinct(tars))))

"""A plain list of shards."""

from __future__ import annotations

from asrdata.engine import Pipeline
from asrdata.formats.shared.tars import ShardFiles
from asrdata.model.registry import SOURCES
from asrdata.storage.patterns import Paths, expand_distinct


@SOURCES.add_built_in
def shards(tars: Paths) -> Pipeline:
    """List files as a pipeline of `Shard`s, for `OpenTar`.

    Nothing is read. For a layout of your own, write a `Source` instead.

    Args:
        tars: A path, a URL, a pattern or a list of them. See `expand_shards`.

    Examples:
        ```python
        members = ad.shards("audio_{0..3}.tar").then(ad.OpenTar())
        print(next(iter(members)).id)
        ```
    """
    return Pipeline(ShardFiles(tuple(expand_distinct(tars))))

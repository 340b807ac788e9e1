"""Choosing the number of lanes, and saying when the choice costs much."""

from __future__ import annotations

import math
from collections.abc import Sequence

from asrdata.engine.chain import Part
from asrdata.engine.options import Options
from asrdata.engine.topology import Topology
from asrdata.storage.locations import is_streamed
from asrdata.storage.tar import is_read_by_ranges

PLANNERS = 4
"""How many workers may plan one lane while planning stays under a tenth of their time, on FLAC with a filterbank."""

_LOADING_COST = 90
"""How many rows are planned in the time that loading one takes, on FLAC with a filterbank."""
_UNWARNED_WORKERS = 16
"""Up to here one lane costs under a sixth of their time."""


def is_stream(parts: Sequence[Part], options: Options) -> bool:
    """Whether some shards must be read whole. An index does not count: only some nodes may have it."""
    return not options.cache_dir and any(corpus.source.is_stream for part in parts for corpus in part.corpora)


def planners(lanes: int, topology: Topology) -> int:
    """How many workers plan each lane."""
    return topology.consumers // math.gcd(lanes, topology.consumers)


def choose_lanes(parts: Sequence[Part], options: Options, topology: Topology, only_one: bool) -> tuple[int, str | None]:
    """The number, and any warning that goes with it."""
    streamed, workers = is_stream(parts, options), topology.consumers
    wanted = options.lanes or (workers if streamed else 1)
    if wanted > 1 and only_one and (options.lanes or not _is_indexed(parts)):
        return 1, (
            "A finite epoch on several even ranks runs on one lane, so every worker reads the whole "
            f"{'stream' if streamed else 'of the metadata'}. Ways out: .repeat(), a local shard cache "
            "(cache_dir=...), or even=False; for uncompressed tars at a URL, `asrdata index`. lanes=1 accepts it."
        )
    if wanted == 1 or only_one:
        return 1, None if options.lanes else _too_much_planning(parts, workers, only_one)
    if wanted <= (most := _count_shards(parts)) or options.lanes:
        return min(wanted, most), None
    lanes = _dividing(workers, most)  # any other count would send each worker round several lanes
    warning = (
        f"The stream has {most} shard(s) for {workers} workers, so each is read {workers // lanes} times. "
        "A local shard cache (cache_dir=...) avoids that."
    )
    return lanes, None if _is_indexed(parts) else warning


def _too_much_planning(parts: Sequence[Part], workers: int, only_one: bool) -> str | None:
    if workers <= _UNWARNED_WORKERS or not any(part.load for part in parts):
        return None
    lanes = _dividing(workers, _count_shards(parts), share=PLANNERS)
    return None if lanes == 1 else (
        f"Each of the {workers} workers plans every row, which takes about {workers / (workers + _LOADING_COST):.0%} "
        f"of its time on FLAC with a filterbank. To split the planning, set the option lanes={lanes}"
        f"{' and use .repeat()' * only_one}. lanes=1 accepts it."
    )  # fmt: skip


def _dividing(workers: int, most: int, share: int = 1) -> int:
    """The fewest lanes that leave at most `share` workers on each, or as near to that as `most` allows."""
    divisors = [count for count in range(1, min(workers, most) + 1) if workers % count == 0]
    return next((count for count in divisors if workers // count <= share), divisors[-1])


def _count_shards(parts: Sequence[Part]) -> int:
    return max(1, *(sum(1 if c.pin else len(c.source.shards()) for c in part.corpora) for part in parts))


def _is_indexed(parts: Sequence[Part]) -> bool:
    """Whether the streams can be read by ranges, going by the first of each corpus."""
    sources = (corpus.source for part in parts for corpus in part.corpora if corpus.source.is_stream)
    streams = (next(filter(is_streamed, source.shard_files), None) for source in sources)
    return all(location and is_read_by_ranges(location) for location in streams)

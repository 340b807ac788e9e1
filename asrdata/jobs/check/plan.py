"""What an epoch of a recipe comes to, from its plan."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from asrdata.engine.chain import first
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.plan.planning import Planner, Window
from asrdata.engine.resume.position import Bookmark
from asrdata.errors import ConfigError, DataError
from asrdata.model.sample import Sample
from asrdata.model.stage import Scope
from asrdata.stages.codec.frames import shape_of
from asrdata.stages.codec.tokens import PackTokens


@dataclass(frozen=True)
class Plan:
    ranks: int
    steps_per_epoch: int | None = None
    """On each rank. A mix has no epochs, and its other figures are those of its first window."""
    samples_per_batch: float | None = None
    padding: float | None = None
    """The share of the batches that is padding. None if the rows give no lengths."""
    obstacle: str | None = None
    """Why the epoch cannot be planned."""


def plan_epoch(pipeline: Pipeline, seed: int, ranks: int | None) -> Plan | None:
    """None without a batching stage. Rows that fail in planning are left out, as under `on_error="skip"`."""
    if not pipeline._definition.batched:
        return None
    ranks = ranks or pipeline._definition.options().world_size or 1
    pipeline = pipeline.options(on_error="skip", seed=seed, rank=0, world_size=1, lanes=1)
    definition, is_mix = pipeline._definition, pipeline._definition.parts[0].mixture is not None
    batches, samples, used, room = 0, 0, 0.0, 0.0
    try:
        start = definition.start(0, pipeline._topology())
        for window in itertools.islice(Planner(definition, start).epoch(0, Bookmark(0, 0, 0)), 1 if is_mix else None):
            batches, samples = batches + len(window.batches), samples + window.samples
            for batch in window.batches:
                filled, size = _extent(batch, window)
                used, room = used + filled, room + size
    except (DataError, ConfigError) as error:
        return Plan(ranks, obstacle=str(error))
    steps = None if is_mix else -(-batches // ranks)
    return Plan(ranks, steps, samples / batches if batches else None, max(1 - used / room, 0) if room else None)


def _extent(batch: list[Sample], window: Window) -> tuple[float, float]:
    """What a batch holds, and what it has room for."""
    batching = first(window.part.links, Scope.BATCH)
    if batching and isinstance(packing := batching.stage, PackTokens):
        rows = [0]
        for tokens in map(packing._tokens, batch):
            rows += [0] * (rows[-1] + tokens > packing.length)
            rows[-1] += tokens
        return sum(rows), packing.length * len(rows)
    lengths = [shape[1] if (shape := shape_of(sample)) else sample.duration or 0 for sample in batch]
    return (sum(lengths), max(lengths) * len(lengths)) if all(lengths) else (0, 0)

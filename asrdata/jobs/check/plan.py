"""What an epoch of a recipe comes to, from its plan."""

from __future__ import annotations

from dataclasses import dataclass

from asrdata.engine import Pipeline, outline, planned_batches
from asrdata.errors import ConfigError, DataError
from asrdata.model.sample import Sample
from asrdata.stages.codec.frames import shape_of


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


def plan_epoch(pipeline: Pipeline, ranks: int | None) -> Plan | None:
    """The figures of the first epoch, or None without a batching stage."""
    if not (known := outline(pipeline)).batched:
        return None
    ranks = ranks or known.options.world_size or 1
    count, samples, used, room = 0, 0, 0.0, 0.0
    try:
        batches, is_mix = planned_batches(pipeline)
        for batch, batching in batches:
            filled, size = batching.extent(batch) or _padded_extent(batch)
            count, samples, used, room = count + 1, samples + len(batch), used + filled, room + size
    except (DataError, ConfigError) as error:
        return Plan(ranks, obstacle=str(error))
    steps = None if is_mix else -(-count // ranks)
    return Plan(ranks, steps, samples / count if count else None, max(1 - used / room, 0) if room else None)


def _padded_extent(batch: list[Sample]) -> tuple[float, float]:
    """What a batch holds, and what it has room for."""
    lengths = list(map(_length, batch))
    return (sum(lengths), max(lengths) * len(lengths)) if all(lengths) else (0, 0)


def _length(sample: Sample) -> float:
    if sample.turns and sample.tokens is not None:
        return len(sample.tokens)
    return shape[1] if (shape := shape_of(sample)) else sample.duration or 0

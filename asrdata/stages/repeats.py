"""Keeping the copies of a sample out of one batch. A mix makes them when a small corpus has a high weight."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from cytoolz import groupby, partition_all

from asrdata.model.sample import Sample


def apart(samples: list[Sample], batches: float) -> list[list[Sample]]:
    """Groups to be sorted separately, since copies sort together: one for each copy, but no more than `batches`."""
    copies = list(groupby(_identity, samples).values())
    count = min(max(map(len, copies)), max(math.ceil(batches), 1))
    in_turn = list(itertools.chain.from_iterable(copies))
    return [in_turn[start::count] for start in range(count)]


def in_groups(samples: list[Sample], size: int) -> Iterator[list[Sample]]:
    """Consecutive samples, except that a copy moves on to the next batch that has room and lacks it, if any."""
    if not has_repeats(samples):
        return map(list, partition_all(size, samples))
    rooms = [min(size, len(samples) - start) for start in range(0, len(samples), size)]
    batches: list[list[Sample]] = [[] for _ in rooms]
    after: dict[object, int] = {}
    first_open = 0
    for sample in samples:
        while len(batches[first_open]) == rooms[first_open]:
            first_open += 1
        later = range(max(after.get(_identity(sample), 0), first_open), len(batches))
        number = next((n for n in later if len(batches[n]) < rooms[n]), first_open)
        batches[number].append(sample)
        after[_identity(sample)] = number + 1
    return iter(batches)


def has_repeats(samples: list[Sample]) -> bool:
    return any(sample.origin and sample.origin.pass_number for sample in samples)


def _identity(sample: Sample) -> object:
    return sample.id, sample.origin and (sample.origin.shard, sample.origin.manifest)

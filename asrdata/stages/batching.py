"""Choosing batches, on metadata alone. A batching stage yields lists of samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from cytoolz import partition_all
from numpy.typing import NDArray

from asrdata.checks import check_flag, check_integer, check_number
from asrdata.context import current
from asrdata.errors import DataError
from asrdata.sample import Sample
from asrdata.stage import Scope, Stage
from asrdata.stages.duration import with_duration

_LEAST_JITTER = 8
"""How many places a sample may move from sorted order, however small the batches."""


@dataclass(frozen=True)
class BatchBySize(Stage):
    """Batches of `n` consecutive samples. The last of a window may be smaller."""

    n: int

    scope = Scope.BATCH

    def __post_init__(self) -> None:
        check_integer("n", self.n, least=1)

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        return map(list, partition_all(self.n, items))


@dataclass(frozen=True)
class BatchByDuration(Stage):
    """Batches of similar durations, in random order, with `len(batch) * longest <= max_seconds` always.

    With `quadratic_seconds=q`, a clip of `d` seconds counts as `d + d * d / q`. `sort=False` fills batches
    in the order of arrival, which pads far more.
    """

    max_seconds: float
    max_samples: int | None = None
    quadratic_seconds: float | None = None
    sort: bool = True

    scope = Scope.BATCH

    def __post_init__(self) -> None:
        check_number("max_seconds", self.max_seconds, above=0)
        if self.max_samples is not None:
            check_integer("max_samples", self.max_samples, least=1)
        if self.quadratic_seconds is not None:
            check_number("quadratic_seconds", self.quadratic_seconds, above=0)
        check_flag("sort", self.sort)

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        samples, costs = self._costs(items)
        if not self.sort:
            yield from self._fill(samples, costs, range(len(samples)))
            return
        rng = current().window_rng()
        batches = list(self._fill(samples, costs, self._nearly_sorted(np.array(costs), rng).tolist()))
        yield from (batches[i] for i in rng.permutation(len(batches)))

    def _costs(self, items: Iterable[Sample]) -> tuple[list[Sample], list[float]]:
        context, samples, costs = current(), [], []
        for sample in items:
            try:
                sample, seconds = with_duration(sample)
                cost = seconds + seconds * seconds / (self.quadratic_seconds or math.inf)
                if not cost <= self.max_seconds:
                    raise self._too_long(seconds, cost)
            except DataError as error:
                context.fail(error, sample)
            else:
                samples.append(sample)
                costs.append(cost)
        return samples, costs

    def _too_long(self, seconds: float, cost: float) -> DataError:
        counted = "" if cost == seconds else f", which counts as {cost:g} s,"
        return DataError(
            f"a clip of {seconds:g} s{counted} is longer than the batch budget of {self.max_seconds:g} s; "
            "raise max_seconds, or put FilterDuration or Truncate first",
            reason="longer than the budget",
        )

    def _nearly_sorted(self, costs: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.intp]:
        """Longest first, each moved by up to a batch's length: a strict sort would repeat its batches each epoch."""
        order = np.lexsort((rng.random(len(costs)), -costs))
        sizes = np.minimum(self.max_seconds / np.maximum(costs[order], 1e-9), self.max_samples or len(costs))
        places = np.arange(len(costs)) + rng.uniform(-0.5, 0.5, len(costs)) * np.maximum(sizes, _LEAST_JITTER)
        return order[np.argsort(places, kind="stable")]

    def _fill(self, samples: list[Sample], costs: list[float], order: Iterable[int]) -> Iterator[list[Sample]]:
        batch: list[Sample] = []
        longest = 0.0
        for index in order:
            longest = max(longest, costs[index])
            if (len(batch) + 1) * longest > self.max_seconds or len(batch) == self.max_samples:
                yield batch
                batch, longest = [], costs[index]
            batch.append(samples[index])
        if batch:
            yield batch

"""Choosing batches, on metadata alone. A batching stage yields lists of samples.

A mix repeats the samples of a small corpus that has a high weight. Such copies go into different batches if possible.
"""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from cytoolz import groupby, partition_all
from numpy.typing import NDArray

from asrdata.errors import ConfigError, DataError
from asrdata.model.compact import CompactSample, call_and_compact
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample, place
from asrdata.model.stage import Stage
from asrdata.randomness import in_order, random_order, shuffled, uniform
from asrdata.stages.duration import FindDuration, with_duration
from asrdata.validation import Count, Flag, Positive, check_integer, check_number

_LEAST_JITTER = 8
"""How many places a sample may move from sorted order, however small the batches."""
_duration: Callable[[Any], Any] = operator.attrgetter("duration")


@dataclass(frozen=True)
class BatchBySize(Stage, in_recipes=True):
    """Make batches of a fixed number of consecutive samples.

    It goes before `Decode`. The last batch of a window may be smaller.

    Args:
        n: The number of samples in a batch.
    """

    n: Count

    scope = Scope.BATCH

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        return _batches_of_size(list(items), self.n)


@dataclass(frozen=True)
class BatchByDuration(Stage, in_recipes=True):
    """Make batches of similar durations, within a budget of seconds that includes the padding.

    It goes before `Decode`. The budget is hard: `len(batch) * longest <= max_seconds`. It applies to the durations that
    the corpus states, which the decoded audio may exceed by 0.2 s. A clip that is longer than the budget is bad input,
    so put `FilterDuration` or `Truncate` first.

    Each window is sorted by duration, and its batches come in random order, with or without `Shuffle`. The sort has
    enough noise that the batches change from epoch to epoch. Under a third of them recur in the next epoch, even on 150
    clips, if few clips fill a batch alone.

    Args:
        max_seconds: The budget of a batch.
        max_samples: The most samples in a batch. None sets no limit.
        quadratic_seconds: Makes long clips cost more, as they do in attention. With a value `q`, a clip of `d` seconds
            counts as `d + d * d / q`.
        sort: Whether similar durations go together. False fills batches in the order of arrival, which pads far more.
        bucket_edges: Rising durations in seconds that no batch may span. Each is the inclusive upper end of a range.

    Examples:
        ```python
        for batch in ad.corpus(".").then(ad.Shuffle(), ad.BatchByDuration(max_seconds=10), ad.Decode()):
            assert len(batch) * max(batch.durations) <= 10
        ```
    """

    max_seconds: Positive
    max_samples: Count | None = None
    quadratic_seconds: Positive | None = None
    sort: Flag = True
    bucket_edges: Sequence[float] = ()

    scope = Scope.BATCH
    traits = Trait.BUDGETS_SECONDS

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "bucket_edges", _checked_edges("bucket_edges", self.bucket_edges))

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        samples, key = list(items), current().window_key()
        if not self._all_fit(samples):
            samples = list(self._that_fit(samples))
        cost = (lambda sample: self._cost(sample.duration)) if self.quadratic_seconds else _duration

        sort_key = key if self.sort else None
        batches: list[list[Sample]] = []
        for bucket in _buckets(samples, self.bucket_edges):
            batches += within_budget(bucket, cost, self.max_seconds, self.max_samples, sort_key, len(batches))
        yield from shuffled(batches, key) if self.sort or self.bucket_edges else batches

    def _all_fit(self, samples: list[Sample]) -> bool:
        durations: list[Any] = list(map(_duration, samples))
        return None not in durations and self._cost(max(durations, default=0)) <= self.max_seconds

    def _that_fit(self, samples: list[Sample]) -> Iterator[Sample]:
        """Find missing durations, and report each clip that exceeds the budget by itself."""
        for sample in FindDuration()(samples):
            if (cost := self._cost(seconds := _duration(sample))) <= self.max_seconds:
                yield sample
                continue
            counted = "" if cost == seconds else f", which counts as {cost:g} s,"
            message = (
                f"a clip of {seconds:g} s{counted} is longer than the batch budget of {self.max_seconds:g} s; "
                "raise max_seconds, or put FilterDuration or Truncate first"
            )
            current().fail(DataError(message, reason="longer than the budget"), sample)

    def _cost(self, seconds: float) -> float:
        return seconds + seconds * seconds / self.quadratic_seconds if self.quadratic_seconds else seconds


def within_budget(
    samples: list[Sample], cost: Callable[[Sample], float], budget: float, most: int | None, key: object, done: int = 0
) -> list[list[Sample]]:
    """Make batches of at most `most` samples, with `len(batch) * highest cost <= budget`.

    With a random `key`, samples of similar cost go together. `done` counts the window's earlier batches.
    """
    groups, batches = [samples], list[list[Sample]]()
    if _may_have_copies(samples):
        groups = _separate_copies(samples, max(sum(map(cost, samples)) / budget, len(samples) / (most or math.inf)))
    for group in groups:
        costs = np.fromiter(map(cost, group), float, len(group))
        if key is not None:
            order = _nearly_sorted(costs, budget, most, (key, done + len(batches)))
            group, costs = in_order(group, order), costs[order]
        start, longest, limit = 0, 0.0, most or len(group)
        for end, each in enumerate(costs.data):
            if each > longest:
                longest = each
            if (end - start + 1) * longest > budget or end - start == limit:
                batches.append(group[start:end])
                start, longest = end, each
        if group:
            batches.append(group[start:])
    return batches


def _nearly_sorted(costs: NDArray[np.float64], budget: float, most: int | None, key: object) -> NDArray[np.intp]:
    """Sort longest first, then move each by up to a batch's size. A strict sort gives the same batches each epoch."""
    order = random_order(len(costs), key, "ties")
    order = order[np.argsort(-costs[order], kind="stable")]
    places = uniform(len(costs), key, "jitter") - 0.5
    places *= np.maximum(np.minimum(budget / np.maximum(costs[order], 1e-9), most or len(costs)), _LEAST_JITTER)
    places += np.arange(len(costs))
    return order[np.argsort(places, kind="stable")]


@dataclass(frozen=True)
class BatchByCost(Stage, in_recipes=True):
    """Make batches of similar costs, within a budget, by a cost function of your own.

    It goes before `Decode`. The budget is hard: `len(batch) * max(fn(sample)) <= budget`. A sample that costs more than
    the budget is bad input. The batches of a window come in random order.

    Args:
        fn: A function from a planned sample to its cost, a number of at least 0. It may use `duration` and `fields`,
            and the `len` of `tokens` or `labels`. Any other use of those two tokenises the row in every worker.
        budget: The budget of a batch, in the unit of `fn`.
        max_samples: The most samples in a batch. None sets no limit.

    Examples:
        ```python
        def lattice(sample):  # of a transducer with 25 frames a second
            return 25 * sample.duration * (len(sample.labels) + 1)

        train = ad.corpus(".").then(ad.FilterEmptyText(), ad.EncodeText(), ad.BatchByCost(lattice, 20_000), ad.Decode())
        batch = next(iter(train))
        ```
    """

    fn: Callable[[Sample], float]
    budget: Positive
    max_samples: Count | None = None

    scope = Scope.BATCH
    traits = Trait.BUDGETS_SECONDS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.fn):
            raise ConfigError(f"fn must be a function from a sample to its cost, not {self.fn!r}")

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        context, samples, costs = current(), [], dict[int, float]()
        run = context.user_code_runner()
        for sample in items:
            try:
                sample = with_duration(sample)[0] if sample.source and not sample._shape else sample
                costs[id(sample)] = run(self._cost, sample)
                samples.append(sample)
            except DataError as error:
                context.fail(error, sample)
        key = context.window_key()
        yield from shuffled(within_budget(samples, lambda s: costs[id(s)], self.budget, self.max_samples, key), key)

    def _cost(self, sample: Sample) -> float:
        cost: Any = call_and_compact(self.fn, sample) if type(sample) is CompactSample else self.fn(sample)
        if not hasattr(cost, "__float__") or not float(cost) >= 0:
            raise ConfigError(f"the function of {self.label} gave {cost!r:.80} for {place(sample)}, not a cost")
        if cost > self.budget:
            message = f"its cost of {float(cost):g} exceeds the budget of {self.budget:g}; filter such rows first"
            raise DataError(message, reason="longer than the budget")
        return float(cost)


@dataclass(frozen=True)
class BatchByBucket(Stage, in_recipes=True):
    """Make batches with a fixed number of samples for each range of durations.

    It goes before `Decode`. A batch holds `sizes[i]` samples with durations up to `edges[i]`. Samples beyond the last
    edge are filtered. The batches of a window come in random order.

    With `EncodeText` before this stage, the edges may be pairs of seconds and labels. A sample goes to the first bucket
    of its duration that has room for its labels. Within such a bucket, similar durations go together.

    Args:
        edges: The inclusive upper end of each bucket, in rising order: all seconds, or all pairs of seconds and labels.
        sizes: The number of samples in a batch, for each bucket.
        strict: With pairs, what becomes of a sample whose labels fit no bucket of its duration. True filters it, as
            NeMo does. False moves it to the first longer bucket that has room.

    Examples:
        ```python
        by_seconds = ad.BatchByBucket(edges=[5, 10, 30], sizes=[128, 64, 16])
        by_labels_too = ad.BatchByBucket(edges=[(10, 40), (10, 80), (30, 200)], sizes=[64, 48, 16])
        ```
    """

    edges: Sequence[float] | Sequence[Sequence[float]]
    sizes: Sequence[int]
    strict: Flag = field(default=True, kw_only=True)

    scope = Scope.BATCH
    traits = Trait.BUDGETS_SECONDS

    def __post_init__(self) -> None:
        super().__post_init__()
        are_pairs = isinstance(self.edges, Sequence) and any(isinstance(edge, list | tuple) for edge in self.edges)
        object.__setattr__(
            self, "edges", _checked_pairs(self.edges) if are_pairs else _checked_edges("edges", self.edges)
        )
        if not isinstance(self.sizes, Sequence) or not self.edges or len(self.sizes) != len(self.edges):
            raise ConfigError(f"sizes must have one entry for each of the {len(self.edges)} edges")
        for size in self.sizes:
            check_integer("a bucket's size", size, least=1)
        object.__setattr__(self, "sizes", tuple(self.sizes))

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        context, samples, batches = current(), list(FindDuration()(items)), list[list[Sample]]()
        key, edges = context.window_key(), cast(Any, self.edges)
        are_pairs = isinstance(edges[0], tuple)
        *buckets, beyond = self._by_pairs(samples, edges) if are_pairs else _buckets(samples, edges)
        if beyond:
            context.report.filtered[context.stage] += len(beyond)
        for bucket, size in zip(buckets, self.sizes, strict=True):
            if are_pairs:  # similar durations go together, which pads less than the order of arrival
                batches += within_budget(bucket, _duration, math.inf, size, key, len(batches))
            else:
                batches += _batches_of_size(bucket, size)
        yield from shuffled(batches, key)

    def _by_pairs(self, samples: list[Sample], edges: Sequence[tuple[float, float]]) -> list[list[Sample]]:
        """The last bucket holds the samples that fit no other."""
        buckets, durations = [list[Sample]() for _ in range(len(edges) + 1)], [seconds for seconds, _ in edges]
        for sample in samples:
            if sample.labels is None:
                raise ConfigError(f"{self.label} has pairs of seconds and labels: put EncodeText before it")
            first, labels = bisect.bisect_left(durations, sample.duration or 0), len(sample.labels)
            last = (
                bisect.bisect_right(durations, durations[first]) if self.strict and first < len(edges) else len(edges)
            )
            buckets[next((number for number in range(first, last) if labels <= edges[number][1]), -1)].append(sample)
        return buckets


def _checked_pairs(edges: Any) -> tuple[tuple[float, float], ...]:
    for edge in edges:
        if not isinstance(edge, list | tuple) or len(edge) != 2:
            raise ConfigError(f"edges must be all seconds, or all pairs of seconds and labels, but one is {edge!r}")
        check_number("the seconds of an edge", edge[0], above=0)
        check_number("the labels of an edge", edge[1], least=0)
    for lower, edge in itertools.pairwise(pairs := tuple(map(tuple, edges))):
        if edge < lower:
            raise ConfigError(f"edges must rise by their seconds, and then by their labels, but {edge} follows {lower}")
    return pairs


def _checked_edges(name: str, edges: object) -> tuple[float, ...]:
    if not isinstance(edges, Sequence):
        raise ConfigError(f"{name} must be a list of seconds, not {edges!r}")
    for lower, edge in zip([0, *edges], edges, strict=False):
        check_number(f"each of {name}", edge, above=lower)
    return tuple(edges)


def _buckets(samples: list[Sample], edges: Sequence[float]) -> list[list[Sample]]:
    """Group samples by duration. The last bucket holds those beyond the last edge."""
    if not edges:
        return [samples]
    buckets: list[list[Sample]] = [[] for _ in range(len(edges) + 1)]
    for sample in samples:
        buckets[bisect.bisect_left(edges, sample.duration or 0)].append(sample)
    return buckets


def _separate_copies(samples: list[Sample], batches: float) -> list[list[Sample]]:
    """Deal the copies of each sample into different groups, at most `batches`. One sort would put them side by side."""
    copies = list(groupby(_copy_key, samples).values())
    count = min(max(map(len, copies)), max(math.ceil(batches), 1))
    in_turn = list(itertools.chain.from_iterable(copies))
    return [in_turn[start::count] for start in range(count)]


def _batches_of_size(samples: list[Sample], size: int) -> Iterator[list[Sample]]:
    """Batch consecutive samples. A copy moves on to the next batch that has room and no other copy, if there is one."""
    if not _may_have_copies(samples):
        return map(list, partition_all(size, samples))
    rooms = [min(size, len(samples) - start) for start in range(0, len(samples), size)]
    batches: list[list[Sample]] = [[] for _ in rooms]
    after: dict[object, int] = {}
    first_open = 0
    for sample in samples:
        while len(batches[first_open]) == rooms[first_open]:
            first_open += 1
        later = range(max(after.get(_copy_key(sample), 0), first_open), len(batches))
        number = next((n for n in later if len(batches[n]) < rooms[n]), first_open)
        batches[number].append(sample)
        after[_copy_key(sample)] = number + 1
    return iter(batches)


def _may_have_copies(samples: list[Sample]) -> bool:
    return any(sample.origin and sample.origin.pass_number for sample in samples)


def _copy_key(sample: Sample) -> object:
    return sample.id, sample.origin and (sample.origin.shard, sample.origin.manifest)

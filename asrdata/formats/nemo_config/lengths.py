"""Measuring samples in tokens as NeMo does, and filtering and batching by those lengths."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from asrdata.errors import DataError
from asrdata.model.component import FILES, Scope, Trait
from asrdata.model.context import current
from asrdata.model.conversation import as_lazy, clips_in, script_of
from asrdata.model.sample import Sample
from asrdata.model.stage import Stage
from asrdata.randomness import shuffled
from asrdata.stages.batching import within_budget
from asrdata.stages.chat import ChatTemplate
from asrdata.stages.duration import FindDuration


class Lengths(NamedTuple):
    """A clip's audio and labels, or a conversation's context and answer."""

    input: float
    output: int
    rate: float
    """Labels a second, or tokens of the answer for each of the context, where a clip counts as one token."""


@dataclass(frozen=True)
class SplitChat(ChatTemplate):
    """`ChatTemplate` that can also tell a conversation's answer, which is its last turn, from the context."""

    stored_name = "ChatTemplate"

    def lengths(self, samples: list[Sample]) -> Iterator[tuple[Sample, Lengths]]:
        """For the samples that it has planned. These counts are stored too."""
        turns = [as_lazy(sample.turns) for sample in samples]
        store, digests = f"{self._chat.store_name}-context", [each.digest for each in turns]
        counts = self.counts(store, digests, lambda number: self._context(samples[number]))
        for sample, own, count in zip(samples, turns, counts, strict=True):
            extra = [self._audio_tokens(seconds) - 1 for seconds in own.seconds]
            try:
                context, clips = divmod(self._context(sample) if count is None else count, len(extra) + 1)
            except DataError as error:
                current().fail(error, sample)
                continue
            answer = _count(sample.tokens) - sum(extra) - context
            yield sample, Lengths(context + sum(extra[:clips]), answer + sum(extra[clips:]), _ratio(answer, context))

    def _context(self, sample: Sample) -> int:
        """One number for the context's tokens, with one for each clip, and for how many of the clips it has."""
        turns = tuple(sample.turns)
        context = turns[:-1] if turns[-1].role == "assistant" else turns
        tokens = len(self._chat.encode(script_of(context)).ids) if context else 0
        return tokens * (len(clips_in(turns)) + 1) + len(clips_in(context))


@dataclass(frozen=True)
class Ruler:
    """How samples are measured. A clip's audio is in seconds, unless there are `seconds_a_token`."""

    chat: SplitChat | None = field(metadata=FILES)
    seconds_a_token: float | None = None
    whole: bool = True
    """Whether a sample's size is its input and output together, and not its input alone."""

    def lengths(self, items: Iterable[Sample]) -> Iterator[tuple[Sample, Lengths]]:
        if self.chat:
            yield from self.chat.lengths(list(items))
            return
        for sample in FindDuration()(items):
            seconds, labels = sample.duration or 0, _count(sample.labels)
            audio = math.ceil(seconds / self.seconds_a_token) if self.seconds_a_token else seconds
            yield sample, Lengths(audio, labels, _ratio(labels, seconds))

    def sizes(self, items: Iterable[Sample]) -> Iterator[tuple[Sample, float]]:
        if self.chat and self.whole:  # which needs no count of the context
            return ((sample, _count(sample.tokens)) for sample in items)
        return ((sample, self._size(lengths)) for sample, lengths in self.lengths(items))

    def _size(self, lengths: Lengths) -> float:
        """Plain text has no input, and counts whole, or a batch would hold any amount of it."""
        return lengths.input + lengths.output if self.whole or not lengths.input else lengths.input


@dataclass(frozen=True)
class _Limits(Stage):
    ruler: Ruler
    least: float
    most: float

    def _within(self, measured: Iterable[tuple[Sample, float]]) -> Iterator[Sample]:
        context = current()
        for sample, value in measured:
            if self.least <= value <= self.most:
                yield sample
            else:
                context.report.filtered[context.stage] += 1


@dataclass(frozen=True)
class FilterTokenCount(_Limits):
    """Keep the samples whose size is within the limits, both included."""

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        return self._within(self.ruler.sizes(items))


@dataclass(frozen=True)
class FilterTokenRate(_Limits):
    """Keep the samples whose `Lengths.rate` is within the limits, both included."""

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        return self._within((sample, lengths.rate) for sample, lengths in self.ruler.lengths(items))


@dataclass(frozen=True)
class FilterBucketRate(Stage):
    """Leave out the samples whose output, over their input, is above the limit of their bucket."""

    ruler: Ruler
    edges: Sequence[Any]
    most: Sequence[float]

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context = current()
        for sample, lengths in self.ruler.lengths(items):
            number = _bucket(self.edges, lengths, strict=True)
            if number == len(self.edges) or _ratio(lengths.output, lengths.input) <= self.most[number]:
                yield sample
            else:
                context.report.filtered[context.stage] += 1


@dataclass(frozen=True)
class BatchByTokenBucket(Stage):
    """`BatchByBucket`, where an edge is a size in tokens, or a pair of an input and an output."""

    ruler: Ruler
    edges: Sequence[Any]
    sizes: Sequence[int]
    strict: bool = True

    scope = Scope.BATCH
    traits = Trait.BUDGETS_SECONDS

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        context, costs = current(), dict[int, float]()
        buckets = [list[Sample]() for _ in range(len(self.edges) + 1)]
        for sample, number, cost in self._placed(items):
            buckets[number].append(sample)
            costs[id(sample)] = cost
        if beyond := buckets.pop():
            context.report.filtered[context.stage] += len(beyond)
        key, batches = context.window_key(), list[list[Sample]]()
        for bucket, size in zip(buckets, self.sizes, strict=True):
            batches += within_budget(bucket, lambda sample: costs[id(sample)], math.inf, size, key, len(batches))
        yield from shuffled(batches, key)

    def _placed(self, items: Iterable[Sample]) -> Iterator[tuple[Sample, int, float]]:
        """Each sample with the number of its bucket, and the length to sort it by."""
        if isinstance(self.edges[0], Sequence):
            return ((s, _bucket(self.edges, each, self.strict), each.input) for s, each in self.ruler.lengths(items))
        return ((s, bisect.bisect_left(self.edges, size), size) for s, size in self.ruler.sizes(items))


@dataclass(frozen=True)
class BatchByTokenBudget(Stage):
    """`BatchByDuration`, with sizes in tokens for durations."""

    ruler: Ruler
    max_tokens: float
    max_samples: int | None = None
    quadratic_tokens: float = math.inf
    sort: bool = True
    edges: Sequence[float] = ()

    scope = Scope.BATCH
    traits = Trait.BUDGETS_SECONDS

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        context, costs = current(), dict[int, float]()
        buckets = [list[Sample]() for _ in range(len(self.edges) + 1)]
        for sample, size in self.ruler.sizes(items):
            if (cost := size + size * size / self.quadratic_tokens) <= self.max_tokens:
                buckets[bisect.bisect_left(self.edges, size)].append(sample)
                costs[id(sample)] = cost
                continue
            message = (
                f"it counts as {cost:g} tokens, but batch_tokens is {self.max_tokens:g}; "
                f"raise that, or leave such rows out with {'max_tokens' if sample.turns else 'max_duration'}"
            )
            context.fail(DataError(message, reason="longer than the budget"), sample)
        key, batches = context.window_key(), list[list[Sample]]()
        order = key if self.sort else None
        for bucket in buckets:
            batches += within_budget(
                bucket, lambda sample: costs[id(sample)], self.max_tokens, self.max_samples, order, len(batches)
            )
        yield from shuffled(batches, key) if self.sort else batches


def _bucket(edges: Sequence[Sequence[float]], lengths: Lengths, strict: bool) -> int:
    """The first with room, or else `len(edges)`. With `strict`, it must be one of the shortest that hold the input."""
    first = bisect.bisect_left(edges, lengths.input, key=lambda edge: edge[0])
    for number in range(first, len(edges)):
        if strict and edges[number][0] > edges[first][0]:
            break
        if lengths.output <= edges[number][1]:
            return number
    return len(edges)


def _count(ids: Any) -> int:
    return len(ids)


def _ratio(count: float, per: float) -> float:
    return count / per if per else math.inf

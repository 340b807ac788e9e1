"""Batches with a budget of tokens, for codes and for conversations."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Literal

import torch
from cytoolz import partition_all

from asrdata.errors import ConfigError, DataError
from asrdata.model.batch import NO_LOSS, Batch, collate
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.conversation import own_clips
from asrdata.model.sample import LazySample, Sample
from asrdata.randomness import shuffled
from asrdata.stages.batching import within_budget
from asrdata.stages.codec.frames import cut_frames, shape_of
from asrdata.stages.codec.tokens import CountsTokens
from asrdata.validation import Count


@dataclass(frozen=True)
class BatchByTokens(CountsTokens, in_recipes=True):
    """Batch samples with similar numbers of tokens, so that `len(batch) * longest <= max_tokens` always holds.

    The batches come in random order. It takes conversations after `ChatTemplate`, or stored codes. For codes it stands
    before `CodecTokenize`, and counts the tokens as that will make them, framing included.

    Args:
        max_tokens: The budget for a batch, padding included.
        max_samples: The most samples in a batch.
        too_long: A sample beyond the budget is a bad row. With "filter" it is filtered.
    """

    max_tokens: Count
    max_samples: Count | None = None
    too_long: Literal["filter"] | None = field(default=None, kw_only=True)

    scope = Scope.BATCH

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        samples, key = [], current().window_key()
        for sample in items:
            if (tokens := self._tokens(sample)) <= self.max_tokens:
                samples.append(sample)
            else:
                _leave_out(sample, tokens, self.max_tokens, self.too_long)
        yield from shuffled(within_budget(samples, self._tokens, self.max_tokens, self.max_samples, key), key)


def _leave_out(sample: Sample, tokens: int, most: int, too_long: str | None) -> None:
    context = current()
    if too_long:
        context.report.filtered[context.stage] += 1
        return
    remedy = "put TruncateTokens first" if shape_of(sample) else 'too_long="filter" leaves such rows out'
    message = f"its {tokens:,} tokens exceed the budget of {most:,}; {remedy}"
    context.fail(DataError(message, reason="longer than the budget"), sample)


@dataclass(frozen=True)
class PackTokens(CountsTokens, in_recipes=True):
    """Pack whole samples side by side into rows of exactly `length` tokens.

    It takes conversations after `ChatTemplate`, or stored codes as `BatchByTokens` does. The batch's `boundaries` say
    where the samples lie in each row, and its `ids` list them row by row. If one fails to load under
    `on_error="skip"`, the others arrive whole.

    Of a window's conversations the longest go in first, and the rows come in random order. `labels` are packed too, and
    `position_ids` count from 0 in each conversation and again in the padding. A conversation's first label is -100, so
    no token is trained to predict the next conversation. `audio_rows` has the row of each clip.

    Args:
        length: The tokens in a row.
        sequences: The most rows in a batch.
        too_long: Longer codes are split between frames, and each piece keeps the text and fields, and gets its own
            framing. Any other longer sample is a bad row. With "filter", both are filtered.
    """

    length: Count
    sequences: Count = 1
    too_long: Literal["filter"] | None = field(default=None, kw_only=True)

    scope = Scope.BATCH
    traits = Trait.PACKS

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        sized = list(self._sized(items))
        if sized and sized[0][1].turns:  # the longest first, since the short ones then fill the gaps
            key = current().window_key()
            rows = shuffled(self._rows(sorted(shuffled(sized, key), key=itemgetter(0), reverse=True)), key, "rows")
        else:
            rows = self._rows(sized)
        yield from (list(itertools.chain(*batch)) for batch in partition_all(self.sequences, rows))

    def _sized(self, items: Iterable[Sample]) -> Iterator[tuple[int, Sample]]:
        for sample in items:
            if (tokens := self._tokens(sample)) <= self.length:
                yield tokens, sample
            elif shape_of(sample) and not self.too_long:
                yield from ((self._tokens(piece), piece) for piece in self._pieces(sample))
            else:
                _leave_out(sample, tokens, self.length, self.too_long)

    def _rows(self, sized: Iterable[tuple[int, Sample]]) -> list[list[Sample]]:
        """Put each sample into the row that it fits most tightly."""
        rows: list[list[Sample]] = []
        rooms: list[tuple[int, int]] = []  # sorted
        for tokens, sample in sized:
            if (at := bisect.bisect_left(rooms, (tokens, 0))) == len(rooms):
                rooms.append((self.length, len(rows)))
                rows.append([])
            room, number = rooms.pop(at)
            rows[number].append(sample)
            bisect.insort(rooms, (room - tokens, number))
        return rows

    def collate(self, samples: list[Sample], pad_values: Mapping[str, float]) -> Batch:
        for sample in samples:
            if sample.tokens is None or len(sample.tokens) > self.length:
                raise ConfigError(f"PackTokens needs CodecTokenize after it, and no stage that lengthens {sample.id!r}")
        rows, are_conversations = self._in_rows(samples), bool(samples[0].turns)
        packed = dict.fromkeys(("tokens", "labels" if are_conversations else "codes"))
        batch = collate([sample.replace(**packed) for sample in samples], pad_values)
        tokens: list[list[Any]] = [[sample.tokens for sample in row] for row in rows]
        batch.boundaries = [list(itertools.accumulate(map(len, row), initial=0)) for row in tokens]
        batch.token_lengths = torch.tensor([ends[-1] for ends in batch.boundaries])
        batch.tokens = self._side_by_side(tokens, pad_values.get("tokens", 0))
        if are_conversations:
            self._add_conversations(batch, rows, batch.boundaries)
        return batch

    def _add_conversations(self, batch: Batch, rows: list[list[Sample]], boundaries: list[list[int]]) -> None:
        for sample in itertools.chain(*rows):
            if sample.labels is None or sample.tokens is None or len(sample.labels) != len(sample.tokens):
                raise ConfigError(f"PackTokens needs a label for each token of {sample.id!r}, as ChatTemplate gives")
        batch.labels = self._side_by_side([[sample.labels for sample in row] for row in rows], NO_LOSS)
        batch.label_lengths = batch.token_lengths
        for labels, starts in zip(batch.labels, boundaries, strict=True):
            labels[starts[:-1]] = NO_LOSS  # or the conversation before it would learn to predict it
        spans = (itertools.pairwise([*starts, self.length]) for starts in boundaries)  # the padding counts as one more
        batch.position_ids = self._side_by_side([[torch.arange(end - start) for start, end in row] for row in spans], 0)
        if clips := [number for number, row in enumerate(rows) for _ in own_clips(row)]:
            batch.audio_rows = torch.tensor(clips)

    def _side_by_side(self, rows: Sequence[Sequence[Any]], pad_value: float) -> torch.Tensor:
        result = torch.full((len(rows), self.length), pad_value, dtype=torch.int64)
        for padded, row in zip(result, rows, strict=True):
            padded[: sum(map(len, row))] = torch.cat(list(row))
        return result

    def extent(self, batch: list[Sample]) -> tuple[float, float]:
        return sum(map(self._tokens, batch)), self.length * len(self._in_rows(batch))

    def _in_rows(self, samples: list[Sample]) -> list[list[Sample]]:
        """Fill the rows in order. So a batch that has lost samples never needs more rows than were planned."""
        rows, room = list[list[Sample]](), -1
        for sample in samples:
            loaded = None if isinstance(sample, LazySample) else sample.tokens
            if (tokens := self._tokens(sample) if loaded is None else len(loaded)) > room:
                rows.append([])
                room = self.length
            rows[-1].append(sample)
            room -= tokens
        return rows

    def _pieces(self, sample: Sample) -> list[Sample]:
        most, frames = self._frames_within(sample, self.length), self._token_layout(sample)[0]
        starts = range(0, frames, most)
        current().report.added += len(starts) - 1
        return [
            cut_frames(sample, start, min(most, frames - start)).replace(id=f"{sample.id}@{start}") for start in starts
        ]

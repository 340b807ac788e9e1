"""From codes to tokens, and planning by how many tokens there will be."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from cytoolz import partition_all

from asrdata.codec.layout import CodecLayout, as_layout
from asrdata.errors import ConfigError, DataError
from asrdata.model.batch import Batch, collate
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample, place
from asrdata.model.stage import SampleStage, Stage, Tokens
from asrdata.randomness import shuffled
from asrdata.stages.batching import within_budget
from asrdata.stages.codec.frames import cut_frames, shape_of
from asrdata.stages.duration import Keep, keep_frames
from asrdata.stages.inputs import check_not_tokenized, codes_of
from asrdata.validation import Count, Flag

Token = bool | int | str


@dataclass(frozen=True)
class CodecTokenize(SampleStage, in_recipes=True):
    """Fill `tokens` from `codes`: start, separator, the ids frame by frame, and end.

    `start` and `end` are an id, a special token's name, or True for "<SOA>" and "<EOA>".
    `separator=True` adds the layout's.
    """

    layout: CodecLayout
    start: Token = False
    separator: Flag = False
    end: Token = False

    scope = Scope.LOAD

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "layout", as_layout(self.layout))
        if self.separator and not self.layout.separator:
            raise ConfigError("the layout has no separator")
        self.framing()

    @property
    def makes_tokens(self) -> Tokens:
        return Tokens(self.layout, around=sum(map(len, self.framing())))

    def framing(self) -> tuple[list[int], list[int]]:
        """The tokens before the codes, and those after."""
        separator = self.layout.separator if self.separator else ()
        return [*self._special(self.start, "<SOA>"), *separator], self._special(self.end, "<EOA>")

    def _special(self, token: Token, default: str) -> list[int]:
        return [] if token is False else [self.layout.special_id(default if token is True else token)]

    def apply(self, sample: Sample) -> Sample:
        ids = self.layout.to_ids(codes_of(sample, self.label))
        before, after = (np.array(tokens, np.int64) for tokens in self.framing())
        return sample.replace(tokens=torch.from_numpy(np.concatenate([before, ids, after])))


@dataclass(frozen=True)
class _CountsTokens(Stage):
    """A stage that counts the tokens that a later `CodecTokenize` will make. Without one, each code is one token."""

    _tokenize: Tokens | None = field(default=None, kw_only=True, repr=False, compare=False)

    def followed_by(self, later: Stage) -> Stage:
        if (tokens := later.makes_tokens) and self._tokenize is None:
            if tokens.around is None:
                raise ConfigError(
                    f"{self.label} counts the tokens of CodecTokenize, and does not work with {later.label}"
                )
            return dataclasses.replace(self, _tokenize=tokens)
        return self

    def _token_layout(self, sample: Sample) -> tuple[int, int, int]:
        """Return the number of frames, of tokens in each frame, and of tokens around the frames."""
        if (shape := shape_of(sample)) is None:
            raise ConfigError(
                f"{self.label} plans on stored codes, and {place(sample)} has none: export the codes first, "
                "or plan by duration"
            )
        if self._tokenize is None:
            return shape[1], shape[0], 0
        return shape[1], self._tokenize.layout.count, self._tokenize.around or 0

    def _tokens(self, sample: Sample) -> int:
        if self._tokenize is None and (tokens := sample._tensors().get("tokens")) is not None:
            return len(tokens)
        frames, each, around = self._token_layout(sample)
        return frames * each + around

    def _frames_within(self, sample: Sample, tokens: int) -> int:
        check_not_tokenized(sample, self.label)
        _, each, around = self._token_layout(sample)
        if (frames := (tokens - around) // max(each, 1)) < 1:
            raise ConfigError(f"{tokens} tokens cannot hold one frame of {each} and {around} around it")
        return frames


@dataclass(frozen=True)
class TruncateTokens(SampleStage, _CountsTokens, in_recipes=True):
    """Cut codes, between frames, so that their tokens will number at most `max_tokens`, framing included."""

    max_tokens: Count
    keep: Keep = "start"

    traits = Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        most = self._frames_within(sample, self.max_tokens)
        return keep_frames(sample, self._token_layout(sample)[0], most, self.keep)


@dataclass(frozen=True)
class BatchByTokens(_CountsTokens, in_recipes=True):
    """Batches of similar lengths, in random order, with `len(batch) * longest <= max_tokens` always."""

    max_tokens: Count
    max_samples: Count | None = None

    scope = Scope.BATCH

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        context, samples = current(), []
        for sample in items:
            if (tokens := self._tokens(sample)) <= self.max_tokens:
                samples.append(sample)
            else:
                message = f"its {tokens:,} tokens exceed the budget of {self.max_tokens:,}; put TruncateTokens first"
                context.fail(DataError(message, reason="longer than the budget"), sample)
        key = context.window_key()
        yield from shuffled(within_budget(samples, self._tokens, self.max_tokens, self.max_samples, key), key)


@dataclass(frozen=True)
class PackTokens(_CountsTokens, in_recipes=True):
    """Batches of up to `sequences` rows of exactly `length` tokens, each row holding several whole samples.

    A longer sample is first split between frames, and each piece gets its own framing. The batch's `boundaries`
    say where the samples lie.
    """

    length: Count
    sequences: Count = 1

    scope = Scope.BATCH
    traits = Trait.PACKS

    def __call__(self, items: Iterable[Sample]) -> Iterator[list[Sample]]:
        rows: list[list[Sample]] = []
        rooms: list[tuple[int, int]] = []  # sorted, for the tightest fit
        for piece in itertools.chain.from_iterable(map(self._pieces, items)):
            tokens = self._tokens(piece)
            if (at := bisect.bisect_left(rooms, (tokens, 0))) == len(rooms):
                rooms.append((self.length, len(rows)))
                rows.append([])
            room, number = rooms.pop(at)
            rows[number].append(piece)
            bisect.insort(rooms, (room - tokens, number))
        yield from (list(itertools.chain(*batch)) for batch in partition_all(self.sequences, rows))

    def collate(self, samples: list[Sample], pad_values: Mapping[str, float]) -> Batch:
        """Fill the rows in order. So a batch that has lost samples never needs more rows than were planned."""
        rows: list[list[torch.Tensor]] = []
        for sample in samples:
            if sample.tokens is None or len(sample.tokens) > self.length:
                raise ConfigError(f"PackTokens needs CodecTokenize after it, and no stage that lengthens {sample.id!r}")
            if not rows or sum(map(len, rows[-1])) + len(sample.tokens) > self.length:
                rows.append([])
            rows[-1].append(sample.tokens)
        batch = collate([sample.replace(tokens=None, codes=None) for sample in samples], pad_values)
        batch.boundaries = [list(itertools.accumulate(map(len, row), initial=0)) for row in rows]
        batch.token_lengths = torch.tensor([ends[-1] for ends in batch.boundaries])
        batch.tokens = torch.full((len(rows), self.length), pad_values.get("tokens", 0), dtype=torch.int64)
        for padded, row in zip(batch.tokens, rows, strict=True):
            padded[: sum(map(len, row))] = torch.cat(row)
        return batch

    def extent(self, batch: list[Sample]) -> tuple[float, float]:
        rows = [0]
        for tokens in map(self._tokens, batch):
            if rows[-1] + tokens > self.length:
                rows.append(0)
            rows[-1] += tokens
        return sum(rows), self.length * len(rows)

    def _pieces(self, sample: Sample) -> list[Sample]:
        if self._tokens(sample) <= self.length:
            return [sample]
        most, frames = self._frames_within(sample, self.length), self._token_layout(sample)[0]
        starts = range(0, frames, most)
        current().report.added += len(starts) - 1
        return [
            cut_frames(sample, start, min(most, frames - start)).replace(id=f"{sample.id}@{start}") for start in starts
        ]

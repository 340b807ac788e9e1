"""Text to labels, and checking that CTC can align them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from asrdata.errors import ConfigError, DataError
from asrdata.model.component import FILES, Scope, Trait
from asrdata.model.context import current
from asrdata.model.conversation import digest_of
from asrdata.model.lazy import Deferred, PlannedIds
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage
from asrdata.randomness import keyed
from asrdata.stages.counting import CountsIds
from asrdata.text.labels import Alphabet, Bytes, HuggingFace, Labels, SentencePiece
from asrdata.validation import Count, Flag, check_path

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class EncodeText(CountsIds, in_recipes=True):
    """Fill `labels` from `text`: with its UTF-8 bytes, or by an alphabet file or a tokenizer.

    "shifted_bytes" are DeepSpeech's, each less one. `tokenizer` is a Hugging Face tokenizer, or its name or path.
    `allow_unknown` lets a tokenizer give its unknown token, which is otherwise an error.
    It is a load stage, unless it comes before shuffling or batching, which can then go by the number of labels.
    """

    scheme: Literal["bytes", "shifted_bytes"] = "bytes"
    alphabet: _Path | None = field(default=None, kw_only=True, metadata=FILES)
    sentencepiece: _Path | None = field(default=None, kw_only=True, metadata=FILES)
    tokenizer: Any = field(default=None, kw_only=True, metadata=FILES)
    allow_unknown: Flag = field(default=False, kw_only=True)

    traits = Trait.IGNORES_CONTEXT

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [each for each in (self.alphabet, self.sentencepiece, self.tokenizer) if each is not None]
        if len(given) > 1 or (given and self.scheme != "bytes"):
            raise ConfigError("EncodeText takes only one of scheme, alphabet, sentencepiece and tokenizer")
        for name in "alphabet", "sentencepiece":
            if (path := getattr(self, name)) is not None:
                check_path(name, path)
        self._labels  # noqa: B018  # a wrong file fails here, and workers inherit the loaded one

    @property
    def identity(self) -> str:
        return self._labels.identity

    @property
    def blank_id(self) -> int:
        """CTC's blank, which is the last class, so a model needs `blank_id + 1` outputs."""
        return self._labels.size

    def encode(self, text: str) -> list[int]:
        return self._labels.encode(text)

    def decode(self, labels: Iterable[int] | torch.Tensor) -> str:
        """The inverse of `encode`. Blanks and negative padding are dropped; repeats are not merged."""
        ids = [number for number in map(int, labels) if number >= 0 and number != self.blank_id]
        if ids and max(ids) > self.blank_id:
            raise DataError(f"{max(ids)} is not a label: the last is {self.blank_id - 1}")
        return self._labels.decode(ids)

    def apply(self, sample: Sample) -> Sample:
        return sample.replace(labels=self._tensors(_text(sample))[0])

    def planned(self, samples: list[Sample]) -> Iterator[Sample]:
        lengths: Sequence[int | None] = [None] * len(samples)
        if self.sentencepiece or self.tokenizer is not None:  # bytes and letters are counted faster than looked up
            keyed_samples = self.passing(lambda sample: (sample, digest_of(_text(sample))), samples)
            samples, digests = [each[0] for each in keyed_samples], [each[1] for each in keyed_samples]
            store = f"{keyed(self._labels.rules, self.allow_unknown):x}"
            lengths = self.counts(store, digests, lambda number: len(self.encode(_text(samples[number]))))
        for sample, length in zip(samples, lengths, strict=True):
            try:
                length = len(self.encode(_text(sample))) if length is None else length
            except DataError as error:
                current().fail(error, sample)
                continue
            yield sample.replace(labels=PlannedIds(length, Deferred(self._tensors, (_text(sample), length))))

    def _tensors(self, text: str, length: int | None = None) -> list[torch.Tensor]:
        labels = torch.tensor(self.encode(text), dtype=torch.int64)
        if length is not None:
            self.check_count(len(labels), length)
        return [labels]

    @functools.cached_property
    def _labels(self) -> Labels:
        if self.alphabet is not None:
            return Alphabet(os.path.expanduser(self.alphabet))
        if self.sentencepiece is not None:
            return SentencePiece(os.path.expanduser(self.sentencepiece), self.allow_unknown)
        if self.tokenizer is not None:
            return HuggingFace(self.tokenizer, self.allow_unknown)
        return Bytes(shift=1 if self.scheme == "shifted_bytes" else 0)


def _text(sample: Sample) -> str:
    if sample.text is None:
        raise DataError("it has no text to encode", reason="no text")
    return sample.text


@dataclass(frozen=True)
class RequireCtcFit(SampleStage, in_recipes=True):
    """Reject a clip with too few frames for CTC: one for each label, and one between equal neighbours.

    The model is taken to give `ceil(frames / subsampling)`. Frames that `PadContext` added do not count.
    """

    subsampling: Count = 1

    scope = Scope.LOAD
    traits = Trait.IGNORES_CONTEXT

    def apply(self, sample: Sample) -> Sample:
        if sample.features is None or sample.labels is None:
            raise ConfigError("RequireCtcFit needs features and labels: put it after a feature stage and EncodeText")
        labels = torch.as_tensor(sample.labels)
        frames = -(-(len(sample.features) - 2 * sample._context) // self.subsampling)
        repeats = int((labels[1:] == labels[:-1]).sum())
        if frames < len(labels) + repeats:
            raise DataError(
                f"{sample.id!r} has {frames} frames, and CTC needs {len(labels) + repeats}: "
                f"{len(labels)} labels and {repeats} blanks between repeats",
                reason="too short for CTC",
            )
        return sample

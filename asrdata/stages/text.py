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
    """Turn the `text` of each sample into `labels`: bytes, letters of an alphabet, or tokens.

    Give at most one of these:

    | Argument | Labels | `blank_id` |
    |---|---|---|
    | none | UTF-8 bytes | 256 |
    | `scheme="shifted_bytes"` | Each byte less one, as in DeepSpeech 0.9 | 255 |
    | `alphabet` | The symbols of the file | The number of symbols |
    | `sentencepiece` | The model's pieces | The number of pieces |
    | `tokenizer` | The tokenizer's ids, with no special tokens added | The number of tokens |

    A sample with no text is bad input. So is an unknown character, which is reported with its code point and its row.

    It is a load stage, unless shuffling, mixing or batching follows it. It is then planned: `len(sample.labels)` is
    known, so batching can go by it, and the worker that owns a batch makes the tensors. In a `Filter` or a cost, use
    only `len`, since anything else tokenises the row in every worker. With `sentencepiece` or `tokenizer`, the counts
    are stored, as those of `ChatTemplate` are.

    Args:
        scheme: "bytes" or "shifted_bytes".
        alphabet: The path of a DeepSpeech alphabet file, with any line ends.
        sentencepiece: The path of a SentencePiece model. It needs the `sentencepiece` extra.
        tokenizer: A Hugging Face tokenizer, or its name, folder or file. It needs the `transformers` extra.
        allow_unknown: Whether a tokenizer may give its unknown token for a character that it lacks.

    Examples:
        ```python
        encoder = ad.EncodeText()
        batch = next(iter(ad.corpus(".").then(ad.FilterEmptyText(), ad.BatchBySize(4), ad.Decode(), encoder)))
        assert len(batch.labels) == 4
        assert encoder.decode(encoder.encode("stop")) == "stop"
        ```
    """

    scheme: Literal["bytes", "shifted_bytes"] = "bytes"
    alphabet: _Path | None = field(default=None, kw_only=True, metadata=FILES)
    sentencepiece: _Path | None = field(default=None, kw_only=True, metadata=FILES)
    tokenizer: Any = field(default=None, kw_only=True, metadata=FILES)
    allow_unknown: Flag = field(default=False, kw_only=True)

    traits = Trait.IGNORES_CONTEXT | Trait.LABELS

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
        """The label of CTC's blank.

        It is the last class, so a CTC model needs `blank_id + 1` outputs.
        """
        return self._labels.size

    def encode(self, text: str) -> list[int]:
        """Return the labels of a text.

        Args:
            text: The text. An unknown character raises a `DataError`.
        """
        return self._labels.encode(text)

    def decode(self, labels: Iterable[int] | torch.Tensor) -> str:
        """Return the text of some labels.

        Blanks and negative padding are dropped. Repeats are not merged, so merge those of a CTC model's output first.

        Args:
            labels: The labels of one text, as integers or a tensor of one dimension.
        """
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
    """Treat a clip as bad input if it has too few frames for CTC to align its labels.

    CTC needs one frame for each label, and one more between equal neighbours. Frames that `PadContext` added do not
    count. It is a load stage, and goes after a feature stage and `EncodeText`.

    Args:
        subsampling: How much the model shortens its input. It is taken to give `ceil(frames / subsampling)` frames.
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

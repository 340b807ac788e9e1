"""YuE's training sequences."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from asrdata.codec.layout import CodecLayout, Integers
from asrdata.codec.yue import SPECIAL_TOKENS, STEM_KEYS, TEXT_IDS
from asrdata.errors import ConfigError, DataError
from asrdata.model.component import FILES, Scope
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage, Stage, Tokens
from asrdata.stages.codec.frames import cut_frames
from asrdata.stages.inputs import codes_of
from asrdata.storage.npy import read_codes
from asrdata.storage.sources import as_blob
from asrdata.storage.table import malformed
from asrdata.text.labels import HuggingFace, Labels, SentencePiece
from asrdata.validation import Flag, check_number

SEQUENCE_LENGTHS = "sequence_lengths"
_FRAME_RATE = 50
_STAGE_2_FRAMES = 300
_STAGE_2_LEAST_DISTINCT = 25
_STEM_SLACK_FRAMES = 10

_FIRST_CODEBOOK = CodecLayout.yue("xcodec", count=1)
_EOD, _SOA, _EOA, _STAGE_1, _STAGE_2 = (
    SPECIAL_TOKENS[f"<{name}>"] for name in ("EOD", "SOA", "EOA", "stage_1", "stage_2")
)


@dataclass(frozen=True)
class YueStage1(SampleStage, in_recipes=True):
    r"""Fill `tokens` with a song's document for YuE's stage 1, from a row of YuE's fine-tuning manifest.

    It is a load stage on X-Codec codes, which `codec_files` reads. `TruncateTokens`, `BatchByTokens` and `PackTokens`
    do not work with it. The document is:

    ```text
    instruction \n[Genre] tags \n all lyrics
    [start_of_reference] span [end_of_reference]       if there is a reference
    [start_of_segment] lyrics span [end_of_segment]    for each section that lasts at least a second
    <EOD>
    ```

    A span is `<SOA> <xcodec> ids <EOA>`, with the ids of codebook 0. `fields["sequence_lengths"]` gets the number of
    tokens in the header and in each section.

    Args:
        tokenizer: A SentencePiece or Hugging Face tokenizer, its path, or a function from text to ids. Its ids must be
            below 32,000. Without one, the tokens are only the span of the whole song.
        tracks: `"mix"` takes the codes of the whole mix. With `"stems"`, vocal and instrumental ids alternate, and
            stems whose lengths differ by up to 10 frames are trimmed to match.
        reference: The start and end, in seconds, of a part of the song to put first as a prompt. It needs a tokenizer.
        instruction: The text at the start of the document.
    """

    tokenizer: Any = field(default=None, metadata=FILES)
    tracks: Literal["mix", "stems"] = "mix"
    reference: Sequence[float] | None = None
    instruction: str = "Generate music from the given lyrics segment by segment."

    scope = Scope.LOAD
    layout = _FIRST_CODEBOOK
    makes_tokens = Tokens(layout)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference is not None:
            if not isinstance(self.reference, list | tuple) or len(self.reference) != 2:
                raise ConfigError(f"reference is [start, end] in seconds, not {self.reference!r}")
            check_number("the reference's start", self.reference[0], least=0)
            check_number("the reference's end", self.reference[1], above=self.reference[0], most=1e6)
            if self.tokenizer is None:
                raise ConfigError("a reference needs a tokenizer, for its markers")
        if self.tokenizer is not None and not callable(self._text_to_ids):
            raise ConfigError(f"tokenizer is a tokenizer, its path or a function, not {self.tokenizer!r:.80}")

    @property
    def identity(self) -> str:
        return self._labels.identity if self._labels else getattr(self.tokenizer, "__qualname__", "")

    @property
    def callables(self) -> tuple[object, ...]:
        return () if self._labels else (self.tokenizer,)

    def files_of(self, sample: Sample) -> tuple[str, ...]:
        return tuple(sample.fields[key] for key in STEM_KEYS if isinstance(sample.fields.get(key), str))

    def apply(self, sample: Sample) -> Sample:
        if sample.offset is not None and sample._shape and (self.tokenizer or self.tracks == "stems"):
            raise ConfigError("YueStage1 needs whole songs: its sections and stems do not follow a truncation")
        frames = _side_by_side(self._tracks(sample))
        if self.tokenizer is None:
            parts = [_audio_span(frames)]
        else:
            lyrics, sections = self._sections(sample, frames)
            genres = sample.fields.get("genres") or ""
            tags = " ".join(map(str, genres)) if isinstance(genres, list) else genres
            header = f"{self.instruction}\n[Genre] {tags}\n{lyrics}"
            span = self.reference and [round(seconds * _FRAME_RATE) for seconds in self.reference]
            if span and span[0] >= len(frames):
                raise DataError(f"it ends before the reference at frame {span[0]}", reason="too short")
            if span and span[1] > len(frames):
                current().report.notes["clamped segment"] += 1
            parts = self._sequences(header, sections, frames[span[0] : span[1]] if span else None)
        fields = sample.fields | {SEQUENCE_LENGTHS: list(map(len, parts))}
        return sample.replace(tokens=torch.from_numpy(np.concatenate(parts)), fields=fields)

    def _sequences(
        self, header: str, sections: list[tuple[str, Integers]], reference: Integers | None
    ) -> list[Integers]:
        """The tokens of the header, then of each section. Markers are plain text, tokenised on their own."""
        encode = self._encode
        opening = [encode(header)]
        if reference is not None:
            opening += [encode("[start_of_reference]"), _audio_span(reference).tolist(), encode("[end_of_reference]")]
        start, end = encode("[start_of_segment]"), encode("[end_of_segment]")
        parts = [_joined(*opening), *(_joined(start, encode(text), _audio_span(ids), end) for text, ids in sections)]
        return [*parts[:-1], _joined(parts[-1], [_EOD])]

    def _tracks(self, sample: Sample) -> list[Integers]:
        if self.tracks == "mix":
            if getattr(sample.source, "path", None) in self.files_of(sample):
                raise malformed('it has stems and no mix: use tracks="stems"')
            return [self.layout.to_ids(codes_of(sample, self.label))]
        if len(stems := self.files_of(sample)) < len(STEM_KEYS):
            raise malformed(f"it needs both {' and '.join(STEM_KEYS)}")
        tracks = []
        for stem in stems:
            try:
                tracks.append(self.layout.to_ids(read_codes(as_blob(stem))))
            except DataError as error:
                error.args = (f"its stem {stem}: {error}",)
                raise
        return tracks

    def _sections(self, sample: Sample, frames: Integers) -> tuple[str, list[tuple[str, Integers]]]:
        """Return all the lyrics, and the text and frames of each section that lasts at least a second."""
        try:
            listed = sample.fields["splitted_lyrics"]["segmented_lyrics"]
            spans = [(s["line_content"], int(s["codec_frame_start"]), int(s["codec_frame_end"])) for s in listed]
            lyrics = "\n".join(text for text, _, _ in spans)
        except (KeyError, TypeError, ValueError) as error:
            raise malformed(f"its splitted_lyrics.segmented_lyrics are missing or wrong: {error!r}") from None
        notes, sections = current().report.notes, []
        for text, start, end in spans:
            if not 0 <= start <= end <= len(frames) + _FRAME_RATE:
                raise malformed(f"a section runs from frame {start} to {end}, and the codes have {len(frames)}")
            if len(frames[start:end]) < _FRAME_RATE:
                notes["section shorter than a second"] += 1
                continue
            if end > len(frames):
                notes["clamped segment"] += 1
            sections.append((text, frames[start:end]))
        if not sections:
            raise DataError("none of its sections lasts a second", reason="too short")
        return lyrics, sections

    def _encode(self, text: str) -> list[int]:
        ids = list(self._text_to_ids(text))
        if wrong := [each for each in ids if not isinstance(each, int | np.integer) or not 0 <= each < TEXT_IDS]:
            raise ConfigError(f"the tokenizer gave {wrong[0]!r:.40}, but YuE's text ids are 0 to {TEXT_IDS - 1:,}")
        return ids

    @property
    def _text_to_ids(self) -> Any:
        tokenizer = self._labels or self.tokenizer
        return getattr(tokenizer, "encode", tokenizer)

    @functools.cached_property
    def _labels(self) -> Labels | None:
        if isinstance(self.tokenizer, str | os.PathLike) and os.fspath(self.tokenizer).endswith(".model"):
            return SentencePiece(os.path.expanduser(self.tokenizer), allow_unknown=False)
        if isinstance(self.tokenizer, str | os.PathLike) or hasattr(self.tokenizer, "get_vocab"):
            return HuggingFace(self.tokenizer, allow_unknown=False)
        return None


@dataclass(frozen=True)
class YueStage2(Stage, in_recipes=True):
    """Make a sample for YuE's stage 2 of each whole chunk of 300 frames (6 s) of X-Codec codes.

    The `tokens` are `<SOA> <stage_1>`, codebook 0, `<stage_2>`, codebooks 0 to 7 frame by frame, and `<EOA>`. A chunk
    with fewer than 25 distinct codes in codebook 0 is left out, and noted in the report.

    It is a load stage. `TruncateTokens`, `BatchByTokens` and `PackTokens` do not work with it. The example data that
    YuE publishes has only codebook 0, so this stage cannot use it.

    Args:
        teacher_forcing: Whether codebook 0 is repeated after `<stage_2>`. If not, only codebooks 1 to 7 follow.
    """

    teacher_forcing: Flag = True

    scope = Scope.LOAD
    layout = CodecLayout.yue("xcodec", count=8)
    makes_tokens = Tokens(layout)

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context = current()
        for sample in items:
            try:
                if (codes := codes_of(sample, self.label)).ndim == 2 and len(codes) < self.layout.count:
                    shape = tuple(codes.shape)
                    raise DataError(f"stage 2 needs codebooks 0 to 7, not shape {shape}", reason="bad shape")
                ids = self.layout.to_ids(codes, flatten=False)
            except DataError as error:
                context.fail(error, sample)
                continue
            whole = range(0, ids.shape[1] - _STAGE_2_FRAMES + 1, _STAGE_2_FRAMES)
            starts = [n for n in whole if len(np.unique(ids[0, n : n + _STAGE_2_FRAMES])) >= _STAGE_2_LEAST_DISTINCT]
            context.account.report.notes += Counter({"monotonous chunk": len(whole) - len(starts)})
            if starts:
                context.report.added += len(starts) - 1
            else:
                context.report.filtered[context.stage] += 1
            for start in starts:
                tokens = _stage_2_tokens(ids[:, start : start + _STAGE_2_FRAMES], self.teacher_forcing)
                chunk = cut_frames(sample, start, _STAGE_2_FRAMES)
                yield chunk.replace(id=f"{sample.id}@{start}", tokens=torch.from_numpy(tokens))


def _side_by_side(ids: list[Integers]) -> Integers:
    """Stack the ids of a mix, or of vocal and instrumental stems, as `(frames, tracks)`."""
    lengths = list(map(len, ids))
    if max(lengths) - min(lengths) > _STEM_SLACK_FRAMES:
        raise DataError(f"its stems have {lengths} frames, more than {_STEM_SLACK_FRAMES} apart", reason="uneven stems")
    return np.stack([each[: min(lengths)] for each in ids], axis=1)


def _audio_span(frames: Integers) -> Integers:
    return _joined([_SOA, *_FIRST_CODEBOOK.separator], frames.ravel(), [_EOA])


def _stage_2_tokens(ids: Integers, teacher_forcing: bool) -> Integers:
    """Make the tokens of one chunk from its `(8, frames)` ids."""
    return _joined([_SOA, _STAGE_1], ids[0], [_STAGE_2], (ids if teacher_forcing else ids[1:]).T.ravel(), [_EOA])


def _joined(*parts: Any) -> Integers:
    return np.concatenate([np.asarray(part, np.int64) for part in parts])

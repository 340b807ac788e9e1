"""From codes to tokens, and counting how many there will be."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

import numpy as np
import torch

from asrdata.codec.layout import CodecLayout, as_layout
from asrdata.errors import ConfigError
from asrdata.model.component import Scope, Trait
from asrdata.model.conversation import check_is_clip
from asrdata.model.sample import LazySample, Sample, place
from asrdata.model.stage import SampleStage, Stage, Tokens
from asrdata.stages.codec.frames import shape_of
from asrdata.stages.duration import Keep, keep_frames
from asrdata.stages.inputs import check_not_tokenized, codes_of
from asrdata.validation import Count, Flag

Token = bool | int | str


@dataclass(frozen=True)
class CodecTokenize(SampleStage, in_recipes=True):
    """Fill `tokens` with the ids of a sample's `codes`, for a language model.

    The tokens are the start token, the separator, the ids frame by frame, and the end token. It is a load stage.
    `TruncateTokens`, `BatchByTokens` and `PackTokens` go before it, and count the tokens that it will make.

    Args:
        layout: The `CodecLayout` that gives each code its id.
        start: The first token: an id, the name of a special token, `True` for `<SOA>`, or `False` for none.
        separator: Whether to put the layout's `separator` before the ids.
        end: The last token, given like `start`. `True` is `<EOA>`.

    Examples:
        ```python
        import numpy as np

        np.save("a.npy", np.array([[1, 2, 3]]))
        tokenize = ad.CodecTokenize(ad.CodecLayout.yue("xcodec", count=1), start=True, end=True)
        (sample,) = ad.codec_files("a.npy").then(tokenize)
        assert sample.tokens.tolist() == [32001, 45335, 45336, 45337, 32002]
        ```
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
class CountsTokens(Stage):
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
        if sample.turns:
            raise ConfigError(f"{self.label} needs the tokens of {place(sample)}: put ChatTemplate before it")
        if (shape := shape_of(sample)) is None:
            raise ConfigError(
                f"{self.label} plans on stored codes, and {place(sample)} has none: export the codes first, "
                "or plan by duration"
            )
        if self._tokenize is None:
            return shape[1], shape[0], 0
        return shape[1], self._tokenize.layout.count, self._tokenize.around or 0

    def _tokens(self, sample: Sample) -> int:
        tokens = sample._tensors().get("tokens") if isinstance(sample, LazySample) else sample.tokens
        if tokens is not None and (self._tokenize is None or sample.turns):
            return len(tokens)
        frames, each, around = self._token_layout(sample)
        return frames * each + around

    def _frames_within(self, sample: Sample, tokens: int) -> int:
        check_is_clip(sample, self.label)
        check_not_tokenized(sample, self.label)
        _, each, around = self._token_layout(sample)
        if (frames := (tokens - around) // max(each, 1)) < 1:
            raise ConfigError(f"{tokens} tokens cannot hold one frame of {each} and {around} around it")
        return frames


@dataclass(frozen=True)
class TruncateTokens(SampleStage, CountsTokens, in_recipes=True):
    """Cut a sample's codes so that they give at most `max_tokens` tokens.

    The cut falls between frames. Any audio, segments and timed extras are cut with the codes.

    Put the stage before `CodecTokenize`. It counts the tokens that this will make, with the start, separator and end
    tokens. Without a `CodecTokenize`, each code counts as one token. The sample must have its codes already, so before
    batching it needs stored codes: `export` the output of an encoder, and read it with `codec_files`.

    Args:
        max_tokens: The greatest number of tokens in a sample.
        keep: Which part to keep: `"start"`, `"end"` or `"random"`.
    """

    max_tokens: Count
    keep: Keep = "start"

    traits = Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        most = self._frames_within(sample, self.max_tokens)
        return keep_frames(sample, self._token_layout(sample)[0], most, self.keep)

"""Conversations: making them of plain rows, and turning them into a language model's tokens."""

from __future__ import annotations

import functools
import itertools
import math
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from msgspec import Meta

from asrdata.errors import ConfigError, DataError, listing
from asrdata.model.batch import NO_LOSS, Batch
from asrdata.model.compact import held_fields
from asrdata.model.component import FILES, Trait
from asrdata.model.context import current
from asrdata.model.conversation import (
    LazyTurns,
    Script,
    as_lazy,
    check_is_clip,
    check_roles,
    clips_in,
    digest_of_encoded,
    encode_texts,
    script_of,
    turns_of,
    with_clips,
)
from asrdata.model.lazy import PlannedIds
from asrdata.model.sample import Sample, Turn, place
from asrdata.model.stage import SampleStage, Stage
from asrdata.stages.counting import CountsIds
from asrdata.stages.duration import with_duration
from asrdata.stages.edits import edited
from asrdata.stages.edits.steps import Fit
from asrdata.text.chat import Chat, Encoded
from asrdata.validation import Text

MOST_AUDIO_TOKENS = 10_000_000
"""For one clip."""

_PLACEHOLDER = re.compile(r"<\|?(audio|sound|speech)\w*\|?>", re.IGNORECASE)
_Prompt = str | Sequence[str]
_Pieces = list[tuple[str, str | None]]
"""Each text, with the name that follows it."""


@dataclass(frozen=True)
class AsConversation(SampleStage, in_recipes=True):
    """Turn each row into a conversation of one question and one answer.

    In a prompt, `{audio}` is the clip, `{text}` its text, `{language}` its language, and any other `{name}` a field. A
    row that lacks one is a bad row. `{{` and `}}` are braces, and a brace in a row's text stays text. Of a list of
    prompts, one is drawn for each row in each epoch. The conversation keeps the row's id, text and fields,
    but its turns no longer follow those: correct or normalise a text before this stage.

    Args:
        user: The prompt for the user's turn, or a list of them.
        assistant: The same for the assistant's turn, which the model learns.
        system: The same for a system turn before those.

    Examples:
        ```python
        asr = ad.corpus(".").then(ad.AsConversation(["Transcribe: {audio}", "{audio} What is said?"], "{text}"))
        print(next(iter(asr)).turns[1].parts)
        ```
    """

    user: _Prompt = "{audio}"
    assistant: _Prompt = "{text}"
    system: _Prompt | None = field(default=None, kw_only=True)

    traits = Trait.ONE_TO_ONE

    def __post_init__(self) -> None:
        super().__post_init__()
        pieces = [piece for choices in self._prompts.values() for prompt in choices for piece in prompt]
        if all(name != "audio" for _, name in pieces) and any(_PLACEHOLDER.search(text) for text, _ in pieces):
            raise ConfigError("no prompt holds the clip: write {audio} for it, in place of the audio token")

    @functools.cached_property
    def _prompts(self) -> dict[str, list[_Pieces]]:
        given = {"system": self.system, "user": self.user, "assistant": self.assistant}
        return {role: _parsed(role, prompt) for role, prompt in given.items() if prompt is not None or role != "system"}

    def apply(self, sample: Sample) -> Sample:
        check_is_clip(sample, self.label)
        script: Script = []
        seconds: tuple[float, ...] = ()
        for role, choices in self._prompts.items():
            number = len(choices) > 1 and current().sample_key(sample, salt=f"{role} prompt") % len(choices)
            parts: list[str | None] = []
            text = ""
            for before, name in choices[number]:
                text += before
                if name == "audio":
                    sample, duration = with_duration(sample)
                    parts += (text, None) if text else (None,)
                    text, seconds = "", (*seconds, duration)
                elif name is not None:
                    text += _value(sample, name)
            script.append((role, [*parts, text] if text else parts))
        fields, encoded = sample._own_fields(), encode_texts(script)
        result = Sample(sample.id, sample.text, sample.language, None, sum(seconds, 0.0), None, fields, sample.origin)
        result.turns = _TurnsAround(digest_of_encoded(encoded), seconds, encoded, sample)
        return result


class _TurnsAround(LazyTurns):
    script: bytes
    clip: Sample

    def load(self) -> Iterator[Turn]:
        return turns_of(msgspec.msgpack.decode(self.script), itertools.repeat(self.clip))


def _parsed(role: str, prompts: object) -> list[_Pieces]:
    choices = [prompts] if isinstance(prompts, str) else prompts
    if not isinstance(choices, Sequence) or not choices or not all(isinstance(each, str) for each in choices):
        raise ConfigError(f'{role} must be a prompt such as "Transcribe: {{audio}}", or a list, not {prompts!r}')
    result = []
    for prompt in choices:
        try:
            pieces = list(string.Formatter().parse(prompt))
            if any(name == "" or spec or conversion for _, name, spec, conversion in pieces):
                raise ValueError("only a name may stand in braces")
        except ValueError as error:
            raise ConfigError(f"the prompt {prompt!r}: {error}. Write {{{{ and }}}} for braces that are text") from None
        result.append([(text, name) for text, name, _, _ in pieces])
    return result


def _value(sample: Sample, name: str) -> str:
    own = getattr(sample, name) if name in ("text", "language") else None
    if isinstance(value := held_fields(sample).get(name) if own is None else own, (str, int, float)):
        return str(value)
    if value is not None:
        raise DataError(
            f"the prompt needs its {name!r} as text, not {sample.fields[name]!r:.80}", reason="malformed row"
        )
    fields = listing(held_fields(sample)) or "none"
    raise DataError(f"the prompt needs its {name!r}, which it lacks; its fields are {fields}", reason=f"no {name}")


@dataclass(frozen=True)
class ChatTemplate(CountsIds, in_recipes=True):
    """Fill a conversation's `tokens` by a tokenizer's chat template, and its `labels` with what the assistant says.

    - A turn's parts are joined with no separator, each clip as `ceil(seconds * tokens_per_second)` audio tokens.
    - `tokens` are those of `apply_chat_template` on these strings. But a special token inside a text stays text, as do
      the audio token and any other added token with which the template frames a turn.
    - `labels` are not shifted. They are the tokens of the assistant's turns with the token that ends each, and -100
      elsewhere, padding included. The template needs no `{% generation %}` markers. The audio tokens of an assistant's
      turn are labels too, as is a token that spans the end of the turn's header and the start of its text.
    - `Decode` pads or trims each clip to exactly the length of its tokens, rounded down to a sample. So the audio
      matches them even if a stated duration is wrong. Stages that change the length or the turns go before this one.
      Features or codes that exist before it are not padded, so a clip's last token then covers fewer frames.

    A template whose assistant turns cannot be found is a `ConfigError`. If that holds for one row only, or the template
    raises on it or leaves out one of its turns, the row is bad with the reason `does not fit the chat template`. Other
    reasons are `unknown role`, `no assistant turn` and `special token`, for one that the tokenizer cannot spell as
    text.

    It is a load stage, unless shuffling, mixing or batching follows it. It is then planned: `len(sample.tokens)` is
    known, and the worker that owns a batch makes the tensors. In a `Filter` or a cost use only `len`, since anything
    else tokenises the row in every worker. The counts are stored beside the indexes, by a digest of the tokenizer and
    the text, in about 20 bytes a text. They serve any epoch, corpus and duration, and workers share the counting. Where
    they cannot be stored, each process counts for itself, with a warning.

    Args:
        tokenizer: A fast Hugging Face tokenizer, or its name or path.
        audio_token: The token that stands for audio. It must be one of the tokenizer's added tokens.
        tokens_per_second: How many vectors the audio encoder gives the language model for a second. For text alone,
            leave out this and `audio_token`.
        arguments: They go to `apply_chat_template`, as in `{"enable_thinking": False}`. A template that writes today's
            date gives other tokens tomorrow, so fix the date here.
    """

    tokenizer: Any = field(metadata=FILES)
    audio_token: Text | None = None
    tokens_per_second: Annotated[float, Meta(ge=0.01, le=1000)] | None = None
    arguments: Mapping[str, Any] | None = field(default=None, kw_only=True, metadata=FILES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.audio_token is None) != (self.tokens_per_second is None):
            raise ConfigError("ChatTemplate needs both audio_token and tokens_per_second, or for text alone neither")
        if not isinstance(self.arguments, Mapping | None):
            raise ConfigError(f"arguments map names to values, not {self.arguments!r:.80}")
        self._chat  # noqa: B018  # an unfit template fails here, and workers inherit the loaded one

    @functools.cached_property
    def _chat(self) -> Chat:
        return Chat(self.tokenizer, self.audio_token, self.arguments or {})

    @property
    def identity(self) -> str:
        return self._chat.identity

    @property
    def audio_token_id(self) -> int | None:
        """The id in `tokens` of the places where a model puts the audio."""
        return self._chat.audio_id if self.audio_token else None

    def followed_by(self, later: Stage) -> Stage:
        if later.traits & (Trait.SHORTENS | Trait.CHANGES_LENGTH):
            raise ConfigError(
                f"{later.label} changes the durations that {self.label} has counted tokens for: "
                f"move {later.label} before {self.label}"
            )
        if Trait.LABELS in later.traits:
            raise ConfigError(f"{later.label} would replace the labels of {self.label}: use one of them")
        return self

    def check_batch(self, batch: Batch, samples: list[Sample]) -> None:
        """A later stage may have put other tokens in all the places for audio, but not in some."""
        if self.audio_token is None or batch.tokens is None:
            return
        found = int((batch.tokens == self._chat.audio_id).sum())
        seconds = [clip.duration for sample in samples for clip in clips_in(sample.turns)]
        if found not in (0, wanted := sum(map(self._audio_tokens, seconds))):
            raise ConfigError(
                f"a batch has {found:,} audio tokens, but its clips need {wanted:,}. Either a stage after {self.label} "
                f"changes tokens or clips, or the padding is also {self._chat.audio_id}, the id of "
                f'{self.audio_token!r}: then set .options(pad_values={{"tokens": ANOTHER_ID}})'
            )

    def apply(self, sample: Sample) -> Sample:
        sample = self._measured(sample)
        fitted = self._fitted(as_lazy(sample.turns))
        tokens, labels = self._tensors(fitted.given)
        duration = sum(fitted.seconds) or sample.duration
        return sample.replace(turns=tuple(fitted), duration=duration, tokens=tokens, labels=labels)

    def planned(self, samples: list[Sample]) -> Iterator[Sample]:
        samples = self.passing(self._measured, samples)
        turns: list[Any] = [sample.turns for sample in samples]
        digests = [each.digest for each in turns]
        lengths = self.counts(self._chat.store_name, digests, lambda number: self._length(turns[number]))
        for sample, given, length in zip(samples, turns, lengths, strict=True):
            try:
                fitted = self._fitted(given, length or self._length(given))
            except DataError as error:
                current().fail(error, sample)
                continue
            planned, load = sample.replace(), fitted.planned_tensors
            planned.turns, planned.duration = fitted, sum(fitted.seconds) or sample.duration
            planned.tokens, planned.labels = PlannedIds(fitted.length, load), PlannedIds(fitted.length, load, 1)  # type: ignore[assignment]
            yield planned

    def _measured(self, sample: Sample) -> Sample:
        """The sample with lazy turns that know the duration of each clip."""
        if isinstance(turns := sample.turns, LazyTurns) and None not in turns.seconds:
            return sample
        if not turns:
            raise ConfigError(f"{self.label} takes conversations, and {place(sample)} is none: add AsConversation")
        if None in (turns := as_lazy(turns)).seconds:
            sample = with_duration(sample.replace(duration=None))[0]
            turns = as_lazy(sample.turns)
        return sample.replace(turns=turns)

    def _fitted(self, given: LazyTurns, length: int = 0) -> _FittedTurns:
        """A plan gives `length`: the number of tokens, with one for each clip."""
        fitted = []
        for seconds in given.seconds:
            count = self._audio_tokens(seconds)
            fitted.append(count / (self.tokens_per_second or 1))
            length += count - 1
        return _FittedTurns(given.digest, tuple(fitted), given, self, length)

    def _audio_tokens(self, seconds: float | None) -> int:
        """How many stand for a clip of that duration."""
        if not (rate := self.tokens_per_second):
            raise ConfigError(f"the conversations have clips, so {self.label} needs audio_token and tokens_per_second")
        if not seconds or not 0 < seconds * rate <= MOST_AUDIO_TOKENS:
            raise DataError(f"a clip lasts {seconds} s, which gives no count of tokens", reason="malformed row")
        return math.ceil(seconds * rate - 1e-9) or 1

    def _length(self, turns: Iterable[Turn]) -> int:
        """With one token for each clip."""
        return len(self._encoded(turns).ids)

    def _encoded(self, turns: Iterable[Turn]) -> Encoded:
        script = script_of(turns)
        check_roles([role for role, _ in script])
        return self._chat.encode(script)

    def _tensors(self, turns: LazyTurns) -> list[torch.Tensor]:
        """The tokens and the labels."""
        ids, said = self._encoded(turns)
        tokens = np.array(ids, np.int64)
        labels, copies = np.full_like(tokens, NO_LOSS), np.ones_like(tokens)
        for start, end in said:
            labels[start:end] = tokens[start:end]
        copies[tokens == self._chat.audio_id] = list(map(self._audio_tokens, turns.seconds))
        return [torch.from_numpy(each.repeat(copies)) for each in (tokens, labels)]


class _FittedTurns(LazyTurns):
    """Turns in which each clip is as long as its tokens."""

    seconds: tuple[float, ...]
    given: LazyTurns
    template: ChatTemplate
    length: int
    """The planned number of tokens."""

    def load(self) -> tuple[Turn, ...]:
        turns = tuple(self.given)
        return with_clips(turns, map(_fit_clip, clips_in(turns), self.seconds))

    def planned_tensors(self) -> list[torch.Tensor]:
        tensors = self.template._tensors(self.given)
        self.template.check_count(len(tensors[0]), self.length)
        return tensors


def _fit_clip(clip: Sample, seconds: float) -> Sample:
    if clip.features is not None or clip.codes is not None:  # stored ones, which stay as they are
        return clip
    return edited(clip, Fit(seconds))

"""A Hugging Face tokenizer's chat template: from a conversation to its ids, and to those that the assistant says.

The assistant's turns are found without the template's help. It is run once on markers in place of the texts, which
shows what it writes around them. If a conversation comes out otherwise, as when a template takes reasoning apart, each
turn is found by where the prompt for it ends.
"""

from __future__ import annotations

import bisect
import itertools
import json
import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from asrdata.errors import ConfigError, DataError
from asrdata.randomness import keyed
from asrdata.text.controls import ControlTokens
from asrdata.text.labels import load_tokenizer

Messages = list[dict[str, str]]
_Span = tuple[int, int]

_MARKER = re.compile("\ud802(\\d+)\ud803")
"""No text can hold it, since surrogates are no characters."""
_MOST_SHAPES = 1000
_PROBE = [("user", ["Hi there."]), ("assistant", ["Hello!"]), ("user", ["And?"]), ("assistant", ["That is all."])]


class Encoded(NamedTuple):
    ids: list[int]
    """With one audio token for each clip."""
    said: list[_Span]
    """Where each of the assistant's turns lies in them, with the token that ends it."""


class _Shape(NamedTuple):
    """What a template writes for some roles: `around[0]`, the text of the turn `turns[0]`, `around[1]` and so on."""

    around: list[str]
    turns: list[int]


class Chat:
    def __init__(self, tokenizer: Any, audio_token: str | None, arguments: Mapping[str, Any]) -> None:
        self._tokenizer, self._arguments = load_tokenizer(tokenizer), dict(arguments)
        self._shapes: dict[tuple[str, ...], _Shape] = {}
        if not getattr(self._tokenizer, "is_fast", False):
            raise ConfigError("ChatTemplate needs a fast tokenizer, since only that tells where its tokens lie")
        if not (template := self._arguments.get("chat_template") or self._tokenizer.chat_template):
            raise ConfigError("the tokenizer has no chat template: take an instruction-tuned model's, or set its own")
        try:
            self._learn(audio_token)
        except DataError as error:
            raise ConfigError(
                f"the assistant's turns cannot be found in what this chat template gives: {error}"
            ) from None
        rules = self._controls.rules
        self.identity = f"chat {keyed(rules, json.dumps([template, self._arguments], sort_keys=True, default=str)):x}"
        self.store_name = f"{keyed(self.identity, self._render(self._messages(_PROBE))):x}"
        """It also changes with the date, if the template writes that."""

    def _learn(self, audio_token: str | None) -> None:
        """Find the template's own tokens and its end of turn, and try them."""
        roles = tuple(role for role, _ in _PROBE)
        self._controls = ControlTokens(self._tokenizer, audio_token, "".join(self._shape(roles[:3]).around))
        self.audio_id = self._controls.audio_id
        tail = self._shape(roles).around[-1]
        self._end_control = self._controls.pattern.search(tail) is not None
        self._end = tail[: control.end()] if (control := self._controls.pattern.search(tail)) else tail
        if not self._end:
            message = "the chat template ends the assistant's turn with no token, so no label teaches a model to stop"
            warnings.warn(message, stacklevel=2)
        expected = self._tokenizer(self._render(self._messages(_PROBE)), add_special_tokens=False)["input_ids"]
        if self.encode(_PROBE).ids != expected:
            raise ConfigError("this tokenizer changes its text before it splits it, which ChatTemplate cannot follow")

    def encode(self, script: Sequence[tuple[str, Sequence[str | None]]]) -> Encoded:
        """`script` has each turn's role and parts, with None for a clip."""
        text = self._render(messages := self._messages(script))
        shape = self._shape(tuple(message["role"] for message in messages))
        wanted = [number for number, message in enumerate(messages) if message["role"] == "assistant"]
        if lost := [number for number in wanted if shape.turns.count(number) != 1]:
            raise _unfit(f"the chat template leaves out or repeats turn {lost[0] + 1}, which is the assistant's")
        if lost := sorted({n for n, message in enumerate(messages) if message["content"]}.difference(shape.turns)):
            raise _unfit(f"the chat template leaves out turn {lost[0] + 1}, of the role {messages[lost[0]]['role']!r}")
        found = self._by_shape(text, messages, shape)
        spans = [found[number] if found else self._by_prompt(text, messages, number) for number in wanted]
        encoding, spans = self._controls.encode(text, sorted(spans))
        ids, offsets = encoding.ids, encoding.offsets
        if ids.count(self.audio_id) != (clips := sum(part is None for _, parts in script for part in parts)):
            raise _unfit(f"the chat template gives {ids.count(self.audio_id)} audio token(s) for its {clips} clip(s)")
        return Encoded(ids, [self._tokens_of(span, ids, offsets) for span in spans])

    def _tokens_of(self, span: _Span, ids: list[int], offsets: list[_Span]) -> _Span:
        first = bisect.bisect_right(offsets, span[0], key=operator.itemgetter(1))
        last = bisect.bisect_left(offsets, span[1], key=operator.itemgetter(0))
        is_header = first < last - 1 and offsets[first][0] < span[0] and ids[first] in self._controls.ids
        return first + is_header, last  # a header's token may have swallowed the spaces that start the turn

    def _messages(self, script: Sequence[tuple[str, Sequence[str | None]]]) -> Messages:
        return [{"role": role, "content": self._controls.content(parts)} for role, parts in script]

    def _render(self, messages: Messages, *, prompt: bool = False) -> str:
        try:
            options = {**self._arguments, "tokenize": False, "add_generation_prompt": prompt}
            return str(self._tokenizer.apply_chat_template(messages, **options))
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise _unfit(f"the chat template refuses it: {error}") from None

    def _shape(self, roles: tuple[str, ...]) -> _Shape:
        if (shape := self._shapes.get(roles)) is None:
            marked = [{"role": role, "content": f"\ud802{number}\ud803"} for number, role in enumerate(roles)]
            parts = _MARKER.split(self._render(marked))
            shape = _Shape(parts[::2], list(map(int, parts[1::2])))
            if len(self._shapes) < _MOST_SHAPES:
                self._shapes[roles] = shape
        return shape

    def _by_shape(self, text: str, messages: Messages, shape: _Shape) -> dict[int, _Span] | None:
        """Each turn's place, if the template has only put the texts, perhaps stripped, into its shape."""
        if not text.startswith(shape.around[0]):
            return None
        spans, at = {}, len(shape.around[0])
        for number, after in zip(shape.turns, shape.around[1:], strict=True):
            given = messages[number]["content"]
            forms = given, given.strip(), given.lstrip(), given.rstrip(), given.lstrip("\n")
            if (form := next((each for each in forms if text.startswith(each + after, at)), None)) is None:
                return None
            spans[number] = at, at + len(form) + self._end_length(after)
            at += len(form) + len(after)
        return spans if at == len(text) else None

    def _end_length(self, after: str) -> int:
        """How much of what follows an assistant's text ends the turn. The last turn may end with another token."""
        if after.startswith(self._end):
            return len(self._end)
        control = self._end_control and self._controls.pattern.match(after, len(after) - len(after.lstrip()))
        return control.end() if control else 0

    def _by_prompt(self, text: str, messages: Messages, number: int) -> _Span:
        before = messages[:number]
        prompt = self._render(before, prompt=True) if before else None
        if prompt and text.startswith(prompt) and prompt != self._render(before) and self._end_control:
            ends = itertools.filterfalse(self._controls.is_audio, self._controls.pattern.finditer(text, len(prompt)))
            if (end := next(ends, None)) and self._end.endswith(end[0]):
                return len(prompt), end.end()
        raise _unfit(
            f"the chat template changes the texts, so that turn {number + 1}, the assistant's, cannot be found"
        )


def _unfit(message: str) -> DataError:
    return DataError(message, reason="does not fit the chat template")

"""Tokenising a rendered chat so that control tokens inside its texts stay text.

They are hidden from the template behind placeholders. A chat that has any is then tokenised by a twin of the tokenizer,
which knows the control tokens only under other names.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from asrdata.errors import ConfigError, DataError
from asrdata.randomness import keyed

_HIDDEN = re.compile("\ud800(\\d+)\ud801")
_SURROGATE = re.compile("[\ud800-\udfff]")
_Span = tuple[int, int]


class _Encoding(NamedTuple):
    ids: list[int]
    offsets: list[_Span]


class ControlTokens:
    """A tokenizer's special tokens, the audio token, and the other added tokens that occur in `frame`."""

    def __init__(self, tokenizer: Any, audio_token: str | None, frame: str) -> None:
        settings = json.loads(tokenizer.backend_tokenizer.to_str())
        settings |= dict.fromkeys(("truncation", "padding", "post_processor"))  # the last would trim the offsets
        self._backend = tokenizer.backend_tokenizer.from_str(json.dumps(settings))
        self.rules = keyed(json.dumps(settings, sort_keys=True))
        """It changes with all that decides the ids."""
        added = {each["content"]: each for each in settings["added_tokens"]}
        names = {name for name, each in added.items() if each["special"] or name == audio_token}
        names |= {name for name in added if name.strip() and name in frame}
        self._names = sorted(names, key=lambda name: (-len(name), name))
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self.pattern = re.compile("|".join(map(re.escape, self._names)) or "(?!)")
        self.ids = frozenset(added[name]["id"] for name in names)
        self._audio_token, self.audio_id = audio_token, added[audio_token]["id"] if audio_token in added else -1
        if audio_token and self._backend.encode(f"a{audio_token * 3}a").ids.count(self.audio_id) != 3:
            raise ConfigError(
                f"the audio token {audio_token!r} must be one token wherever it stands. Add it with "
                f"tokenizer.add_tokens([{audio_token!r}], special_tokens=True), and for a recipe, give the folder that "
                "tokenizer.save_pretrained then writes. Or take a special token that is unused and is not the padding"
            )
        if audio_token and audio_token in frame:
            raise ConfigError(f"the chat template itself writes {audio_token!r}: take another audio token")

    def is_audio(self, control: re.Match[str]) -> bool:
        return control[0] == self._audio_token

    def content(self, parts: Sequence[str | None]) -> str:
        """A turn's parts as one string, with the audio token for each None, and other control tokens hidden."""
        pieces = []
        for is_clip, run in itertools.groupby(parts, lambda part: part is None):
            if is_clip:
                pieces += [self._audio_token or "" for _ in run]
            elif not (text := "".join(map(str, run))).isascii() and (bad := _SURROGATE.search(text)):
                raise DataError(
                    f"its text holds U+{ord(bad[0]):04X}, which is no character", reason="unknown character"
                )
            else:
                pieces.append(self.pattern.sub(lambda found: f"\ud800{self._numbers[found[0]]}\ud801", text))
        return "".join(pieces)

    def encode(self, text: str, spans: list[_Span]) -> tuple[Any, list[_Span]]:
        """Its `ids` and their `offsets`, and where some spans of it, which are in order, lie by those offsets."""
        if "\ud800" not in text:
            return self._backend.encode(text, add_special_tokens=False), spans
        edges = [0, *itertools.chain.from_iterable(spans), len(text)]
        pieces = [self._for_twin(text[start:end]) for start, end in itertools.pairwise(edges)]
        twin, real_ids = self._twin
        encoding, ends = (
            twin.encode("".join(pieces), add_special_tokens=False),
            list(itertools.accumulate(map(len, pieces))),
        )
        ids = [real_ids.get(each, each) for each in encoding.ids]
        if sum(each in self.ids - {self._unknown_id} for each in ids) > len(self.pattern.findall(text)):
            raise DataError("it holds a special token that this tokenizer cannot spell as text", reason="special token")
        return _Encoding(ids, encoding.offsets), list(zip(ends[:-1:2], ends[1::2], strict=True))

    def _for_twin(self, text: str) -> str:
        renamed = self.pattern.sub(lambda found: _other_name(self._numbers[found[0]]), text)
        return _HIDDEN.sub(lambda found: self._names[int(found[1])], renamed)

    @property
    def _unknown_id(self) -> int | None:
        name = getattr(self._backend.model, "unk_token", None)
        return self._backend.token_to_id(name) if name else None

    @functools.cached_property
    def _twin(self) -> tuple[Any, dict[int, int]]:
        """With the tokenizer's ids for the twin's added tokens, which get new ones when they are not in its model."""
        settings = json.loads(self._backend.to_str())
        for each in settings["added_tokens"]:
            if each["content"] in self._numbers:
                each["content"] = _other_name(self._numbers[each["content"]])
        twin = self._backend.from_str(json.dumps(settings))
        return twin, {twin.token_to_id(each["content"]): each["id"] for each in settings["added_tokens"]}


def _other_name(number: int) -> str:
    """In characters for private use."""
    return f"\U0010fffc{number}\U0010fffd"

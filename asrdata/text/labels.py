"""The ways of numbering text."""

from __future__ import annotations

import functools
import json
import os
import re
import unicodedata
from contextlib import closing
from typing import Any, Protocol

from asrdata.dependencies import require
from asrdata.errors import ConfigError, DataError
from asrdata.randomness import keyed
from asrdata.storage.lines import text_chunks

MAX_ALPHABET_BYTES = 16 << 20
"""Every character of Unicode, each on its own line, takes under 6 MiB."""
MAX_TOKENIZER_BYTES = 256 << 20


class Labels(Protocol):
    size: int
    identity: str
    """Changes with the vocabulary, and not with the place of its file."""

    @property
    def rules(self) -> object:
        """Changes with all that decides the ids."""
        return self.identity

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: list[int]) -> str: ...


class Bytes(Labels):
    identity = ""

    def __init__(self, shift: int) -> None:
        self.size, self._shift = 256 - shift, shift

    def encode(self, text: str) -> list[int]:
        if bad := re.search("[\0\ud800-\udfff]" if self._shift else "[\ud800-\udfff]", text):
            raise _unknown(bad[0], text)
        return [byte - self._shift for byte in text.encode()]

    def decode(self, ids: list[int]) -> str:
        return bytes(number + self._shift for number in ids).decode(errors="replace")


class Alphabet(Labels):
    """DeepSpeech's file: a symbol on each line, `#` before a comment, and `\\#` for that sign itself."""

    def __init__(self, path: str) -> None:
        try:
            lines = re.split(r"\r\n|\r|\n", _read(path, MAX_ALPHABET_BYTES).decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise DataError(f"{path}: an alphabet is UTF-8 text ({error.reason} at byte {error.start})") from None
        self._ids: dict[str, int] = {}
        for number, line in enumerate(lines, 1):
            if line and not line.startswith("#"):
                symbol = "#" if line == "\\#" else line
                if symbol in self._ids or (len(symbol) > 1 and symbol != symbol.strip()):
                    cause = "is listed twice" if symbol in self._ids else "has spaces around it"
                    raise DataError(f"{path} line {number}: the symbol {symbol!r} {cause}")
                self._ids[symbol] = len(self._ids)
        if not self._ids:
            raise DataError(f"{path} lists no symbol")
        self._symbols = list(self._ids)
        self.size, self.identity = len(self._ids), f"alphabet {keyed(*self._symbols):x}"

    def encode(self, text: str) -> list[int]:
        try:
            return [self._ids[character] for character in text]
        except KeyError as error:
            raise _unknown(error.args[0], text) from None

    def decode(self, ids: list[int]) -> str:
        return "".join(self._symbols[number] for number in ids)


class _Tokenizer(Labels):
    _unknown_id: int | None
    """None where unknown tokens are allowed."""

    def encode(self, text: str) -> list[int]:
        if bad := re.search("[\ud800-\udfff]", text):
            raise _unknown(bad[0], text)
        if self._unknown_id not in (ids := self._encode(text)):
            return ids
        if culprit := next((character for character in text if self._unknown_id in self._encode(character)), None):
            raise _unknown(culprit, text)
        raise DataError(f"the tokenizer has no tokens for a word of {text!r:.200}", reason="unknown character")

    def _encode(self, text: str) -> list[int]:
        raise NotImplementedError


class SentencePiece(_Tokenizer):
    def __init__(self, path: str, allow_unknown: bool) -> None:
        module = require("sentencepiece", "sentencepiece", "A SentencePiece model")
        model = _read(path, MAX_TOKENIZER_BYTES)
        try:
            self._model = module.SentencePieceProcessor()
            self._model.LoadFromSerializedProto(model)
        except RuntimeError as error:
            raise DataError(f"{path} is not a SentencePiece model: {error}") from None
        self.size, self.identity = int(self._model.get_piece_size()), f"sentencepiece {keyed(model.hex()):x}"
        self._unknown_id = None if allow_unknown else self._model.unk_id()

    def decode(self, ids: list[int]) -> str:
        return str(self._model.decode(ids))

    def _encode(self, text: str) -> list[int]:
        return list(self._model.encode(text))


class HuggingFace(_Tokenizer):
    """No special tokens are added."""

    def __init__(self, tokenizer: Any, allow_unknown: bool) -> None:
        self._tokenizer = tokenizer = load_tokenizer(tokenizer)
        self.size = len(tokenizer)
        backend = getattr(tokenizer, "backend_tokenizer", None)
        rules = [json.loads(backend.to_str())[part] for part in ("normalizer", "pre_tokenizer")] if backend else None
        self.identity = f"tokenizer {keyed(sorted(tokenizer.get_vocab().items()), rules):x}"
        self._unknown_id = None if allow_unknown else tokenizer.unk_token_id

    @functools.cached_property
    def rules(self) -> object:
        backend = getattr(self._tokenizer, "backend_tokenizer", None)
        return self.identity, backend and keyed(backend.to_str())

    def decode(self, ids: list[int]) -> str:
        grouping = {"group_tokens": False} if "CTC" in type(self._tokenizer).__name__ else {}
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False, **grouping))

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def load_tokenizer(tokenizer: Any) -> Any:
    """A Hugging Face tokenizer, from itself, its name, its folder or its file."""
    if hasattr(tokenizer, "unk_token_id"):
        return tokenizer
    transformers = require("transformers", "transformers", "A Hugging Face tokenizer")
    if isinstance(tokenizer, str | os.PathLike):
        name = os.path.expanduser(tokenizer)
        if not os.path.isfile(name):
            try:
                return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            except (OSError, ValueError) as error:
                raise ConfigError(f"cannot load the tokenizer {name!r}: {error}") from error
        _check_size(name, os.path.getsize(name), MAX_TOKENIZER_BYTES)
        from_file = require("tokenizers", "transformers", "A tokenizer file").Tokenizer.from_file
        try:
            tokenizer = from_file(name)
        except Exception as error:  # all that tokenizers raises
            raise DataError(f"{name} is not a tokenizer.json: {error}") from None
    if not hasattr(tokenizer, "model"):
        raise ConfigError(f"tokenizer must be a Hugging Face tokenizer, or its name or path, not {tokenizer!r:.80}")
    unknown = getattr(tokenizer.model, "unk_token", None)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token=unknown)


def _read(path: str, limit: int) -> bytes:
    """A file's unpacked content. It is refused as soon as it passes the limit."""
    content = bytearray()
    with closing(text_chunks(path)) as chunks:
        for chunk in chunks:
            _check_size(path, len(content) + len(chunk), limit)
            content += chunk
    return bytes(content)


def _check_size(path: str, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(f"{path} is larger than the limit of {limit >> 20} MiB for a file of labels")


def _unknown(character: str, text: str) -> DataError:
    name = unicodedata.name(character, "unnamed")
    return DataError(
        f"the character {character!r} (U+{ord(character):04X}, {name}) has no label, in {text!r:.200}",
        reason="unknown character",
    )

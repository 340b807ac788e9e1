"""Rows of named values, in layouts that fix no name for the text, the language or the speaker."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from asrdata.errors import DataError, listing
from asrdata.formats.shared.header import TEXT_HEADINGS, heading
from asrdata.storage.lines import read_rows, text_chunks
from asrdata.storage.table import malformed

MAX_ARRAY_BYTES = 1 << 30

_LANGUAGES = ("language", "lang", "locale")
_SPEAKERS = ("speaker", "speaker_id", "client_id", "spk")


class Described(NamedTuple):
    text: str | None
    language: str | None
    fields: dict[str, Any]


def describe_row(row: dict[str, Any], text_column: str | None = None) -> Described:
    """Takes the text and the language out of `row`. What is left are the fields."""
    keys = tuple(row)
    text_key = find_key(keys, (heading(text_column),) if text_column else (*TEXT_HEADINGS, "txt"))
    if text_column and text_key is None:
        raise malformed(f"it has no {text_column!r}" + f", only {listing(keys)}" * bool(keys))
    text = None if text_key is None else as_text(text_key, row.pop(text_key))
    language_key, speaker_key = find_key(keys, _LANGUAGES), find_key(keys, _SPEAKERS)
    language = row.pop(language_key) if language_key and isinstance(row.get(language_key), str) else None
    if speaker_key and row.get(speaker_key) not in (None, ""):
        row["speaker"] = str(row[speaker_key])
    return Described(text, language or None, row)


@functools.lru_cache(maxsize=1024)
def find_key(keys: tuple[str, ...], wanted: tuple[str, ...]) -> str | None:
    """The first of `wanted` that is there, as it is spelt there."""
    spelt = {heading(key): key for key in reversed(keys)}
    return next((spelt[name] for name in wanted if name in spelt), None)


def as_text(key: str, value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) in (int, float):
        return str(value)
    raise malformed(f"{key} is {value!r:.80}, not text")


def as_name(key: str, value: Any) -> str:
    if not (name := as_text(key, value)):
        raise malformed(f"it has no {key}")
    return name


def as_seconds(key: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and 0 <= (seconds := float(value)) < math.inf:
            return seconds
    except (TypeError, ValueError, OverflowError):
        pass
    raise malformed(f"{key} is {value!r:.80}, not a number of seconds")


def as_span(start: Any, end: Any) -> tuple[float, float | None]:
    """The offset and duration. An end of None means that of the recording."""
    offset = as_seconds("the start", start)
    if end is None:
        return offset, None
    if (duration := round(as_seconds("the end", end) - offset, 9)) <= 0:
        raise malformed(f"it ends at {end} s, which is not after its start at {start} s")
    return offset, duration


def json_rows(location: str) -> Iterator[tuple[int, bytes]]:
    """The numbered lines of JSON Lines. In a file that is one array, which is read whole, its items count as lines."""
    with closing(text_chunks(location)) as chunks:
        head = next(chunks, b"").removeprefix(b"\xef\xbb\xbf")
        content = bytearray()
        for chunk in itertools.chain([head], chunks) if head.lstrip().startswith(b"[") else ():
            content += chunk
            if len(content) > MAX_ARRAY_BYTES:
                raise DataError(f"{location} is a JSON array beyond the limit of 1 GiB; save it as JSON Lines")
    if not content:
        return ((number, line) for number, _, line in read_rows(location))
    try:
        return enumerate(map(bytes, msgspec.json.decode(content, type=list[msgspec.Raw])), 1)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{location} begins as a JSON array, but is not one: {error}") from None

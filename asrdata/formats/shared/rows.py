"""Rows of named values: parsing JSON ones, and finding the text, the language and the speaker among their keys."""

from __future__ import annotations

import functools
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import msgspec
import numpy as np

from asrdata.errors import DataError, listing
from asrdata.formats.shared.header import TEXT_HEADINGS, heading
from asrdata.model.sample import Span
from asrdata.model.segment_fields import selected_span
from asrdata.storage.lines import read_rows, text_chunks
from asrdata.storage.locations import is_local
from asrdata.storage.table import malformed

MAX_ARRAY_BYTES = 1 << 30

_KEYS = ("audio_filepath", "audio_filename", "duration", "offset", "sampling_rate", "shard_id", "_skipme")
_decode_json = msgspec.json.Decoder().decode
_LANGUAGES = ("language", "lang", "locale")
_SPEAKERS = ("speaker", "speaker_id", "client_id", "spk")


class Described(NamedTuple):
    text: str | None
    language: str | None
    fields: dict[str, Any]


def parse_row(line: bytes, extra_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """The line's JSON object, with the keys that we know respelt if they differ by case or outer spaces."""
    try:
        row = _decode_json(line)
    except (ValueError, RecursionError):
        row = _parse_leniently(line)
    if not isinstance(row, dict):
        raise malformed(f"a row is one JSON object on a line of its own, not a {type(row).__name__}")
    keys = respelt_keys(tuple(row), extra_keys)
    return row if keys is None else dict(zip(keys, row.values(), strict=True))


def describe_row(row: dict[str, Any], text_column: str | None = None) -> Described:
    """Takes the text and the language out of `row`. What is left are the fields."""
    keys = tuple(row)
    text_key = find_key(keys, (heading(text_column),) if text_column else (*TEXT_HEADINGS, "txt"))
    if text_column and text_key is None:
        others = f", only {listing(keys)}" if keys else ""
        raise malformed(f"it has no {text_column!r}{others}")
    text = None if text_key is None else as_text(text_key, row.pop(text_key))
    if text_key is None and (normalized := find_key(keys, ("text_normalized",))):
        text = as_text(normalized, row[normalized])  # it stays a field, where programs have always found it
    language_key, speaker_key = find_key(keys, _LANGUAGES), find_key(keys, _SPEAKERS)
    language = row.pop(language_key) if language_key and isinstance(row.get(language_key), str) else None
    if speaker_key and row.get(speaker_key) not in (None, ""):
        row["speaker"] = str(row[speaker_key])
    return Described(text, language or None, row)


@functools.lru_cache(maxsize=1024)
def find_key(keys: tuple[str, ...], wanted: tuple[str, ...]) -> str | None:
    """The key that matches the first possible name in `wanted`, ignoring case and spaces."""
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


def as_float(value: Any) -> float:
    """The number in a value or a cell. If there is none it is NaN, which fails every check of a range."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def as_seconds(key: str, value: Any) -> float:
    if not 0 <= (seconds := as_float(value)) < math.inf:
        raise malformed(f"{key} is {value!r:.80}, not a number of seconds")
    return seconds


def as_span(start: Any, end: Any) -> tuple[float, float | None]:
    """The offset and duration. An end of None means that of the recording."""
    offset = as_seconds("the start", start)
    if end is None:
        return offset, None
    if (duration := round(as_seconds("the end", end) - offset, 9)) <= 0:
        raise malformed(f"it ends at {end} s, which is not after its start at {start} s")
    return offset, duration


def segment_of(fields: dict[str, Any], seconds: float | None, rate: int | None) -> Span:
    """The offset and duration of a row whose audio lasts that long. Both are None for audio that cannot be read."""
    return (selected_span(fields, seconds, rate) if seconds and rate else None) or (None, seconds)


def prefixed(prefix: str, name: str) -> str:
    """The id of a row. A relative name gets the prefix of its folder, since other folders may have the same name."""
    return prefix + name if prefix and name[0] != "/" and is_local(name) else name


def segment_id(name: str, offset: float, duration: float | None) -> str:
    return f"{name}@{offset:.12g}" if duration is None else f"{name}@{offset:.12g}+{duration:.12g}"


def all_differ(names: Sequence[str]) -> bool:
    """Whether no name comes twice. Sorted hashes take a fifth of the memory of a set."""
    hashes = np.fromiter(map(hash, names), np.int64, len(names))
    hashes.sort()
    return bool(np.all(hashes[1:] != hashes[:-1])) or len(set(names)) == len(names)


def _parse_leniently(line: bytes) -> Any:
    """Parse with `json`, which accepts the NaN and Infinity that Python writes. Failing that, say what is wrong."""
    text = utf8_text(line).lstrip("\ufeff")  # files that were joined may have a BOM on any line
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if "\0" in text:
            raise malformed("it holds NUL bytes, so this is not UTF-8 text") from None
        if "\r" in text.strip():
            raise malformed("it holds a bare CR; save the file with LF or CRLF line ends") from None
        cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise malformed(f"not one JSON object on one line ({cause}): {text.strip()[:80]!r}") from None


def utf8_text(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        raise malformed(f"not UTF-8 text ({error.reason} at byte {error.start})") from None


@functools.lru_cache(maxsize=256)
def respelt_keys(keys: tuple[str, ...], extra_keys: tuple[str, ...]) -> tuple[str, ...] | None:
    absent = {key.lower(): key for key in _KEYS + extra_keys if key not in keys}
    respelt = tuple(absent.pop(key.strip().lower(), key) for key in keys)
    return None if respelt == keys else respelt


def json_rows(location: str) -> Iterator[tuple[int, bytes]]:
    """The numbered lines of JSON Lines. In a file that is one array, which is read whole, its items count as lines."""
    with closing(text_chunks(location)) as chunks:
        head = next(chunks, b"").removeprefix(b"\xef\xbb\xbf")
        if not head.lstrip().startswith(b"["):
            return ((number, line) for number, _, line in read_rows(location))
        content = bytearray()
        for chunk in itertools.chain([head], chunks):
            content += chunk
            if len(content) > MAX_ARRAY_BYTES:
                raise DataError(f"{location} is a JSON array beyond the limit of 1 GiB; save it as JSON Lines")
    try:
        return enumerate(map(bytes, msgspec.json.decode(content, type=list[msgspec.Raw])), 1)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{location} begins as a JSON array, but is not one: {error}") from None

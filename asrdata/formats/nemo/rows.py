"""From a line of a NeMo manifest to a sample that has no audio yet."""

from __future__ import annotations

import functools
import json
import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Annotated, Any, NamedTuple

import msgspec

from asrdata.errors import DataError, listing
from asrdata.model.context import current
from asrdata.model.sample import Origin, Sample
from asrdata.storage.lines import Block, read_lines, row_runs
from asrdata.storage.locations import beside, is_local
from asrdata.storage.sources import locate
from asrdata.storage.table import malformed

Row = dict[str, Any]

MAX_NUMBER = 1e9
_KEYS = ("audio_filepath", "audio_filename", "duration", "offset", "sampling_rate", "shard_id", "_skipme")
_decode_json = msgspec.json.Decoder().decode
_decode_object = msgspec.json.Decoder(dict).decode

_Names = list[Annotated[str, msgspec.Meta(min_length=1)]]
_Offsets = list[Annotated[float, msgspec.Meta(ge=0, le=MAX_NUMBER)] | None]
_Durations = list[Annotated[float, msgspec.Meta(gt=0, le=MAX_NUMBER)] | None]
_Rates = list[Annotated[int, msgspec.Meta(gt=0)] | None]


class Lines(NamedTuple):
    """Some rows of a manifest."""

    rows: Sequence[int | None]
    """Their numbers in the corpus, where those are known."""
    numbers: Sequence[int]
    contents: Sequence[bytes]


def read_manifest(path: str, first: int | None, block: Block | None = None) -> Generator[Lines, None, None]:
    """`first` is the number in the corpus of the manifest's first row."""
    for row, numbers, contents in row_runs(path, block):
        rows = [None] * len(numbers) if first is None else range(first + row, first + row + len(numbers))
        yield Lines(rows, numbers, contents)


def is_marked(fields: Mapping[str, Any]) -> bool:
    """Whether `_skipme` is set, by Python's truthiness, at the top or under `custom`."""
    if fields.get("_skipme"):
        return True
    custom = fields.get("custom")
    return isinstance(custom, dict) and bool(custom.get("_skipme"))


def parse_row(line: bytes, extra_keys: tuple[str, ...] = ()) -> Row:
    """The line's JSON object, with the keys that we know respelt if they differ by case or outer spaces."""
    try:
        row = _decode_json(line)
    except (ValueError, RecursionError):
        row = _parse_leniently(line)
    if not isinstance(row, dict):
        raise malformed(f"a row is one JSON object on a line of its own, not a {type(row).__name__}")
    keys = _respelt(tuple(row), extra_keys)
    return row if keys is None else dict(zip(keys, row.values(), strict=True))


def whole_number(row: Row, key: str) -> int | None:
    value = row.get(key)
    if value is None or (type(value) is int and value >= 0):
        return value
    number = _number(key, value)
    if number is not None and not number.is_integer():
        raise malformed(f"{key} is {value!r}, not a whole number")
    return None if number is None else int(number)


@dataclass(frozen=True)
class RowReader:
    """Reads the rows of one manifest."""

    manifest: str
    text_field: str
    lang_field: str
    shard: str | None = None
    id_prefix: str = ""
    """Sets apart the names of this manifest from those of manifests in other folders."""

    def samples(self, runs: Iterable[Lines]) -> list[Sample]:
        """Bad rows go to the context."""
        samples: list[Sample] = []
        for lines in runs:
            samples += self._all_at_once(lines) or self._one_by_one(lines)
        if len({sample.id for sample in samples}) < len(samples):
            _number_repeats(samples)
        return samples

    def _all_at_once(self, lines: Lines) -> list[Sample] | None:
        """A shortcut, column by column, for rows whose keys and values need no mending. Otherwise None."""

        def column(key: str, kind: Any) -> Any:
            return msgspec.convert([row.pop(key, None) for row in rows], kind)

        try:
            rows = list(map(_decode_object, lines.contents))
            if any(_respelt(keys, (self.text_field, self.lang_field)) for keys in set(map(tuple, rows))):
                return None
            names, offsets = column("audio_filepath", _Names), column("offset", _Offsets)
            durations, rates = column("duration", _Durations), column("sampling_rate", _Rates)
            texts, languages = column(self.text_field, list[str]), column(self.lang_field, list[str | None])
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        are_ids = not self.id_prefix and offsets.count(None) == len(offsets)
        ids = names if are_ids else map(self._id, names, offsets, durations)
        origins = map(Origin, repeat(self.shard), names, repeat(self.manifest), lines.numbers, lines.rows)
        return list(map(Sample, ids, texts, languages, offsets, durations, rates, rows, origins))

    def _one_by_one(self, lines: Lines) -> Iterator[Sample]:
        context = current()
        for row_number, line_number, line in zip(*lines, strict=True):
            row: Row = {}
            name = None
            try:
                row = parse_row(line, (self.text_field, self.lang_field))
                name = _pop_name(row)
                yield self._sample(row, name, Origin(self.shard, name, self.manifest, line_number, row_number))
            except DataError as error:
                origin = Origin(self.shard, name, self.manifest, line_number, row_number)
                if is_marked(row):  # perhaps for this very fault
                    yield Sample(f"{name}", fields=row, origin=origin)
                else:
                    context.fail(error, origin)

    def _sample(self, row: Row, name: str, origin: Origin) -> Sample:
        offset, duration = (_number("offset", row.pop("offset", None)), _number("duration", row.pop("duration", None)))
        sample_rate = whole_number(row, "sampling_rate")
        row.pop("sampling_rate", None)
        if duration == 0 or sample_rate == 0:
            raise malformed(f"{'duration' if duration == 0 else 'sampling_rate'} is 0")
        has_text = self.text_field in row
        text = _text(self.text_field, row.pop(self.text_field)) if has_text else self._other_text(row, origin)
        language = _text(self.lang_field, row.pop(self.lang_field, None))
        return Sample(self._id(name, offset, duration), text, language, offset, duration, sample_rate, row, origin)

    def _id(self, name: str, offset: float | None, duration: float | None) -> str:
        name = self.id_prefix + name if self.id_prefix and name[0] != "/" and is_local(name) else name
        if offset is None:
            return name
        return f"{name}@{offset:.12g}" if duration is None else f"{name}@{offset:.12g}+{duration:.12g}"

    def _other_text(self, row: Row, origin: Origin) -> str | None:
        """Where NeMo's classic reader looks when a row has no `text`."""
        if self.text_field == "text" and (path := _text("text_filepath", row.get("text_filepath"))):
            lines = list(read_lines(locate(beside(self.manifest), path, self.manifest)))
            return " ".join(_utf8(line).strip() for _, _, line in lines).strip()
        if self.text_field == "text" and "normalized_text" in row:
            return _text("normalized_text", row["normalized_text"])
        current().note(f"row without {self.text_field!r}", origin)
        return None


def _number_repeats(samples: list[Sample]) -> None:
    seen = Counter[str]()
    for sample in samples:
        if sample.id in seen:
            seen[sample.id] += 1
            sample.id += f"#{seen[sample.id]}"
        seen[sample.id] = 1


def _parse_leniently(line: bytes) -> Any:
    """Python's own writer puts out NaN and Infinity, which strict JSON forbids."""
    text = _utf8(line).lstrip("\ufeff")  # files that were joined may have a BOM on any line
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if "\0" in text:
            raise malformed("it holds NUL bytes, so this is not UTF-8 text") from None
        if "\r" in text.strip():
            raise malformed("it holds a bare CR; save the file with LF or CRLF line ends") from None
        cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise malformed(f"not one JSON object on one line ({cause}): {text.strip()[:80]!r}") from None


def _utf8(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        raise malformed(f"not UTF-8 text ({error.reason} at byte {error.start})") from None


@functools.lru_cache(maxsize=256)
def _respelt(keys: tuple[str, ...], extra_keys: tuple[str, ...]) -> tuple[str, ...] | None:
    absent = {key.lower(): key for key in _KEYS + extra_keys if key not in keys}
    respelt = tuple(absent.pop(key.strip().lower(), key) for key in keys)
    return None if respelt == keys else respelt


def _pop_name(row: Row) -> str:
    key = "audio_filepath" if "audio_filepath" in row else "audio_filename"
    if key not in row:
        raise malformed(f"it has no audio_filepath; its keys are {listing(row) or 'none'}")
    name = row.pop(key)
    if not isinstance(name, str) or not name:
        raise malformed(f"{key} is {name!r:.80}, not a path")
    return name


def _number(key: str, value: Any) -> float | None:
    if value is None or value == "":
        return None
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        raise malformed(f"{key} is {value!r:.80}, not a number") from None
    if not 0 <= number <= MAX_NUMBER:
        raise malformed(f"{key} is {value!r:.80}, not a number from 0 to {MAX_NUMBER:,.0f}")
    return number


def _text(key: str, value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return str(value)
    raise malformed(f"{key} is {value!r:.80}, not text")

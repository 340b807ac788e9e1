"""From a line of a NeMo manifest to a sample that has no audio yet."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Annotated, Any, NamedTuple

import msgspec

from asrdata.errors import DataError, listing
from asrdata.formats.shared.rows import (
    all_differ,
    as_float,
    as_text,
    find_key,
    parse_row,
    prefixed,
    respelt_keys,
    segment_id,
    utf8_text,
)
from asrdata.model.compact import LARGE_BYTES, compact
from asrdata.model.ids import numbered
from asrdata.model.sample import Origin, Sample
from asrdata.model.segment_fields import length_from
from asrdata.model.source import Fault, Remark
from asrdata.model.timed import STORED_FIELD, with_stored_segments
from asrdata.stages.select import is_marked
from asrdata.storage.lines import Block, read_lines, row_runs
from asrdata.storage.locations import beside
from asrdata.storage.sources import locate
from asrdata.storage.table import malformed

JsonRow = dict[str, Any]

MAX_NUMBER = 1e9
_DECODED_ROWS = 1000
_SHARED_VALUES = 20_000
_OTHER_RATE = ("sample_rate",)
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
        yield Lines([None] * len(numbers) if first is None else _row_numbers(first + row, numbers), numbers, contents)


def _row_numbers(first: int, lines: list[int]) -> Sequence[int]:
    """The numbers of the rows on these lines. Where each is that of the line before, one object serves as both."""
    if lines and (lines[0], lines[-1]) == (first + 1, first + len(lines)):
        return [first, *lines[:-1]]
    return range(first, first + len(lines))


def whole_number(row: JsonRow, key: str) -> int | None:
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

    def read(self, runs: Iterable[Lines], members: Sequence[str] = ()) -> Generator[Remark, None, list[Sample]]:
        """Yield the faults as they are met, and return the samples.

        Rows that name the `members` of a tar in order share those strings, and hold no copies.
        """
        samples: list[Sample] = []
        known: dict[Any, Any] = {}
        for lines in chain.from_iterable(map(_in_pieces, runs)):
            if quickly := self._all_at_once(lines, members[len(samples) : len(samples) + len(lines.contents)], known):
                samples += quickly
                continue
            for row in self._one_by_one(lines):
                if isinstance(row, Sample):
                    samples.append(compact(row))
                else:
                    yield row
        if not all_differ([sample.id for sample in samples]):
            _number_repeats(samples)
        return samples

    def _all_at_once(self, lines: Lines, members: Sequence[str], known: dict[Any, Any]) -> list[Sample] | None:
        """The fast path: convert the rows column by column. None if any key or value needs `_one_by_one`."""

        def column(key: str, kind: Any) -> Any:
            return msgspec.convert([row.pop(key, None) for row in rows], kind)

        try:
            rows = list(map(_decode_object, lines.contents))
            shapes = set(map(tuple, rows))
            if any(respelt_keys(keys, (self.text_field, self.lang_field)) or STORED_FIELD in keys for keys in shapes):
                return None
            names, offsets = column("audio_filepath", _Names), column("offset", _Offsets)
            durations, rates = column("duration", _Durations), column("sampling_rate", _Rates)
            texts, languages = column(self.text_field, list[str]), column(self.lang_field, list[str | None])
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        if None in durations and any(o is not None and d is None for o, d in zip(offsets, durations, strict=True)):
            return None
        if any(find_key(keys, _OTHER_RATE) for keys in shapes):
            rates = [rate or _other_rate(row) for rate, row in zip(rates, rows, strict=True)]
        names = members if names == members else names
        durations, languages = _shared(durations, known), _shared(languages, known)
        texts = _shared(texts, known) if len(set(texts[:20])) < 20 else texts  # keywords repeat, and sentences do not
        are_ids = not self.id_prefix and offsets.count(None) == len(offsets)
        ids = names if are_ids else map(self._id, names, offsets, durations)
        origins = map(Origin, repeat(self.shard), names, repeat(self.manifest), lines.numbers, lines.rows)
        fields = map(dict.copy, rows)  # a dict does not shrink when its keys are taken out
        samples = map(Sample, ids, texts, languages, offsets, durations, rates, fields, origins)
        return list(map(compact, samples) if max(map(len, lines.contents), default=0) >= LARGE_BYTES else samples)

    def _one_by_one(self, lines: Lines) -> Iterator[Sample | Remark]:
        for row_number, line_number, line in zip(*lines, strict=True):
            row: JsonRow = {}
            name = None
            try:
                row = parse_row(line, (self.text_field, self.lang_field))
                name = _pop_name(row)
                yield self._sample(row, name, Origin(self.shard, name, self.manifest, line_number, row_number))
            except DataError as error:
                origin = Origin(self.shard, name, self.manifest, line_number, row_number)
                if is_marked(row):  # `_skipme` may have been set because of this fault
                    yield Sample(f"{name}", fields=row, origin=origin)
                else:
                    yield Fault(error, origin)

    def _sample(self, row: JsonRow, name: str, origin: Origin) -> Sample:
        offset, duration = (_number("offset", row.pop("offset", None)), _number("duration", row.pop("duration", None)))
        sample_rate = whole_number(row, "sampling_rate")
        row.pop("sampling_rate", None)
        if duration == 0 or sample_rate == 0:
            raise malformed(f"{'duration' if duration == 0 else 'sampling_rate'} is 0")
        sample_rate = sample_rate or _other_rate(row)
        if offset is not None and duration is None:
            duration = length_from(offset, row, sample_rate)
        text = None
        if self.text_field in row:
            text = _text(self.text_field, row.pop(self.text_field))
        elif self.text_field == "text" and (path := _text("text_filepath", row.get("text_filepath"))):
            lines = list(read_lines(locate(beside(self.manifest), path, self.manifest)))
            text = " ".join(utf8_text(line).strip() for _, _, line in lines).strip()
        elif self.text_field == "text" and "normalized_text" in row:  # where NeMo's classic reader looks last
            text = _text("normalized_text", row["normalized_text"])
        language = _text(self.lang_field, row.pop(self.lang_field, None))
        sample = Sample(self._id(name, offset, duration), text, language, offset, duration, sample_rate, row, origin)
        return with_stored_segments(sample)

    def _id(self, name: str, offset: float | None, duration: float | None) -> str:
        name = prefixed(self.id_prefix, name)
        return name if offset is None else segment_id(name, offset, duration)


def _in_pieces(lines: Lines) -> Iterator[Lines]:
    """Few rows at a time, since a row takes more memory while it is converted than afterwards."""
    for start in range(0, len(lines.contents), _DECODED_ROWS):
        piece = slice(start, start + _DECODED_ROWS)
        yield Lines(lines.rows[piece], lines.numbers[piece], lines.contents[piece])


def _shared(values: list[Any], known: dict[Any, Any]) -> list[Any]:
    """The same values, with one object for those that are equal. `known` holds the ones met lately."""
    if not any(values):
        return values
    if len(known) > _SHARED_VALUES:
        known.clear()
    return list(map(known.setdefault, values, values))


def _number_repeats(samples: list[Sample]) -> None:
    seen = Counter[str]()
    for sample in samples:
        seen[sample.id] += 1
        if (count := seen[sample.id]) > 1:
            sample.id = numbered(sample.id, count)
            seen[sample.id] = 1


def _pop_name(row: JsonRow) -> str:
    key = "audio_filepath" if "audio_filepath" in row else "audio_filename"
    if key not in row:
        raise malformed(f"it has no audio_filepath; its keys are {listing(row) or 'none'}")
    name = row.pop(key)
    if not isinstance(name, str) or not name:
        raise malformed(f"{key} is {name!r:.80}, not a path")
    return name


def _other_rate(row: JsonRow) -> int | None:
    """The row's `sample_rate`, which stays among its fields. So a value that is no rate is no error either."""
    rate = as_float(row[key]) if (key := find_key(tuple(row), _OTHER_RATE)) else 0.0
    return int(rate) if 0 < rate <= MAX_NUMBER and rate.is_integer() else None


def _number(key: str, value: Any) -> float | None:
    if value is None or value == "":
        return None
    if not 0 <= (number := as_float(value)) <= MAX_NUMBER:
        raise malformed(f"{key} is {value!r:.80}, not a number from 0 to {MAX_NUMBER:,.0f}")
    return number


def _text(key: str, value: Any) -> str | None:
    if isinstance(value, float) and not math.isfinite(value):
        raise malformed(f"{key} is {value}, not text")
    return as_text(key, value)

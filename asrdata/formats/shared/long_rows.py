"""Storing the segments and the long parts of a row apart from its block, which is decoded whole and often."""

from __future__ import annotations

import functools
from typing import Any

import msgspec

from asrdata.formats.shared.listing import Utterance
from asrdata.formats.shared.stored_segments import store_segments, stored_segments
from asrdata.model.compact import LARGE_BYTES, CompactValue, compact, with_compact_text
from asrdata.model.sample import Sample
from asrdata.model.segments import Segment, encode_segments, unpacked
from asrdata.storage.index import Index, Store

Apart = tuple[int | None, dict[str, int]]
"""The numbers of the blocks that hold a row's text, and its fields by name."""

_LONG_ROW_BYTES = 8 << 10
_encode = msgspec.msgpack.Encoder().encode


def stored_form(row: Utterance, store: Store) -> tuple[Utterance, Apart | None]:
    """A row as its block holds it, and where the rest was stored.

    Its `segments` become True for one that says no more than the row, or else bytes, or in a long row a handle.
    """
    segments: Any = row.segments
    if len(_encode(row)) < _LONG_ROW_BYTES:
        if segments is None:
            return row, None
        is_whole = segments == (_whole(row.duration, row.text, row.fields),)
        return Utterance._make((*row[:-1], is_whole or encode_segments(segments))), None
    nested = {name: _encode(value) for name, value in row.fields.items() if type(value) in (list, dict)}
    fields = {name: store(msgspec.Raw(data)) for name, data in nested.items() if len(data) >= LARGE_BYTES}
    text = store(row.text) if len(row.text or "") >= LARGE_BYTES else None
    segments = None if segments is None else store_segments(store, segments)
    row = row._replace(fields=row.fields | dict.fromkeys(fields), segments=segments)
    return row if text is None else row._replace(text=None), (text, fields)


def with_stored_parts(sample: Sample, index: Index, segments: Any, apart: Apart | None) -> Sample:
    """Give a sample that has just been read what `stored_form` made of its row, to be loaded when it is used."""
    if segments is True:
        sample.segments = (_whole(sample.duration, sample.text, sample.fields),)
    elif segments:
        sample.segments = unpacked(segments) if isinstance(segments, bytes) else stored_segments(index, segments)
    if apart is None:
        return compact(sample)
    text, fields = apart
    sample.fields |= {name: _lazy(index, number) for name, number in fields.items()}
    return compact(sample) if text is None else with_compact_text(compact(sample), _lazy(index, text))


def _whole(seconds: float | None, text: str | None, fields: dict[str, Any]) -> Segment:
    return Segment(0.0, seconds or 0.0, text, fields.get("speaker"))


def _lazy(index: Index, number: int) -> CompactValue:
    return CompactValue(functools.partial(index.block, number))

"""Keeping large nested fields, such as word timings, encoded while their samples wait in a window.

As lists and dicts they take some six times the memory of their text. It is the sample that is lazy, not its dict:
whoever reads `fields` gets a plain dict of plain values. A very long text can wait in the same way.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from asrdata.model.sample import _NAMES, Sample

LARGE_BYTES = 1024
"""A value is compacted if its encoding is at least this long."""

_T = TypeVar("_T")
_slot, _text_slot = vars(Sample)["fields"], vars(Sample)["text"]


@dataclass(frozen=True, slots=True)
class CompactValue:
    """An encoded value. It never leaves its process."""

    data: bytes | Callable[[], Any]
    """A pickle, which keeps every type as it is, or a function that loads the value from an index."""

    def value(self) -> Any:
        return pickle.loads(self.data) if isinstance(self.data, bytes) else self.data()


_NESTED = frozenset((list, dict, CompactValue))
_SLOTS = [vars(Sample)[name] for name in _NAMES]


class CompactSample(Sample):
    """A sample that holds a `CompactValue`. It turns into a plain `Sample` once those have been read or set."""

    __slots__ = ()

    @property
    def fields(self) -> dict[str, Any]:
        held: dict[str, Any] = _slot.__get__(self)
        held.update(_expanded(held))  # in place, since the copies that `replace` makes share the dict
        self.fields = held
        return held

    @fields.setter
    def fields(self, fields: dict[str, Any]) -> None:
        _slot.__set__(self, fields)
        if type(held_text(self)) is not CompactValue:
            _set_class(self, Sample)

    @property
    def text(self) -> str | None:
        if isinstance(held := held_text(self), CompactValue):
            self.text = held = held.value()
        return held

    @text.setter
    def text(self, text: str | None) -> None:
        _text_slot.__set__(self, text)

    def replace(self, **changes: Any) -> Sample:
        copy = Sample(*(slot.__get__(self) for slot in _SLOTS)).replace(**changes)
        if "fields" not in changes or type(held_text(copy)) is CompactValue:
            _set_class(copy, CompactSample)
        return copy

    def _own_fields(self) -> dict[str, Any]:
        return _expanded(held_fields(self))

    def _as_plain(self) -> Sample:
        self.text, self.fields  # noqa: B018
        return self

    def __eq__(self, other: object) -> bool:
        return self._as_plain() == other

    def __repr__(self) -> str:
        return repr(self._as_plain())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._as_plain().__reduce_ex__(protocol)


def compact(sample: Sample) -> Sample:
    """Compact the large nested fields of a sample that has just been read, and return it."""
    if not _NESTED.isdisjoint(map(type, sample.fields.values())):
        _hold(sample, compact_values(sample.fields))
    return sample


def compact_values(fields: dict[str, Any]) -> dict[str, Any]:
    """A copy with the large nested values compacted. A sample that is given any of them must go through `compact`."""
    return {name: _compacted(value) if type(value) in (list, dict) else value for name, value in fields.items()}


def held_fields(sample: Sample) -> dict[str, Any]:
    """The fields, without expanding any."""
    fields: dict[str, Any] = _slot.__get__(sample) if type(sample) is CompactSample else sample.fields
    return fields


def held_text(sample: Sample) -> str | CompactValue | None:
    """The text, without loading it."""
    text: str | CompactValue | None = _text_slot.__get__(sample) if type(sample) is CompactSample else sample.text
    return text


def with_compact_text(sample: Sample, text: CompactValue) -> Sample:
    """Give a sample that has just been read a text that is loaded when it is used, and return it."""
    _text_slot.__set__(sample, text)
    _set_class(sample, CompactSample)
    return sample


def with_fields(sample: Sample, more: Mapping[str, Any]) -> Sample:
    """A copy with more fields, over any of the same name. Those that are compact stay so."""
    return with_own_fields(sample, {**held_fields(sample), **more})


def with_own_fields(sample: Sample, fields: dict[str, Any]) -> Sample:
    """A copy with fields that were made from its `held_fields`."""
    copy = sample.replace(fields=fields)
    if type(sample) is CompactSample:
        _hold(copy, fields)
    return copy


def call_and_compact(fn: Callable[[Sample], _T], sample: Sample) -> _T:
    """Call a function on a compact sample. What it expands is compacted again, with any changes, also in its result."""
    names = [name for name, value in held_fields(sample).items() if type(value) is CompactValue]
    result = fn(sample)
    expanded = held_fields(sample)
    compacted = _compacted_again(expanded, names)
    if result is not sample and isinstance(result, Sample):
        own = held_fields(result)
        _hold(result, compacted if own is expanded else _compacted_again(own, names))
    _hold(sample, compacted)
    return result


class _PlainPickler(pickle.Pickler):
    """Refuses all but the built-in types, since a copy of another object may not stand in for it."""

    def reducer_override(self, value: object) -> NoReturn:
        raise pickle.PicklingError


def _compacted_again(fields: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    if type(fields) is not dict:  # a function has set a mapping of its own
        return fields
    fields = fields.copy()
    for name in names:
        if type(fields.get(name)) in (list, dict):
            with suppress(pickle.PicklingError, RecursionError):
                _PlainPickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(fields[name])
                fields[name] = CompactValue(file.getvalue())
    return fields


def _hold(sample: Sample, fields: dict[str, Any]) -> None:
    if type(sample) in (Sample, CompactSample) and CompactValue in map(type, fields.values()):
        sample.fields = fields
        _set_class(sample, CompactSample)


def _set_class(sample: Sample, kind: type[Sample]) -> None:
    """A property on `Sample` itself would slow down every row, large or not."""
    sample.__class__ = kind


def _compacted(value: object) -> object:
    try:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (RecursionError, pickle.PicklingError, TypeError, AttributeError):  # Arrow's extensions give any object
        return value
    return CompactValue(data) if len(data) >= LARGE_BYTES else value


def _expanded(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value.value() if type(value) is CompactValue else value for name, value in fields.items()}

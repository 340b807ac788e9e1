"""A stage, a source or an argument in words that stay the same from release to release."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from numbers import Real

from asrdata.model.component import FILES, Component, Trait, stored_name


def named(components: Iterable[Component]) -> list[Component]:
    """Those by which a pipeline is recognised."""
    return [each for each in components if Trait.IMPLIED not in each.traits]


def describe(value: object) -> str:
    """A dataclass counts by its stored name and the arguments that differ from their defaults, so that a release may
    add arguments. A function counts by its qualified name.
    """
    if isinstance(value, Component):
        value = value.described_as
    if isinstance(value, functools.partial):
        return f"{describe(value.func)}{describe(value.args)}{describe(value.keywords)}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        given = ((f, describe(getattr(value, f.name))) for f in dataclasses.fields(value) if f.metadata != FILES)
        arguments = (f"{f.name}={text}" for f, text in given if f.compare and text != describe(f.default))
        identity = value.identity if isinstance(value, Component) else ""
        return f"{stored_name(type(value))}({', '.join(filter(None, (*arguments, identity)))})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{describe(key)}: {describe(item)}' for key, item in value.items()))}}}"
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(describe, value))
        return f"[{', '.join(items if isinstance(value, list | tuple) else sorted(items))}]"
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value):.15g}"
    if isinstance(value, str | bytes | bool | range | None):
        return repr(value)
    return str(getattr(value, "__qualname__", type(value).__qualname__))

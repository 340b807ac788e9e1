"""What is shown of a sample, as plain values, and its form for a terminal."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from asrdata.text.printable import one_line

Fact = tuple[str, str]


class Stretch(NamedTuple):
    """When somebody speaks, in seconds."""

    start: float
    end: float
    speaker: object


class Entry(NamedTuple):
    """A sample, or a part of one: a turn, a clip or a further waveform."""

    depth: int
    """0 for a sample, and for a part one more than for what it is a part of."""
    label: str
    text: str | None = None
    language: str | None = None
    seconds: float | None = None
    place: str = ""
    facts: Sequence[Fact] = ()
    audio: Any = None
    sample_rate: int | None = None
    features: Any = None
    speech: Sequence[Stretch] = ()


def as_text(samples: Iterable[Iterable[Entry]]) -> str:
    """The entries of some samples, with an empty line between samples."""
    return "\n\n".join("\n".join(itertools.chain.from_iterable(map(_lines, entries))) for entries in samples)


def _lines(entry: Entry) -> Iterator[str]:
    indent = "  " * entry.depth
    yield indent + one_line(entry.label) + ("" if entry.seconds is None else f", {entry.seconds:.2f} s")
    for name, text in ("origin", entry.place), ("text", entry.text), *entry.facts:
        if text:
            yield f"{indent}  {one_line(name):<12} {one_line(text)}"

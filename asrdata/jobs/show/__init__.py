"""A first look at a corpus or a recipe. `calls` says how to open it in Python, and `page` lets it be heard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from asrdata.engine import Glimpse, Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.shared.first_rows import with_first_rows
from asrdata.model.entries import entries_of
from asrdata.model.sample import Sample
from asrdata.text.pages.entry import Entry, as_text

_MOST_CHARACTERS = 500


class Opened(NamedTuple):
    pipeline: Pipeline
    layout: str
    call: str
    """The Python expression that gives the pipeline."""


def samples_of(pipeline: Pipeline, count: int) -> list[Sample]:
    samples = Glimpse(pipeline).samples(count, with_first_rows)
    if not samples:
        raise DataError("it gives no sample. `asrdata check` tells what becomes of its rows")
    if not isinstance(samples[0], Sample):
        raise ConfigError("the pipeline yields shards, so there are no samples to show: add OpenTar and a join")
    return samples


def samples_as_text(samples: Sequence[Sample]) -> str:
    return as_text(map(_shortened, entries_of(sample)) for sample in samples)


def _shortened(entry: Entry) -> Entry:
    """The transcript of a long recording would fill the terminal."""
    facts = [(name, _start_of(text)) for name, text in entry.facts]
    return entry._replace(text=entry.text and _start_of(entry.text), facts=facts)


def _start_of(text: str) -> str:
    rest = len(text) - _MOST_CHARACTERS
    return f"{text[:_MOST_CHARACTERS]}... and {rest:,} more characters" if rest > 0 else text

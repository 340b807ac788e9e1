"""Opening a corpus for planning, with what its stages ask for: a corpus shuffle, smaller shards, or its groups."""

from __future__ import annotations

import dataclasses

from asrdata.engine.chain import Corpus, Links
from asrdata.engine.plan.corpus_shuffle import CorpusShuffle
from asrdata.engine.plan.groups import open_groups
from asrdata.engine.plan.reading import Reader
from asrdata.model.account import Account
from asrdata.model.component import Trait
from asrdata.model.context import Context
from asrdata.model.sample import Sample
from asrdata.model.source import Survey

_SAMPLES_A_PIECE = 1_000
_ROWS_A_SAMPLE = 2
"""With its text and its segments, a sample that is cut from a long row counts as so many rows of a window."""


def open_reader(corpus: Corpus, later: Links, survey: Survey | None = None) -> Reader:
    links = corpus.links + later
    across = any(Trait.SHUFFLES_CORPUS in link.stage.traits for link in links)
    reader = (CorpusShuffle if across and not corpus.pin else Reader)(corpus, later, survey)
    if corpus.source.is_stream and not across:
        return reader
    if (cutting := next((link for link in links if link.stage.seconds_a_sample), None)) and not corpus.pin:
        _fit_to_long_rows(reader, cutting.stage.seconds_a_sample or 1, is_cut_later=cutting in later)
    for number, (stage, key) in enumerate(links):
        if Trait.GROUPS in stage.traits:
            whole = dataclasses.replace(corpus, pin=None)
            reader.groups[key] = open_groups(whole, links[:number], stage, survey or Survey())
    return reader


def _fit_to_long_rows(reader: Reader, seconds_a_sample: float, *, is_cut_later: bool) -> None:
    """A thousand rows of an hour each would give a window of 120,000 samples. The first shard stands for all."""
    rows = reader.rows(0, Context(Account(skips_errors=True))) if reader.numbers else []
    if seconds := [row.duration or 0 for row in rows if isinstance(row, Sample)]:
        samples = sum(max(each / seconds_a_sample, 1) for each in seconds)
        reader.split_shards(min(max(round(samples / max(len(seconds), _SAMPLES_A_PIECE)), 1), len(seconds)))
        reader.weight = _ROWS_A_SAMPLE * (samples / len(seconds) if is_cut_later else 1)

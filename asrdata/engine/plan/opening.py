"""Opening a corpus for planning, with what its stages ask for: a corpus shuffle, smaller shards, or its groups."""

from __future__ import annotations

import dataclasses
import functools
import math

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
_FEW_FILES = 16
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
    """A thousand rows of an hour each would give a window of 120,000 samples, so their shards are read in pieces.

    The first shard of each of a few files stands for all of that file, and the very first for any other.
    """

    def pieces_of(number: int) -> int:
        rows = [row for row in reader.rows(number, Context(Account(skips_errors=True))) if isinstance(row, Sample)]
        samples = sum(_weight(seconds_a_sample, row) for row in rows) / _ROWS_A_SAMPLE
        return max(min(round(samples / max(len(rows), _SAMPLES_A_PIECE)), len(rows)), 1)

    firsts = {reader.shards[number].path: number for number in reversed(reader.numbers)}
    pieces = {path: pieces_of(number) for path, number in firsts.items() if not number or len(firsts) <= _FEW_FILES}
    reader.split_shards([pieces.get(shard.path, pieces[reader.shards[0].path]) for shard in reader.shards])
    reader.weight_of = functools.partial(_weight, seconds_a_sample if is_cut_later else math.inf)


def _weight(seconds_a_sample: float, sample: Sample) -> float:
    return _ROWS_A_SAMPLE * max((getattr(sample, "duration", 0) or 0) / seconds_a_sample, 1)

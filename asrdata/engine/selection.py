"""`Pipeline.split` and `Pipeline.subset`. What they need to know of the corpus is found when they are called."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from asrdata.engine.chain import Part
from asrdata.engine.identity.describe import describe
from asrdata.engine.identity.slots import corpus_slot
from asrdata.engine.passes import Pass
from asrdata.engine.plan.planning import Planner
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError, DataError, add_note, listing
from asrdata.model.component import Trait
from asrdata.model.sample import Sample
from asrdata.model.stage import Stage
from asrdata.stages.duration import FindDuration
from asrdata.stages.portions import PLACES, Split, Subset
from asrdata.storage.atomic import TMPDIR_ADVICE, write_errors
from asrdata.storage.index import CannotStore
from asrdata.storage.locations import relative_folders
from asrdata.validation import check_integer, check_number, check_text

if TYPE_CHECKING:
    from asrdata.engine.pipeline import Pipeline

_VERSION = 1
"""Of what is stored."""
_WINDOW_ROWS = 1000
_COUNTED_GROUPS = 10_000
_NANOSECONDS = 10**9
"""Durations are added up as whole numbers, so that rounding cannot cost a subset its last sample."""


def split(pipeline: Pipeline, shares: Mapping[str, float], by: str, seed: int) -> dict[str, Pipeline]:
    check_text("by", by)
    check_integer("seed", seed, least=0)
    stage = Split("", _fractions(shares), by, int(seed))
    parts = {name: _with_split(pipeline, dataclasses.replace(stage, take=name)) for name in shares}
    with suppress(DataError, ConfigError):  # iterating reports them, unless an option that is set later cures them
        empty, groups = set(shares), 0
        for part in (own for each in pipeline._definition.parts for own in _unmixed(each) if empty):
            rows, own = _Rows(pipeline._derive(parts=(part,), endless=False)), _for_part(stage, part)
            found = rows.stored(own, functools.partial(_empty_parts, rows, own))
            empty, groups = empty & set(found["empty"]), groups + found["groups"]
        if empty and groups:  # otherwise every row is a bad one
            count = f"{groups:,}{' or more' if groups >= _COUNTED_GROUPS else ''}"
            warnings.warn(
                f"split leaves {listing(sorted(empty))} empty: the corpus has {count} value(s) of {by!r}, and each "
                "goes whole to one part. Try larger shares, another seed, or another `by`",
                stacklevel=3,
            )
    return parts


def subset(pipeline: Pipeline, hours: float, seed: int) -> Pipeline:
    check_number("hours", hours, above=0, most=1e9)
    check_integer("seed", seed, least=0)
    pipeline._definition.refuse_mix("subset")
    pipeline.then(stage := Subset(float(hours), int(seed)))  # a wrong order of stages fails before the pass
    try:
        rows = _Rows(pipeline.then(FindDuration()))
        found = rows.stored(stage, lambda: _end_of_subset(rows, stage))
    except (DataError, ConfigError) as error:
        add_note(error, "subset reads the corpus when it is called, with the options that have been set until then")
        raise
    if found["end"] is None and found["hours"] < hours:
        warnings.warn(f"subset asks for {hours:g} hours, and takes all {found['hours']:.4g} there are", stacklevel=3)
    elif not found["hours"]:
        warnings.warn(f"subset is empty: the first sample it draws is longer than {hours:g} hours", stacklevel=3)
    return pipeline.then(dataclasses.replace(stage, end=PLACES if found["end"] is None else found["end"]))


def _fractions(shares: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(shares, Mapping) or not shares:
        raise ConfigError(f'shares maps names to numbers, as in {{"train": 0.98, "dev": 0.02}}; got {shares!r:.80}')
    for name, share in shares.items():
        check_text("the name of a part", name)
        check_number(f"the share of {name!r}", share, above=0, most=1e15)
    total = math.fsum(shares.values())
    if abs(total - 1) > 1e-6 and any(share % 1 for share in shares.values()):
        raise ConfigError(f"the shares add up to {total:g}: make that 1, or give whole numbers such as 98 and 2")
    return {name: float(share) / total for name, share in shares.items()}


def _with_split(pipeline: Pipeline, stage: Split) -> Pipeline:
    """In a mix the stage goes to each corpus, so that the weights hold for what it keeps."""
    pipeline.then(stage)  # which refuses a wrong order of stages
    parts = []
    for part in pipeline._definition.parts:
        if part.mixture and part.links:
            key = part.links[0].key
            raise ConfigError(f"a mix is split before it draws on its members: call split first, then add {key}")
        longer = [own.then(_for_part(stage, own)) for own in _unmixed(part)]
        corpora = tuple(corpus for own in longer for corpus in own.per_shard())
        parts.append(Part(corpora, (), part.mixture) if part.mixture else longer[0])
    return pipeline._derive(parts=tuple(parts))


def _unmixed(part: Part) -> list[Part]:
    return [Part((corpus,)) for corpus in part.per_shard()] if part.mixture else [part]


def _for_part(stage: Split, part: Part) -> Split:
    """The stage for these corpora, such that a row's side does not depend on which others there are."""
    corpora = part.per_shard()
    depth, *others = {sum(Trait.DIVIDES in link.stage.traits for link in corpus.links) for corpus in corpora}
    if others:
        raise ConfigError("only some of these corpora have been split before: split the chain before you shuffle it")
    folders = (item for corpus in corpora for item in relative_folders(corpus.source.shard_files).items())
    return dataclasses.replace(stage, depth=depth, prefixes={file: folder for file, folder in folders if folder})


class _Rows:
    """The samples of a pipeline's corpora. Bad rows are left out, to be raised or counted when it is iterated."""

    def __init__(self, pipeline: Pipeline) -> None:
        definition = Pass.over(pipeline, "a selection")._definition
        self._definition = definition.with_options(on_error="skip", seed=0, window_rows=_WINDOW_ROWS)

    def windows(self, epoch: int = 0) -> Iterator[list[Sample]]:
        for window in self._planner(epoch).whole_epoch():
            yield list(itertools.chain.from_iterable(window.batches))

    def stored(self, stage: Stage, find: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """What `find` returns for that stage. One process calls it, and the answer holds while the samples do."""
        corpora = self._definition.corpora
        chains = [(corpus.pin and corpus.pin.number, *map(describe, corpus.components)) for corpus in corpora]
        with self._definition.options().in_force(), suppress(CannotStore):
            versions = [reader.source.versions() for readers in self._planner(0).readers for reader in readers]
            if slot := corpus_slot(corpora, ("selection", _VERSION, chains, describe(stage)), versions):
                return slot.open(lambda store, work: find()).summary
        return find()

    def _planner(self, epoch: int) -> Planner:
        return Planner(self._definition, self._definition.start(epoch, Topology()))


def _empty_parts(rows: _Rows, stage: Split) -> dict[str, Any]:
    """It reads only until every part has a sample."""
    empty, groups = set(stage.shares), set[str]()
    for sample in itertools.chain.from_iterable(rows.windows()):
        with suppress(DataError):
            empty.discard(stage.part_of(group := stage.group(sample)))
            if len(groups) < _COUNTED_GROUPS:
                groups.add(group)
        if not empty:
            break
    return {"empty": sorted(empty), "groups": len(groups)}


def _end_of_subset(rows: _Rows, stage: Subset) -> dict[str, Any]:
    """The place of the first sample that does not fit, if any, and the hours before it. The sort is on disk."""
    first, again = ([(each.id, each.duration) for each in next(rows.windows(epoch), [])] for epoch in (0, 1))
    if first != again:
        raise ConfigError(
            "a stage before subset chooses or cuts samples at random, so their hours differ from epoch to epoch: "
            "call subset first, and add that stage to the result"
        )
    total, most = 0, round(stage.hours * 3600 * _NANOSECONDS)
    with write_errors("a temporary file", TMPDIR_ADVICE), closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE samples (place INTEGER, seconds REAL)")
        for window in rows.windows():
            values = ((stage.place(sample), float(sample.duration or 0)) for sample in window)
            database.executemany("INSERT INTO samples VALUES (?, ?)", values)
        for end, seconds in database.execute("SELECT place, TOTAL(seconds) FROM samples GROUP BY 1 ORDER BY 1"):
            if seconds * _NANOSECONDS > most - total + 0.5:
                return {"end": end, "hours": total / _NANOSECONDS / 3600}
            total += round(seconds * _NANOSECONDS)
    return {"end": None, "hours": total / _NANOSECONDS / 3600}

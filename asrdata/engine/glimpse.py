"""A first look at a pipeline, which reads as little of its corpus as it can."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable

from asrdata.engine.chain import Link, Links
from asrdata.engine.definition import Definition
from asrdata.engine.identity.describe import describe
from asrdata.engine.passes import Pass
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.view import stage_table
from asrdata.model.component import Scope, Trait
from asrdata.model.sample import Sample
from asrdata.model.source import Layout
from asrdata.model.stage import Stage
from asrdata.text.pages.table import Table

_WINDOW_ROWS = 20
"""Few, so that one shard is enough, but not so few that a stage which combines clips finds no partner."""


class Glimpse:
    def __init__(self, pipeline: Pipeline) -> None:
        self._definition = pipeline._definition

    @property
    def table(self) -> Table:
        return stage_table(self._definition)

    @property
    def file_groups(self) -> list[tuple[str, ...]]:
        """For each corpus, the files of its shards, and then those of each component."""
        return [group for corpus in self._definition.corpora for group in corpus.file_groups]

    @property
    def described(self) -> list[str]:
        """Each source and stage, in the words of a saved state."""
        return [describe(each) for corpus in self._definition.corpora for each in corpus.components]

    def samples(self, count: int, start_of: Callable[[Layout], Layout | None]) -> list[Sample]:
        """The first samples in the corpus's order, past any bad rows. They keep their audio if a stage decodes it.

        `start_of` may give a source of the first rows alone, which is then tried first.
        """
        whole = _in_order(self._definition, max(count, _WINDOW_ROWS))
        corpus, *others = whole.corpora
        is_separable = not (others or whole.endless or any(_needs_all_rows(link.stage) for link in corpus.links))
        if is_separable and (start := start_of(corpus.source)):
            samples = _first(whole.with_corpora(lambda each: dataclasses.replace(each, source=start)), count)
            if len(samples) == count:
                return samples
        return _first(whole, count)


def _first(definition: Definition, count: int) -> list[Sample]:
    return list(itertools.islice(Pass(definition).samples(epoch=0), count))


def _in_order(definition: Definition, window_rows: int) -> Definition:
    """For one process, without shuffling, which may index the whole corpus, and without batching."""
    definition = definition.with_corpora(lambda each: dataclasses.replace(each, links=_kept(each.links)))
    parts = tuple(dataclasses.replace(part, links=_kept(part.links)) for part in definition.parts)
    alone = definition.with_options(rank=0, world_size=1, even=False, lanes=1, on_error="skip", window_rows=window_rows)
    return dataclasses.replace(alone, parts=parts, endless=parts[0].mixture is not None)


def _kept(links: Links) -> Links:
    ordering = Scope.SHUFFLE, Scope.BATCH
    return tuple(Link(stage.keeping_audio(), key) for stage, key in links if stage.scope not in ordering)


def _needs_all_rows(stage: Stage) -> bool:
    """Whether it may compare the corpus with a file or a list, or draw on other rows."""
    return bool(stage.files) or stage.sought_ids is not None or Trait.GROUPS in stage.traits

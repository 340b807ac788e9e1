"""Reading a pipeline's shards and plan past every fault, for a check."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from asrdata.engine.chain import Link, Links, first
from asrdata.engine.load.loading import LoadStored
from asrdata.engine.options import Options
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.plan.planning import Planner
from asrdata.engine.plan.reading import Reader
from asrdata.engine.running import run_links
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError, DataError
from asrdata.model.account import Account, Finding
from asrdata.model.component import Scope, Trait
from asrdata.model.context import Context
from asrdata.model.sample import RowBlock, Sample, Shard, detached
from asrdata.model.source import Survey
from asrdata.model.stage import Stage


class Inspection(NamedTuple):
    """One shard, and the stages that its samples would pass in training."""

    reader: Reader
    number: int
    options: Options
    early: Links
    """The stages before the first that batches, loads, cuts or augments."""
    late: Links

    @property
    def shard(self) -> Shard:
        return self.reader.shards[self.number]

    def samples(self) -> tuple[list[Sample], Account]:
        """The samples after the early stages, and an account with findings for all that was lost on the way."""
        context, items = self._context(), None
        with self.options.in_force():
            try:
                items = self.reader.rows(self.number, context)
                self.reader.mark(items, context)
                for link in self.early:
                    items = run_links([link], items, context)
            except DataError as error:
                error.reason = error.reason or "unreadable shard"
                unread = len(self.shard.rows) - context.report.rows if isinstance(self.shard, RowBlock) else 0
                context.fail(error, rows=max(unread, 0) if items is None else sum(isinstance(i, Sample) for i in items))
                items = []
        if items and not isinstance(items[0], Sample):
            raise ConfigError("the pipeline yields shards, so there are no rows to check: add OpenTar and a join")
        return items, context.account

    def late_findings(self, sample: Sample, *, loading: bool) -> list[Finding]:
        """The first error of the late stages on a sample, or else their notes. Without `loading` they only plan."""
        context, samples = self._context(), [detached(sample)]
        try:
            for link in self.late:
                if link.stage.scope is Scope.LOAD:
                    if not loading:
                        break
                    samples = list(map(LoadStored().apply, samples))
                made = run_links([link], samples, context)
                samples = [each for batch in made for each in batch] if link.stage.scope is Scope.BATCH else made
        except DataError as error:
            context.fail(error)
        found = [each._replace(origin=sample.origin, sample_id=sample.id) for each in context.account.findings or ()]
        return [each for each in found if each.is_fault][:1] or list(dict.fromkeys(found))

    def _context(self) -> Context:
        return Context(Account(skips_errors=True, findings=[]), _seed(self.options), window=(self.number, 0))


def inspections(pipeline: Pipeline, survey: Survey) -> list[Inspection]:
    """Every shard once, also of a mix. A corpus that cannot be opened becomes a finding of the survey."""
    found, options = list[Inspection](), pipeline._definition.options()
    for corpus in pipeline._definition.corpora:
        # A codec's model would cost the time that a check is there to save, so the chain ends before it.
        links = itertools.takewhile(lambda link: Trait.RUNS_MODEL not in link.stage.traits, corpus.links)
        in_order = tuple(link for link in links if link.stage.scope is not Scope.SHUFFLE)
        try:
            with options.in_force():
                reader = Reader(dataclasses.replace(corpus, links=in_order), (), survey)
        except DataError as error:
            survey.found("unreadable corpus", str(error), None)
            continue
        early = tuple(itertools.takewhile(_is_early, reader.links))
        found += [Inspection(reader, n, options, early, reader.links[len(early) :]) for n in reader.numbers]
    return found


def planned_batches(pipeline: Pipeline) -> tuple[Iterator[tuple[list[Sample], Stage]], bool]:
    """The batches of epoch 0, each with its batching stage; and whether they are only the first window of a mix.

    Rows that fail in planning are left out, as under `on_error="skip"`.
    """
    seed, is_mix = _seed(pipeline._definition.options()), pipeline._definition.parts[0].mixture is not None
    definition = pipeline._definition.with_options(on_error="skip", seed=seed, rank=0, world_size=1, lanes=1)
    windows = Planner(definition, definition.start(0, Topology())).whole_epoch()
    batches = (
        (batch, link.stage)
        for window in itertools.islice(windows, 1 if is_mix else None)
        if (link := first(window.part.links, Scope.BATCH))
        for batch in window.batches
    )
    return batches, is_mix


def _is_early(link: Link) -> bool:
    return link.stage.scope not in (Scope.BATCH, Scope.LOAD) and not link.stage.traits & (
        Trait.AUGMENTS | Trait.SHORTENS
    )


def _seed(options: Options) -> int:
    return options.seed if isinstance(options.seed, int) else 0

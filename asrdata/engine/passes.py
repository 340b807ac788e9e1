"""One pass over a corpus: all that jobs and adapters may ask of a pipeline besides its public methods.

`outline` tells what a pipeline is made of. A `Pass` gives every sample once, shard by shard, for a job that stores
them. `open_readers` is for building indexes, and `engine.inspection` reads past faults for a check.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asrdata.engine.chain import Link, Links, Part, Pin, extended
from asrdata.engine.definition import WINDOW_ROWS, Definition
from asrdata.engine.identity.contents import contents_hash
from asrdata.engine.load.run import Run
from asrdata.engine.matching import id_remarks
from asrdata.engine.options import Options
from asrdata.engine.plan.opening import open_reader
from asrdata.engine.plan.planning import Planner
from asrdata.engine.plan.reading import Reader
from asrdata.engine.replay import Replayed, replay
from asrdata.engine.seed import RandomSeed
from asrdata.engine.sync.accounts import Accounts
from asrdata.engine.topology import Topology
from asrdata.model.component import Scope
from asrdata.model.report import Report
from asrdata.model.sample import Sample
from asrdata.model.source import Counted, Survey
from asrdata.model.stage import Stage
from asrdata.storage.settings import StorageSettings, settings_in_force

if TYPE_CHECKING:
    from asrdata.engine.pipeline import Pipeline

_INHERITED = ("on_error", *(each.name for each in dataclasses.fields(StorageSettings) if each.init))


@dataclass(frozen=True)
class Outline:
    _definition: Definition

    @property
    def options(self) -> Options:
        return self._definition.options()

    @property
    def settings(self) -> Mapping[str, Any]:
        """The options that were given."""
        return self._definition.settings

    @property
    def chains(self) -> list[Links]:
        """For each of the chained pipelines, the stages that all its corpora share."""
        return [part.links for part in self._definition.parts]

    @property
    def load_stages(self) -> list[Stage]:
        return [link.stage for part in self._definition.parts for link in part.load]

    @property
    def files(self) -> list[str]:
        """All that it is known to read without reading its rows."""
        return [file for corpus in self._definition.corpora for group in corpus.file_groups for file in group]

    @property
    def batched(self) -> bool:
        return self._definition.batched

    @property
    def endless(self) -> bool:
        return self._definition.endless


def outline(pipeline: Pipeline) -> Outline:
    return Outline(pipeline._definition)


def seconds_by_stage(pipeline: Pipeline) -> Counter[str]:
    """The wall time of the latest iteration, over all its workers."""
    return pipeline._accounts.seconds()


def replayed(
    pipeline: Pipeline, step: int, rank: int, world_size: int, num_workers: int, state: Mapping[str, Any] | None
) -> Replayed:
    """The samples of `pipeline.batch_at`, before they are collated."""
    return replay(pipeline._definition, pipeline._step(step, rank, world_size, num_workers, state))


def open_readers(pipeline: Pipeline, survey: Survey) -> list[Reader]:
    """Open every corpus as training does, which builds the indexes that span a corpus."""
    parts = pipeline._definition.parts
    return [open_reader(corpus, part.links, survey) for part in parts for corpus in part.corpora]


def compare_ids(pipeline: Pipeline, survey: Survey) -> list[Counted]:
    """Compare the ids that its stages look up with those of its corpora, which are stored, and tell what is odd."""
    return id_remarks(pipeline._definition, survey)


def pinned(definition: Definition) -> list[Definition]:
    """One definition for each shard, in order."""
    shards: list[Definition] = []
    for part, corpus in ((each, corpus) for each in definition.parts for corpus in each.corpora):
        with definition.options().in_force():
            reader = Reader(corpus, part.links)
        own = frozenset(link.key for link in corpus.links)
        absorbed, prepared = own - {link.key for link in reader.links}, own | {link.key for link in part.links}
        for number in reader.numbers:
            remarks = () if shards else tuple(id_remarks(definition))
            alone = dataclasses.replace(corpus, pin=Pin(number, reader.source, absorbed, prepared, remarks))
            shards.append(dataclasses.replace(definition, parts=(Part((alone,), part.links),)))
    return shards


@dataclass(frozen=True)
class Pass:
    """Every sample of a pipeline once, in the corpus's order and unbatched, whatever the job's ranks."""

    _definition: Definition
    _epoch: int = 0

    @classmethod
    def over(cls, pipeline: Pipeline, purpose: str, without: Callable[[Stage], object] = lambda stage: False) -> Pass:
        """`purpose` names the job in errors, and `without` is true of further stages to leave out."""

        def kept(links: Links) -> Links:
            ordering = Scope.SHUFFLE, Scope.BATCH
            return tuple(link for link in links if link.stage.scope not in ordering and not without(link.stage))

        pipeline._definition.refuse_mix(purpose)
        definition = pipeline._definition.with_corpora(lambda c: dataclasses.replace(c, links=kept(c.links)))
        parts = tuple(Part(part.corpora, kept(part.links)) for part in definition.parts)
        definition = Definition(parts, definition.settings).with_options(rank=0, world_size=1, even=False, lanes=1)
        if isinstance(definition.options().seed, RandomSeed):  # or nothing stored would ever be current
            definition = definition.with_options(seed=0)
        return cls(definition, pipeline._epoch.value)

    @property
    def outline(self) -> Outline:
        return Outline(self._definition)

    @property
    def stages(self) -> list[Stage]:
        return [link.stage for corpus in self._definition.corpora for link in corpus.links]

    def then(self, *stages: Stage) -> Pass:
        return self._with_parts(functools.reduce(extended, stages, self._definition.parts))

    def with_load_stages(self, change: Callable[[Links], Iterable[Link]]) -> Pass:
        return self._with_parts(Part(part.corpora, (*part.plan, *change(part.load))) for part in self._definition.parts)

    def shards(self) -> list[Pass]:
        return [Pass(definition, self._epoch) for definition in pinned(self._definition)]

    def contents_hash(self) -> str:
        return contents_hash(self._definition, self._epoch)

    def load(
        self, batch_size: int, convert: Callable[[list[Sample]], Any] = list, worker: int = 0, workers: int = 1
    ) -> Loading:
        """That worker's batches, converted. No number of errors stops it: see `check_errors`."""
        definition = self._definition.in_batches_of(batch_size).with_options(max_error_rate=1)
        return Loading(definition, self._epoch, convert, Topology(worker=worker, workers=workers))

    def samples(self, epoch: int) -> Iterator[Sample]:
        """The loaded samples of an epoch, as a job of one process would get them."""
        items = itertools.chain.from_iterable(Loading(self._definition, epoch, list, Topology()))
        return itertools.chain.from_iterable(items) if self._definition.batched else items

    def check_errors(self, total: Report, *, finished: bool) -> None:
        """Apply the ceiling on errors to the shards so far. As in training, it waits for a window's worth of rows."""
        options = self._definition.options()
        if finished or total.rows >= (options.window_rows or WINDOW_ROWS):
            options.check_errors(total._failures, total._failures / max(total.rows, 1), str(total))

    def __iter__(self) -> Iterator[Sample]:
        """The samples that epoch 0 plans, unloaded. Storage and errors go by the pipeline that asks, unless set."""
        outer = settings_in_force()
        inherited = {name: getattr(outer, name) for name in _INHERITED if hasattr(outer, name)}
        definition = dataclasses.replace(self._definition, settings={**inherited, **self._definition.settings})
        for window in Planner(definition, definition.start(0, Topology())).whole_epoch():
            window.context.account.log()
            yield from itertools.chain.from_iterable(window.batches)

    def _with_parts(self, parts: Iterable[Part]) -> Pass:
        return Pass(dataclasses.replace(self._definition, parts=tuple(parts)), self._epoch)


class Loading:
    """Iterates over the steps of one worker. Each is a list of one batch, or is empty if nothing was left of that."""

    def __init__(self, definition: Definition, epoch: int, convert: Callable[[Any], Any], topology: Topology) -> None:
        self._accounts = Accounts()
        self._run = Run(definition, definition.start(epoch, topology), topology, self._accounts, convert)
        self.plans: set[int | None] = set()
        """Digests of what was planned, which must be the same in all workers."""

    def __iter__(self) -> Iterator[list[Any]]:
        for items, position, _ in self._run.deliveries():
            self.plans.add(position.bookmarks[0].digest)
            yield items

    def report(self) -> Report:
        return self._accounts.report()

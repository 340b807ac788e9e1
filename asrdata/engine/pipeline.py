"""The dataset."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch.utils.data import IterableDataset

from asrdata.adapters.callers import check_pipeline_caller
from asrdata.engine.chain import Corpus, Links, Part, Pin, extended
from asrdata.engine.definition import Definition
from asrdata.engine.iterator import PipelineIterator
from asrdata.engine.listing import Listing
from asrdata.engine.memory import ReadSamples, SampleBlocks
from asrdata.engine.options import changed, combined
from asrdata.engine.plan.counting import Counts, count_epoch
from asrdata.engine.plan.reading import Reader
from asrdata.engine.seed import RandomSeed
from asrdata.engine.sync.channel import Accounts, SharedValue
from asrdata.engine.topology import Ranks, Topology, ranks_for_workers
from asrdata.errors import ConfigError
from asrdata.extras import require
from asrdata.model.report import Report
from asrdata.model.sample import Sample, Shard
from asrdata.model.stage import Scope, StageLike, as_stage
from asrdata.validation import check_integer


class Pipeline(IterableDataset[Any]):
    """A corpus and a chain of stages. It yields `Batch`es if one of them batches, and otherwise `Sample`s.

    Corpus functions such as `nemo_tarred` make one from files; `Pipeline(samples)` from samples in memory.
    There is no `len`, which would hide a pass over the corpus: see `steps_per_epoch`.
    """

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._define(Definition((Part((Corpus(SampleBlocks(samples)),)).then(ReadSamples()),)))

    def then(self, *stages: StageLike) -> Pipeline:
        """A new pipeline with further stages."""
        return self._derive(parts=functools.reduce(extended, map(as_stage, stages), self._definition.parts))

    def options(self, **changes: Any) -> Pipeline:
        """A new pipeline with the given options changed.

        seed=0: keys all randomness, together with the epoch. "random" draws one for all ranks.
        on_error="raise": or "skip", to log and count bad rows.
        max_error_rate=0.1, min_errors=100: skipping stops the run once a worker has seen both.
        even=True: every rank gets the same number of batches. False, for evaluation, never sends a filler.
        rank=None, world_size=None: by default from `torch.distributed`, else from RANK and WORLD_SIZE.
        window_rows=None: about how many rows are shuffled and batched together: 20,000, or on streams 2,000.
        lanes=None: into how many parts planning is split: one, or on streams one for each worker.
        pad_values={}: by tensor, as in `{"labels": -100}`.
        buffer_bytes=2**30: the memory in which a worker may hold a stream's audio.
        cache_dir=None, cache_bytes=100e9: a local cache of remote and compressed shards.
        retries=5, timeout_seconds=60, storage_options={}: for URLs.
        allow_pipes=False: run `pipe:` commands that are found in data files.
        """
        return self._derive(settings=changed(self._definition.settings, changes))

    def repeat(self) -> Pipeline:
        """A new pipeline that runs on through the following epochs without end."""
        return self._derive(endless=True)

    def __add__(self, other: Any) -> Pipeline:  # type: ignore[override]
        """This pipeline, then the other. A `Shuffle` or batching stage added to the sum spans both."""
        if not isinstance(other, Pipeline):
            return NotImplemented
        first, second = self._definition, other._definition
        if first.endless or second.endless:
            raise ConfigError("an endless pipeline cannot be chained: write (a + b).repeat(), or mix them")
        if first.batched != second.batched:
            raise ConfigError("only one of the chained pipelines is batched: batch both, or their sum")
        return self._derive(parts=first.parts + second.parts, settings=combined(first.settings, second.settings))

    def to_shards(self) -> list[Pipeline]:
        """One pipeline per shard, in order, each with all the stages and options of this one."""
        self._refuse_mix("to_shards")
        pipelines = []
        for part in self._definition.parts:
            for corpus in part.corpora:
                with self._definition.options().in_force():
                    reader = Reader(corpus, part.links)
                prepared = frozenset(link.key for link in corpus.links + part.links)
                for number in reader.numbers:
                    pinned = dataclasses.replace(corpus, pin=Pin(number, reader.survey, prepared))
                    pipelines.append(self._derive(parts=(Part((pinned,), part.links),)))
        return pipelines

    def to_huggingface(self) -> Any:
        """The whole corpus as a `datasets.IterableDataset`, which deals it to ranks and workers in its own way."""
        require("datasets", "datasets", "to_huggingface")
        from asrdata.adapters.datasets import to_dataset

        return to_dataset(self)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration, also in persistent workers. Call it on every rank."""
        check_integer("epoch", epoch, least=0)
        self._epoch.set(int(epoch))

    def steps_per_epoch(self, num_workers: int = 0) -> int:
        """How many batches this rank gets in the current epoch. The first to ask plans the whole epoch.

        `num_workers` matters only on a stream, where it sets the default number of lanes.
        """
        check_integer("num_workers", num_workers, least=0)
        topology = dataclasses.replace(self._topology(), workers=max(num_workers, 1))
        counts = self._counts(topology).batches
        if self._definition.options().even:
            return -(-sum(counts) // topology.world_size)
        numbers = (k for lane, count in enumerate(counts) for k in range(lane, count * len(counts), len(counts)))
        return sum(k % topology.world_size == topology.rank for k in numbers)

    def num_samples(self) -> int:
        """How many samples the current epoch plans, on all ranks together. The first to ask plans the whole epoch."""
        return self._counts(self._topology()).samples

    def report(self) -> Report:
        """This rank's account of the latest iteration, over all its workers and including what they prefetched."""
        return self._accounts.report()

    def __iter__(self) -> Iterator[Any]:
        topology = self._topology()
        start = self._definition.start(self._epoch.take(), topology, warn=topology.rank == topology.worker == 0)
        return PipelineIterator(self._definition, start, topology, self._accounts)

    def __repr__(self) -> str:
        chains = []
        for part in self._definition.parts:
            own = [f"{'mix' if part.mixture else 'chain'} of {len(part.corpora)} corpora"] * (len(part.corpora) > 1)
            chains.append(" > ".join(own + [link.key for link in (() if own else part.corpora[0].links) + part.links]))
        return f"Pipeline({' + '.join(chains)}{', endless' if self._definition.endless else ''})"

    def __getstate__(self) -> dict[str, Any]:
        """The rank goes along, as a spawned worker has no process group."""
        check_pipeline_caller(self._definition.options())
        return vars(self) | {"_inherited": ranks_for_workers()}

    def _define(self, definition: Definition, epoch: int = 0, inherited: Ranks | None = None) -> Pipeline:
        self._definition, self._epoch, self._inherited = definition, SharedValue(epoch), inherited
        self._accounts = Accounts()
        return self

    def _derive(self, **changes: Any) -> Pipeline:
        definition = dataclasses.replace(self._definition, **changes)
        return Pipeline.__new__(Pipeline)._define(definition, self._epoch.value, self._inherited)

    def _single_pass(self, purpose: str, without: tuple[type, ...] = ()) -> Pipeline:
        """Every sample once, in the corpus's order and unbatched, whatever the job: what is to be stored."""
        self._refuse_mix(purpose)

        def kept(links: Links) -> Links:
            orders = Scope.SHUFFLE, Scope.BATCH
            return tuple(
                link for link in links if link.stage.scope not in orders and not isinstance(link.stage, without)
            )

        parts = tuple(
            Part(tuple(dataclasses.replace(c, links=kept(c.links)) for c in part.corpora), kept(part.links))
            for part in self._definition.parts
        )
        source = self._derive(parts=parts, endless=False).options(rank=0, world_size=1, even=False, lanes=1)
        # With a new seed in each run, nothing stored would ever be current.
        return source.options(seed=0) if isinstance(source._definition.options().seed, RandomSeed) else source

    def _listing(self, purpose: str) -> Listing:
        return Listing(self._single_pass(purpose)._definition)

    def _topology(self) -> Topology:
        return Topology.here(self._definition.options(), self._inherited)

    def _counts(self, topology: Topology) -> Counts:
        self._refuse_mix("counting an epoch")
        return count_epoch(self._definition, self._definition.start(self._epoch.value, topology), topology.world_size)

    def _refuse_mix(self, purpose: str) -> None:
        if self._definition.parts[0].mixture:
            raise ConfigError(f"a mix is endless, and has no epochs or shards of its own: {purpose} suits its members")


def from_shards(
    list_shards: Callable[[], Sequence[Shard]], files: Sequence[str] = (), streamed: bool = False
) -> Pipeline:
    """The start of a corpus function."""
    return Pipeline.__new__(Pipeline)._define(Definition((Part((Corpus(list_shards, tuple(files), streamed),)),)))

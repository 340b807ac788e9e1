"""The dataset."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import IterableDataset

from asrdata.adapters.callers import check_pipeline_caller
from asrdata.dependencies import require
from asrdata.engine.chain import Corpus, Part, extended, warn_of_planned_audio
from asrdata.engine.definition import Definition
from asrdata.engine.iterator import PipelineIterator
from asrdata.engine.options import changed, combined
from asrdata.engine.passes import Pass, pinned
from asrdata.engine.plan.counting import Counts, count_epoch
from asrdata.engine.replay import Step, find, item_at
from asrdata.engine.selection import split, subset
from asrdata.engine.sources import as_source
from asrdata.engine.sync.accounts import Accounts
from asrdata.engine.sync.shared_value import SharedValue
from asrdata.engine.topology import Ranks, Topology, ranks_for_workers
from asrdata.errors import ConfigError
from asrdata.model.report import Report
from asrdata.model.sample import Sample
from asrdata.model.source import Source
from asrdata.model.stage import Stage, StageLike, as_stage
from asrdata.stages.augment.sounds import plan_of
from asrdata.validation import check_integer


class Pipeline(IterableDataset[Any]):
    """A corpus and a chain of stages. It yields `Batch`es if one of them batches, and otherwise `Sample`s.

    Corpus functions such as `nemo_tarred` make one from files. `Pipeline(samples)` takes samples in memory, or a
    `Source` of your own. There is no `len`, which would hide a pass over the corpus: see `steps_per_epoch`.
    """

    def __init__(self, samples: Iterable[Sample] | Source) -> None:
        self._define(Definition((Part((Corpus(as_source(samples)),)),)))

    def then(self, *stages: StageLike) -> Pipeline:
        """A new pipeline with further stages."""
        parts = functools.reduce(extended, map(as_stage, stages), self._definition.parts)
        warn_of_planned_audio(self._definition.parts, parts)
        return self._derive(parts=parts)

    def options(self, **changes: Any) -> Pipeline:
        """A new pipeline with the given options changed.

        seed=0: keys all randomness, together with the epoch. "random" draws one for all ranks.
        on_error="raise": or "skip", to log and count bad rows.
        max_error_rate=0.1, min_errors=100: skipping stops the run once a worker has seen both.
        even=True: every rank gets the same number of batches. False, for evaluation, never sends a filler.
        rank=None, world_size=None: by default from `torch.distributed`, else from RANK and WORLD_SIZE.
        window_rows=None: about how many rows are shuffled and batched together: 20,000, or on streams 2,000.
        lanes=None: into how many parts planning is split: one, or on streams one for each worker.
        allow_changes=False: load a state that was saved with other batches, filters, load stages, weights or members.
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

    def split(self, shares: Mapping[str, float], *, by: str = "id", seed: int = 0) -> dict[str, Pipeline]:
        """Divide the samples into parts, with one pipeline for each. A row stays in its part as the corpus grows.

        `shares` has the parts' names and sizes, as in `{"train": 0.98, "dev": 0.02}`. `by` is a field, "language" or
        "id": samples that agree on it are in one part. It reads rows until each part has one, and warns of empty parts.
        """
        return split(self, shares, by, seed)

    def subset(self, hours: float, *, seed: int = 0) -> Pipeline:
        """A new pipeline of samples drawn at random, for as long as they fit in `hours`.

        It lies within any larger subset of that `seed`. The call makes one pass over the metadata, which is stored.
        """
        return subset(self, hours, seed)

    def to_shards(self) -> list[Pipeline]:
        """One pipeline per shard, in order, each with all the stages and options of this one."""
        self._definition.refuse_mix("to_shards")
        return [self._derive(parts=shard.parts) for shard in pinned(self._definition)]

    def to_huggingface(self) -> Any:
        """The whole corpus as a `datasets.IterableDataset`, which deals it to ranks and workers in its own way."""
        require("datasets", "datasets", "to_huggingface")
        from asrdata.adapters.datasets import DecodeUnloaded, to_dataset

        self._definition.refuse_mix("to_huggingface")
        if self._definition.endless:
            raise ConfigError("to_huggingface takes a finite pipeline: leave out .repeat(), and repeat the dataset")
        start = self._definition.start(self._epoch.value, self._topology())
        alone = self._definition.with_options(seed=start.seed, rank=0, world_size=1, even=False, lanes=1)
        return to_dataset(Pass(alone).then(DecodeUnloaded()).shards(), start.seed, start.epoch)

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

    def batch_at(
        self,
        step: int,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        num_workers: int = 0,
        state: Mapping[str, Any] | None = None,
    ) -> Any:
        """The batch that a rank gets at a step, bit for bit. No earlier audio is decoded.

        Steps count from 0, from the start of the current epoch or from a saved `state`. `rank` and `world_size` are by
        default this process's; with `world_size` alone, the rank is 0. `num_workers` matters only on a stream, where it
        sets the default number of lanes.
        """
        return item_at(self._definition, self._step(step, rank, world_size, num_workers, state))

    def find(self, id: str) -> Sample:
        """The sample with that id, or `corpus:id`, as the current epoch's stages leave it. It plans until it is met."""
        return find(self._definition, self._epoch.value, self._topology(), id)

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
            own = [each.label for each in part.corpora[0].components]
            if len(part.corpora) > 1:
                own = [f"{'mix' if part.mixture else 'chain'} of {len(part.corpora)} corpora"]
            chains.append(" > ".join(own + [link.key for link in part.links]))
        return f"Pipeline({' + '.join(chains)}{', endless' if self._definition.endless else ''})"

    def __getstate__(self) -> dict[str, Any]:
        """The rank goes along, as a spawned worker has no process group."""
        check_pipeline_caller(self._definition.options().world_size)
        return vars(self) | {"_inherited": ranks_for_workers()}

    def _define(self, definition: Definition, epoch: int = 0, inherited: Ranks | None = None) -> Pipeline:
        self._definition, self._epoch, self._inherited = definition, SharedValue(epoch), inherited
        self._accounts = Accounts()
        return self

    def _derive(self, **changes: Any) -> Pipeline:
        definition = dataclasses.replace(self._definition, **changes)
        return Pipeline.__new__(Pipeline)._define(definition, self._epoch.value, self._inherited)

    def _topology(self) -> Topology:
        return Topology.here(self._definition.options(), self._inherited)

    def _step(
        self, step: int, rank: int | None, world_size: int | None, num_workers: int, state: Mapping[str, Any] | None
    ) -> Step:
        check_integer("num_workers", num_workers, least=0)
        if world_size is None:
            here = self._topology()
            rank, world_size = here.rank if rank is None else rank, here.world_size
        check_integer("world_size", world_size, least=1)
        check_integer("rank", rank := rank or 0, least=0, most=world_size - 1)
        return Step(step, self._epoch.value, Topology(rank, world_size, workers=max(num_workers, 1)), state)

    def _counts(self, topology: Topology) -> Counts:
        self._definition.refuse_mix("counting an epoch")
        return count_epoch(self._definition, self._definition.start(self._epoch.value, topology), topology.world_size)


@plan_of.register(Pipeline)
def _plan_of(pipeline: Pipeline, name: str) -> tuple[Iterable[Sample], list[Stage]]:
    clips = Pass.over(pipeline, name)
    return clips, clips.outline.load_stages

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
from asrdata.engine.view import pipeline_view
from asrdata.errors import ConfigError
from asrdata.model.report import Report
from asrdata.model.sample import Sample
from asrdata.model.source import Source
from asrdata.model.stage import Stage, StageLike, as_stage
from asrdata.stages.augment.sounds import plan_of
from asrdata.validation import check_integer


class Pipeline(IterableDataset[Any]):
    """A corpus and a chain of stages, as an `IterableDataset`.

    Corpus functions such as `corpus` make one from files. With a batching stage it yields `Batch`es, so give it to a
    `Loader`, or to `DataLoader(pipeline, batch_size=None)`. Without one it yields `Sample`s, and
    `DataLoader(pipeline, batch_size=32, collate_fn=ad.collate)` works. Without `Decode` it yields metadata, and opens
    audio only to find a duration that a stage needs and the row lacks.

    `a + b` is `a` and then `b`. A `Shuffle` or a batching stage that is added to the sum spans both, and the stages
    that each had before then run shard by shard. A pipeline that is made from another copies its epoch, and does not
    share it. There is no `len`, which would hide a pass over the corpus: see `steps_per_epoch`.

    Args:
        samples: Samples in memory, or a `Source` of your own.

    Examples:
        ```python
        pipeline = ad.Pipeline([ad.Sample("a", text="hello"), ad.Sample("b", text="hi")])
        assert [batch.texts for batch in pipeline.then(ad.BatchBySize(2))] == [["hello", "hi"]]
        ```
    """

    def __init__(self, samples: Iterable[Sample] | Source) -> None:
        self._define(Definition((Part((Corpus(as_source(samples)),)),)))

    def then(self, *stages: StageLike) -> Pipeline:
        """Return a new pipeline with further stages.

        Args:
            *stages: Built-in stages, or your own generator functions over samples, in the order in which they run.
        """
        parts = functools.reduce(extended, map(as_stage, stages), self._definition.parts)
        warn_of_planned_audio(self._definition.parts, parts)
        return self._derive(parts=parts)

    def options(self, **changes: Any) -> Pipeline:
        """Return a new pipeline with the given options changed, and the others as they were.

        - `seed=0`: with the epoch, the key of all randomness. It must be the same on every rank. `"random"` draws one,
          shares it through the process group and records it in the state.
        - `on_error="raise"`: `"skip"` logs and counts bad rows, and goes on.
        - `max_error_rate=0.1`, `min_errors=100`: skipping stops the run once a worker has seen both.
        - `even=True`: every rank gets the same number of batches. `False` is for evaluation, and sends no filler.
        - `rank=None`, `world_size=None`: read from `torch.distributed`, else from `RANK` and `WORLD_SIZE`, when
          iteration starts. `world_size=1` gives this process everything.
        - `window_rows=None`: about how many rows are shuffled and batched together: 20,000, or on streams 2,000.
        - `lanes=None`: into how many parts planning is split: one, or on streams one for each worker. There are never
          more lanes than shards: a stream with too few gets the largest divisor of that number that fits, and a
          warning. In a mix, a lane that meets only empty or ruined shards of a corpus, for two passes and 20 shards
          more, borrows a shard of another lane. The shares then hold, and that shard comes twice in its pass.
        - `allow_changes=False`: load a state that was saved with other batches, filters, load stages, weights or
          members.
        - `pad_values={}`: what pads a tensor or an extra in place of 0, as in `{"labels": -100}`.
        - `buffer_bytes=2**30`: the memory in which one worker may hold remote and streamed audio.
        - `cache_dir=None`, `cache_bytes=100e9`: a local cache of remote and compressed shards.
        - `retries=5`, `timeout_seconds=60`: for reads that fail or stall.
        - `storage_options={}`: arguments for the fsspec driver, or for `requests` on HTTP, such as `{"headers": ...}`.
          Or one set for each protocol: `{"s3": {...}}`.
        - `allow_pipes=False`: run the `pipe:` commands that are found in data files.

        Args:
            **changes: Any of these options.

        Examples:
            ```python
            for_scoring = ad.corpus(".").options(even=False, on_error="skip")
            ```
        """
        return self._derive(settings=changed(self._definition.settings, changes))

    def repeat(self) -> Pipeline:
        """Return a new pipeline in which epoch follows epoch without end, with no short step between them."""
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
        """Divide the samples into parts, and return a pipeline for each.

        Every sample is in exactly one part, on every rank and in every epoch. Its part depends only on its value of
        `by`, the names, the shares, the seed and the number of earlier splits, so it stays there as the corpus grows
        or moves. With `by="id"` that holds while its id does: an absolute path in an id changes with a move. The
        samples of the other parts count as filtered, under `Split(name)`.

        Call it before batching, load stages, `JoinClips`, `OverlapClips` and `AttachReference`. A mix is split in its
        members, so that its weights hold: split it before you add stages to it.

        The call reads metadata until each part has a row, and warns of a part that has none. So set the options for
        storage first. One process reads while the others wait, and the answer is stored with the indexes until the
        corpus or an earlier stage changes. A corpus in memory or behind a command is read on every call. Bad rows are
        raised or counted only in the iteration.

        Args:
            shares: The parts' names and sizes: numbers that add up to 1, or whole numbers such as 98 and 2. They are
                chances for each value of `by`, not shares of the hours.
            by: A field, "language" or "id". Samples that agree on it are in one part, and a row with no text or number
                there is a bad row. "id" ignores the endings `@3` and `#2`, so a row stays with its windows and with the
                rows that repeat its name. It also ignores the folder that sets apart the ids of several manifests. Rows
                that are segments of one recording have ids of their own: split those by a field.
            seed: Chooses another division.

        Examples:
            ```python
            parts = ad.corpus(".").split({"train": 0.8, "dev": 0.2})
            train = parts["train"].then(ad.Shuffle())
            ```
        """
        return split(self, shares, by, seed)

    def subset(self, hours: float, *, seed: int = 0) -> Pipeline:
        """Return a new pipeline with a random choice of so many hours.

        It takes samples in a random order, and stops before the first that would pass `hours`. So it falls short by
        less than one sample, and lies within any larger subset of that seed. It is the same on every rank and in every
        epoch. If the corpus has fewer hours, it takes all, with a warning.

        The call makes one pass over the metadata, which sorts on disk in `TMPDIR`. It stores its answer as `split`
        does, and stands in the same place. It refuses a mix, and a pipeline that changes lengths or chooses rows at
        random: take a subset of each member, and augment afterwards.

        Args:
            hours: The most audio to take.
            seed: Chooses another order. The pipeline's own seed has no effect on it.
        """
        return subset(self, hours, seed)

    def to_shards(self) -> list[Pipeline]:
        """Return one pipeline for each shard, in order, with all the stages and options of this one."""
        self._definition.refuse_mix("to_shards")
        return [self._derive(parts=shard.parts) for shard in pinned(self._definition)]

    def to_huggingface(self) -> Any:
        """Return the whole corpus as a `datasets.IterableDataset`, for code that is written for `load_dataset`.

        It needs the `datasets` extra. The dataset deals itself to ranks and workers in its own way, so every sample
        comes once, but the other guarantees and the report do not carry over. A mix or a repeated pipeline is refused.
        """
        require("datasets", "datasets", "to_huggingface")
        from asrdata.adapters.datasets import DecodeUnloaded, to_dataset

        self._definition.refuse_mix("to_huggingface")
        if self._definition.endless:
            raise ConfigError("to_huggingface takes a finite pipeline: leave out .repeat(), and repeat the dataset")
        start = self._definition.start(self._epoch.value, self._topology())
        alone = self._definition.with_options(seed=start.seed, rank=0, world_size=1, even=False, lanes=1)
        return to_dataset(Pass(alone).then(DecodeUnloaded()).shards(), start.seed, start.epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration, also in persistent workers. Call it on every rank.

        Args:
            epoch: Its number, from 0.
        """
        check_integer("epoch", epoch, least=0)
        self._epoch.set(int(epoch))

    def steps_per_epoch(self, num_workers: int = 0) -> int:
        """Count the batches that this rank gets in the current epoch.

        That takes a pass over the metadata. One process makes it, and stores the result with the indexes. It cannot
        foresee what load stages drop. On a repeated pipeline it describes one epoch. A mix has none, and is refused.

        Args:
            num_workers: The loader's. It matters only on a stream, where it sets the default number of lanes.
        """
        check_integer("num_workers", num_workers, least=0)
        topology = dataclasses.replace(self._topology(), workers=max(num_workers, 1))
        counts = self._counts(topology).batches
        if self._definition.options().even:
            return -(-sum(counts) // topology.world_size)
        numbers = (k for lane, count in enumerate(counts) for k in range(lane, count * len(counts), len(counts)))
        return sum(k % topology.world_size == topology.rank for k in numbers)

    def num_samples(self) -> int:
        """Count the samples of the current epoch on all ranks together, in the same way as `steps_per_epoch`."""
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
        """Return the batch that a rank gets at a step, bit for bit on the same install and kind of CPU.

        The steps before it are planned, and none of their audio is decoded, though a stream must be read up to there.

        Args:
            step: Its number, from 0 at the start of the current epoch, or at `state`.
            rank: Whose batch it is. By default this process's, or with `world_size` alone that of rank 0.
            world_size: The run's number of ranks. By default this process's.
            num_workers: The run's on each rank. It matters only on a stream, where it sets the default number of lanes.
            state: What the run's `Loader.state_dict` gave.

        Examples:
            ```python
            train = ad.corpus(".").then(ad.Shuffle(), ad.BatchBySize(4), ad.Decode())
            print(train.batch_at(2, rank=1, world_size=2).ids)
            ```
        """
        return item_at(self._definition, self._step(step, rank, world_size, num_workers, state))

    def find(self, id: str) -> Sample:
        """Return the sample with an id, as the stages leave it in the current epoch.

        It plans until it meets the sample, so an id that is absent costs a pass over the metadata. In a mix it gives
        the sample of the first pass, and later passes draw other augmentations.

        Args:
            id: The sample's id, or in a named mix also `corpus:id`. The id of a joined clip gives all that it is in.
        """
        return find(self._definition, self._epoch.value, self._topology(), id)

    def report(self) -> Report:
        """Return this rank's `Report` of the latest iteration.

        It works in the main process, and covers all the workers, with the batches that they have prefetched.
        """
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

    def _repr_html_(self) -> str:
        return pipeline_view(self._definition)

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

"""The dataset."""

from __future__ import annotations

import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cloudpickle
from torch.utils.data import IterableDataset, get_worker_info

from asrdata.checks import check_integer
from asrdata.engine.board import Board
from asrdata.engine.chain import Corpus, Part, Pin, extended
from asrdata.engine.memory import ReadSamples, SampleBlocks
from asrdata.engine.options import checked, combined
from asrdata.engine.planning import Planner, Window
from asrdata.engine.reading import Reader
from asrdata.engine.run import Run
from asrdata.engine.topology import Ranks, Topology, job_ranks
from asrdata.errors import ConfigError
from asrdata.report import Report
from asrdata.sample import Sample, Shard
from asrdata.stage import StageLike, as_stage


class Pipeline(IterableDataset[Any]):
    """A corpus and a chain of stages. It yields `Batch`es if one of them batches, and otherwise `Sample`s.

    Corpus functions such as `nemo_tarred` make one from files; `Pipeline(samples)` from samples in memory.
    There is no `len`, which would hide a pass over the corpus: see `steps_per_epoch`.
    """

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._start((Part((Corpus(SampleBlocks(samples)),)).then(ReadSamples()),), {}, False, 0)

    def then(self, *stages: StageLike) -> Pipeline:
        """A new pipeline with further stages."""
        return self._derive(parts=functools.reduce(extended, map(as_stage, stages), self._parts))

    def options(self, **changes: Any) -> Pipeline:
        """A new pipeline with the given options changed.

        seed=0: keys all randomness, together with the epoch.
        on_error="raise": or "skip", to log and count bad rows.
        max_error_rate=0.1, min_errors=100: skipping stops the run once a worker has seen both.
        even=True: every rank gets the same number of batches. False, for evaluation, never sends a filler.
        rank=None, world_size=None: by default from `torch.distributed`, else from RANK and WORLD_SIZE.
        window_rows=20_000: about how many rows are shuffled and batched together.
        pad_values={}: by tensor, as in `{"labels": -100}`.
        """
        return self._derive(settings=self._settings | changes)

    def repeat(self) -> Pipeline:
        """A new pipeline that runs on through the following epochs without end."""
        return self._derive(endless=True)

    def __add__(self, other: Any) -> Pipeline:  # type: ignore[override]
        """This pipeline, then the other. A `Shuffle` or batching stage added to the sum spans both."""
        if not isinstance(other, Pipeline):
            return NotImplemented
        if self._endless or other._endless:
            raise ConfigError("an endless pipeline cannot be chained: write (a + b).repeat()")
        if self._parts[0].batched != other._parts[0].batched:
            raise ConfigError("only one of the chained pipelines is batched: batch both, or their sum")
        return self._derive(parts=self._parts + other._parts, settings=combined(self._settings, other._settings))

    def to_shards(self) -> list[Pipeline]:
        """One pipeline per shard, in order, each with all the stages and options of this one."""
        pipelines = []
        for part in self._parts:
            for corpus in part.corpora:
                reader = Reader(corpus, part.links)
                prepared = frozenset(link.key for link in corpus.links + part.links)
                for number in reader.numbers:
                    pinned = dataclasses.replace(corpus, pin=Pin(number, reader.survey, prepared))
                    pipelines.append(self._derive(parts=(Part((pinned,), part.links),)))
        return pipelines

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration, also in persistent workers. Call it on every rank."""
        check_integer("epoch", epoch, least=0)
        self._epoch = int(epoch)
        self._board.put(0, self._epoch)

    def steps_per_epoch(self) -> int:
        """How many batches this rank gets in the current epoch. It costs a pass over the metadata."""
        topology = Topology.here(self._options, self._inherited)
        batches = sum(len(window.batches) for window in self._windows())
        return len(range(0 if self._options.even else topology.rank, batches, topology.world_size))

    def num_samples(self) -> int:
        """How many samples the current epoch plans, on all ranks together. It costs a pass over the metadata."""
        return sum(window.samples for window in self._windows())

    def report(self) -> Report:
        """This rank's account of the latest iteration, over all its workers and including what they prefetched."""
        if (first := self._board.get(1)) is None:
            return Report() + self._own_report
        run, workers, _ = first
        entries = (self._board.get(worker + 1) for worker in range(workers))
        return sum((entry[2] for entry in entries if entry and entry[0] == run), Report())

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            # A new worker keeps the epoch that it was started with, whatever has been set since.
            if self._runs and (epoch := self._board.get(0)) is not None:
                self._epoch = epoch
            self._runs += 1
        else:
            self._board.put(1, None)
        topology = Topology.here(self._options, self._inherited)
        return iter(Run(self._parts, self._options, topology, self._epoch, self._endless, self._publish))

    def __repr__(self) -> str:
        chains = (" > ".join(link.key for link in part.corpora[0].links + part.links) for part in self._parts)
        return f"Pipeline({' + '.join(chains)}{', endless' if self._endless else ''})"

    def __getstate__(self) -> dict[str, Any]:
        """Stages go through cloudpickle, for lambdas. The rank goes along: a spawned worker has no process group."""
        parts = cloudpickle.dumps(self._parts)
        return vars(self) | {"_parts": parts, "_inherited": job_ranks(), "_own_report": Report(), "_runs": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _parts=pickle.loads(state["_parts"]))

    def _start(self, parts: tuple[Part, ...], settings: dict[str, Any], endless: bool, epoch: int) -> Pipeline:
        self._parts, self._settings, self._endless, self._epoch = parts, settings, endless, epoch
        self._options = checked(settings)
        self._board, self._own_report, self._runs = Board(), Report(), 0
        self._inherited: Ranks | None = None
        return self

    def _derive(self, **changes: Any) -> Pipeline:
        own: dict[str, Any] = {
            "parts": self._parts,
            "settings": self._settings,
            "endless": self._endless,
            "epoch": self._epoch,
        }
        derived = Pipeline.__new__(Pipeline)._start(**own | changes)
        derived._inherited = self._inherited
        return derived

    def _windows(self) -> Iterator[Window]:
        return Planner(self._parts, self._options).epoch(self._epoch)

    def _publish(self, report: Report) -> None:
        if (info := get_worker_info()) is None:
            self._own_report = report
        else:
            run = info.seed - info.id, self._runs, self._epoch
            self._board.put(info.id + 1, (run, info.num_workers, report))


def from_shards(list_shards: Callable[[], Sequence[Shard]]) -> Pipeline:
    """The start of a corpus function."""
    return Pipeline.__new__(Pipeline)._start((Part((Corpus(list_shards),)),), {}, False, 0)

"""Going straight to one batch or one sample. All that comes before it is planned, and none of it is loaded."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from asrdata.engine.chain import Link, Links, Part
from asrdata.engine.definition import Definition
from asrdata.engine.load.loading import load
from asrdata.engine.load.run import Run
from asrdata.engine.plan.planning import Planner, Window
from asrdata.engine.resume.state import from_state
from asrdata.engine.sync.accounts import Accounts
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError
from asrdata.model.sample import Sample
from asrdata.stages.edits import clips_of
from asrdata.validation import check_integer


class Step(NamedTuple):
    """A step of one rank, counted from 0: from the start of `epoch`, or from a saved state."""

    number: int
    epoch: int
    topology: Topology
    state: Mapping[str, Any] | None = None


class Replayed(NamedTuple):
    """A step's samples, loaded but with their audio kept, and what it takes to tell what their stages drew."""

    samples: list[Sample]
    links: Links
    """The stages that all the corpora of its part share."""
    seed: int
    epoch: int


def item_at(definition: Definition, step: Step) -> Any:
    """The batch, or without a batching stage the sample."""
    return _deliver(definition, step)[0]


def replay(definition: Definition, step: Step) -> Replayed:
    def keep_audio(window: Window) -> Window:
        kept = tuple(Link(stage.keeping_audio(), key) for stage, key in window.part.load)
        windows.append(window)
        return dataclasses.replace(window, part=dataclasses.replace(window.part, links=window.part.plan + kept))

    windows: list[Window] = []
    items = _deliver(definition, step, list, keep_audio)
    context = windows[-1].context
    return Replayed(items[0] if definition.batched else items, windows[-1].part.links, context.seed, context.epoch)


def _deliver(
    definition: Definition,
    step: Step,
    collate_fn: Callable[[list[Sample]], Any] | None = None,
    adapt: Callable[[Window], Window] = lambda window: window,
) -> list[Any]:
    check_integer("step", step.number, least=0)
    start = from_state(step.state, definition)[0] if step.state else definition.start(step.epoch, step.topology)
    topology, skip = dataclasses.replace(step.topology, worker=0, workers=1), step.number
    if definition.endless or start.lanes == 1:  # otherwise some turns are those of lanes that have ended
        start, skip = dataclasses.replace(start, batches=start.batches + skip * topology.world_size), 0
    items = Run(definition, start, topology, Accounts(), collate_fn).one_step(skip, adapt)
    if items is None:
        raise ConfigError(f"there is no step {step.number:,}: for this rank, epoch {start.epoch} ends before it")
    if not items:
        raise ConfigError(f"the load stages leave nothing of step {step.number:,}")
    return items


def find(definition: Definition, epoch: int, topology: Topology, sample_id: str) -> Sample:
    """The first planned sample with that id or `corpus:id`, or that has been combined from a clip with it."""
    for window in _windows(definition, epoch, topology):
        for sample in (each for batch in window.batches for each in batch):
            if any(sample_id in _names(each) for each in (sample, *clips_of(sample))):
                account = dataclasses.replace(definition.options().account(), skips_errors=False)
                with definition.options().in_force():
                    loaded: list[Sample] = load([sample], window, account)
                if not loaded:
                    raise ConfigError(f"{sample_id!r} is left out by {', '.join(account.report.filtered)}")
                return loaded[0]
    raise ConfigError(f"epoch {epoch} has no sample {sample_id!r}. A filter may leave it out, or a stage rename it")


def _names(sample: Sample) -> tuple[str, ...]:
    corpus = sample.origin and sample.origin.corpus
    return (sample.id, f"{corpus}:{sample.id}") if corpus else (sample.id,)


def _windows(definition: Definition, epoch: int, topology: Topology) -> Iterator[Window]:
    """Those of one epoch, or for a mix those of one pass over each of its corpora."""
    if (part := definition.parts[0]).mixture:
        parts = tuple(Part((corpus,), part.links) for corpus in part.corpora)
        definition = dataclasses.replace(definition, parts=parts, endless=False)
    planner = Planner(definition, start := definition.start(epoch, topology))
    return (window for lane in range(start.lanes) for window in planner.whole_epoch(lane))

"""Going straight to one batch or one sample. All that comes before it is planned, and none of it is loaded."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from asrdata.engine.chain import Link, Part
from asrdata.engine.definition import Definition
from asrdata.engine.load.loading import load
from asrdata.engine.load.run import Run
from asrdata.engine.plan.planning import Planner, Window
from asrdata.engine.resume.position import Position
from asrdata.engine.resume.state import from_state
from asrdata.engine.sync.accounts import Accounts
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError
from asrdata.model.conversation import own_clips
from asrdata.model.ids import in_corpus
from asrdata.model.sample import Sample
from asrdata.stages.augment.draws import noting_draws
from asrdata.stages.edits import clips_of, combination_of
from asrdata.validation import check_integer


class Step(NamedTuple):
    """A step of one rank, counted from 0: from the start of `epoch`, or from a saved state."""

    number: int
    epoch: int
    topology: Topology
    state: Mapping[str, Any] | None = None


class Replayed(NamedTuple):
    """A step's samples, loaded but with their audio kept, and with what was drawn for them: see `draws_of`."""

    samples: list[Sample]
    seed: int
    epoch: int


def item_at(definition: Definition, step: Step) -> Any:
    """The batch, or without a batching stage the sample."""
    return _deliver(definition, _start(definition, step), step)[0][0]


def replay(definition: Definition, step: Step) -> Replayed:
    watched = dataclasses.replace(definition, parts=tuple(map(_watched, definition.parts)))
    items, window = _deliver(watched, _start(definition, step), step, list)
    return Replayed(items[0] if definition.batched else items, window.context.seed, window.context.epoch)


def _watched(part: Part) -> Part:
    """With the same plan, and load stages that keep the audio and note their draws."""
    links = (Link(each, key) for stage, key in part.load for each in noting_draws(stage.keeping_audio()))
    return dataclasses.replace(part, links=(*part.plan, *links))


def _start(definition: Definition, step: Step) -> Position:
    check_integer("step", step.number, least=0)
    return definition.start(step.epoch, step.topology) if step.state is None else from_state(step.state, definition)[0]


def _deliver(
    definition: Definition, start: Position, step: Step, collate_fn: Callable[[list[Sample]], Any] | None = None
) -> tuple[list[Any], Window]:
    topology, skip = dataclasses.replace(step.topology, worker=0, workers=1), step.number
    if definition.endless or start.lanes == 1:  # otherwise some turns are those of lanes that have ended
        start, skip = dataclasses.replace(start, batches=start.batches + skip * topology.world_size), 0
    delivered = Run(definition, start, topology, Accounts(), collate_fn).one_step(skip)
    if delivered is None:
        raise ConfigError(f"there is no step {step.number:,}: for this rank, epoch {start.epoch} ends before it")
    if not delivered[0]:
        raise ConfigError(f"the load stages leave nothing of step {step.number:,}")
    return delivered


def find(definition: Definition, epoch: int, topology: Topology, sample_id: str) -> Sample:
    """The first planned sample with that id or `corpus:id`, or that has been combined from a clip with it."""
    if not isinstance(sample_id, str):
        raise ConfigError(f"an id is a string, not {sample_id!r:.80}")
    hint = "A filter may leave it out, or a stage rename it"
    for window in _windows(definition, epoch, topology):
        for sample in (each for batch in window.batches for each in batch):
            for name in (name for each in (sample, *_combined(sample)) for name in _names(each)):
                if name == sample_id:
                    return _loaded(definition, sample, window, sample_id)
                if name.startswith(f"{sample_id}@"):
                    hint = f"It is cut into several, such as {name!r}"
    raise ConfigError(f"epoch {epoch} has no sample {sample_id!r}. {hint}")


def _loaded(definition: Definition, sample: Sample, window: Window, name: str) -> Sample:
    account = dataclasses.replace(definition.options().account(), skips_errors=False)
    with definition.options().in_force():
        loaded: list[Sample] = load([sample], window, account)
    if not loaded:
        raise ConfigError(f"{name!r} is left out by {', '.join(account.report.filtered)}")
    return loaded[0]


def _combined(sample: Sample) -> list[Sample]:
    return [each for clip in own_clips([sample]) if combination_of(clip) for each in clips_of(clip)]


def _names(sample: Sample) -> tuple[str, ...]:
    return sample.id, in_corpus(sample.origin.corpus if sample.origin else None, sample.id)


def _windows(definition: Definition, epoch: int, topology: Topology) -> Iterator[Window]:
    """Those of one epoch, or for a mix those of one pass over each of its corpora."""
    if (part := definition.parts[0]).mixture:
        parts = tuple(Part((corpus,), part.links) for corpus in part.corpora)
        definition = dataclasses.replace(definition, parts=parts, endless=False)
    planner = Planner(definition, start := definition.start(epoch, topology))
    return (window for lane in range(start.lanes) for window in planner.whole_epoch(lane))

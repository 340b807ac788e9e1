"""Running stages on a list, and keeping the account that a user's stage does not keep itself."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from asrdata.engine.chain import Link
from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.model.account import Account
from asrdata.model.component import Trait
from asrdata.model.context import Context
from asrdata.model.conversation import with_made_turns
from asrdata.model.report import Report
from asrdata.model.sample import Origin, Sample, Shard, detached
from asrdata.model.source import Fault
from asrdata.model.stage import Stage


def run_links(links: Iterable[Link], items: list[Any], context: Context) -> list[Any]:
    with context.active():
        for stage, context.stage in links:
            with context.account.timed(context.stage):
                items = _run(stage, items, context)
    return items


class RestOfShardLost(Fault):
    """The error that a user's reader raised. A generator dies with it, so nobody knows what the reader still had."""

    def __init__(self, error: DataError, shard: Shard, rows_read: int, advice: str) -> None:
        super().__init__(error, f"shard {shard.path}" + (f" line {error.line}" if error.line else ""), rows=0)
        if not isinstance(error, StorageError):
            error.args = (f"{error}. The rest of the shard is lost, after {rows_read:,} row(s). {advice}",)

    def enter(self, context: Context) -> None:
        super().enter(context)
        context.report.notes[f"rest of the shard lost after an error in {context.stage}; see asrdata.Source"] += 1
        context.report._failures += 1


def _run(stage: Stage, items: list[Any], context: Context) -> list[Any]:
    if Trait.UNCOUNTED not in stage.traits:
        return list(stage(items))
    if items and isinstance(items[0], Shard):
        return [made for shard in items for made in _run_reader(stage, shard, context)]
    return _run_counted(stage, items, context) if items else items


def _run_reader(stage: Stage, shard: Shard, context: Context) -> list[Any]:
    made: list[Any] = []
    try:
        made.extend(stage([shard]))
    except DataError as error:
        advice = "To lose only the bad row, write the reader as an asrdata.Source, and yield the error"
        RestOfShardLost(error, shard, len(made), advice).enter(context)
    _check_output(stage, made, Sample | Shard)
    for item in made:
        if isinstance(item, Sample) and item.origin is None:
            item.origin = Origin(shard.path, item.id)
    return made


def _run_counted(stage: Stage, samples: list[Sample], context: Context) -> list[Sample]:
    """A generator dies with its error. So the bad samples are found one by one, and it runs again without them."""
    samples = list(map(with_made_turns, samples))
    origins = {sample.id: sample.origin for sample in samples}
    try:
        made, trial = _attempt(stage, samples, context)
    except DataError:
        samples = [sample for sample in samples if _passes_alone(stage, sample, context)]
        made, trial = _attempt(stage, samples, context)
    for sample in made:
        sample.origin = sample.origin or origins.get(sample.id)

    unmatched = Counter(s.origin for s in samples) - Counter(s.origin for s in made)
    missing = max(unmatched.total() - sum(s.origin is None for s in made), 0)
    if trial.report.filtered.total() - trial.report.added > unmatched.total():  # a stage it called has seen other clips
        trial.report.filtered, trial.report.added = Counter(), 0
    explained = trial.report.rows
    dropped = max(missing - explained, 0)
    added = len(made) + explained + dropped - len(samples)
    trial.report += Report(filtered=Counter({context.stage: dropped}), added=added)
    context.account.add(trial)
    return made


def _passes_alone(stage: Stage, sample: Sample, context: Context) -> bool:
    try:
        _attempt(stage, [sample], context)
    except DataError as error:
        context.fail(error, sample)
        return False
    return True


def _attempt(stage: Stage, samples: list[Sample], context: Context) -> tuple[list[Sample], Account]:
    """One run, which leaves no trace in the account, nor in the samples if it may be repeated."""
    trial = dataclasses.replace(context.account.fresh(), in_user_code=True)
    with context.counting_in(trial).active():
        made = list(stage(map(_with_own_tensors, samples) if trial.skips_errors else iter(samples)))
    _check_output(stage, made, Sample)
    return made, trial


def _with_own_tensors(sample: Sample) -> Sample:
    copy = detached(sample).replace(**{name: tensor.clone() for name, tensor in sample._tensors().items()})
    copy.extras = deepcopy(sample.extras)
    return copy


def _check_output(stage: Stage, items: list[Any], kind: Any) -> None:
    for item in items:
        if not isinstance(item, kind):
            raise ConfigError(f"the stage {stage.label} must yield Samples, not {type(item).__name__}")

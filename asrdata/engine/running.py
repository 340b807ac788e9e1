"""Running stages on a list, and keeping the account that a user's stage does not keep itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from asrdata.engine.chain import Link
from asrdata.errors import ConfigError, DataError
from asrdata.model.context import Context
from asrdata.model.report import Report
from asrdata.model.sample import Origin, Sample, Shard, detached
from asrdata.model.stage import Stage, UserStage


def run_links(links: Iterable[Link], items: list[Any], context: Context) -> list[Any]:
    with context.active():
        for stage, context.stage in links:
            with context.timed(context.stage):
                items = _run(stage, items, context)
    return items


def _run(stage: Stage, items: list[Any], context: Context) -> list[Any]:
    if not isinstance(stage, UserStage):
        return list(stage(items))
    if items and isinstance(items[0], Shard):
        return [made for shard in items for made in _run_reader(stage, shard, context)]
    return _run_counted(stage, items, context) if items else items


def _run_reader(stage: Stage, shard: Shard, context: Context) -> list[Any]:
    made: list[Any] = []
    try:
        made.extend(stage([shard]))
    except DataError as error:
        context.fail(error, f"shard {shard.path}", rows=0)
    _check_output(stage, made, Sample | Shard)
    for item in made:
        if isinstance(item, Sample) and item.origin is None:
            item.origin = Origin(shard.path, item.id)
    return made


def _run_counted(stage: Stage, samples: list[Sample], context: Context) -> list[Sample]:
    """A generator dies with its error. So the bad samples are found one by one, and it runs again without them."""
    origins = {sample.id: sample.origin for sample in samples}
    try:
        made, trial = _attempt(stage, samples, context)
    except DataError:
        samples = [sample for sample in samples if _passes_alone(stage, sample, context)]
        made, trial = _attempt(stage, samples, context)
    for sample in made:
        sample.origin = sample.origin or origins.get(sample.id)

    explained = trial.report.rows  # by built-in stages that it called
    unmatched = Counter(s.origin for s in samples) - Counter(s.origin for s in made)
    dropped = max(unmatched.total() - explained - sum(s.origin is None for s in made), 0)
    added = len(made) + explained + dropped - len(samples)
    context.report += trial.report + Report(filtered=Counter({context.stage: dropped}), added=added)
    context.errors += trial.errors
    context.findings += trial.findings
    context.failures += trial.failures
    return made


def _passes_alone(stage: Stage, sample: Sample, context: Context) -> bool:
    try:
        _attempt(stage, [sample], context)
    except DataError as error:
        context.fail(error, sample)
        return False
    return True


def _attempt(stage: Stage, samples: list[Sample], context: Context) -> tuple[list[Sample], Context]:
    """One run, which leaves no trace in the account, nor in the samples if it may be repeated."""
    trial = context.uncounted()
    with trial.active():
        made = list(stage(map(_with_own_tensors, samples) if context.skip_errors else iter(samples)))
    _check_output(stage, made, Sample)
    return made, trial


def _with_own_tensors(sample: Sample) -> Sample:
    return detached(sample).replace(**{name: tensor.clone() for name, tensor in sample._tensors().items()})


def _check_output(stage: Stage, items: list[Any], kind: Any) -> None:
    for item in items:
        if not isinstance(item, kind):
            raise ConfigError(f"the stage {stage.label} must yield Samples, not {type(item).__name__}")

"""Running stages on a list, and keeping the account that a user's stage does not keep itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from asrdata.context import Context
from asrdata.engine.chain import Link
from asrdata.errors import ConfigError, DataError
from asrdata.sample import Sample, Shard
from asrdata.stage import Stage, UserStage


def run_links(links: Iterable[Link], items: list[Any], context: Context) -> list[Any]:
    with context.active():
        for stage, context.stage in links:
            if not isinstance(stage, UserStage):
                items = list(stage(items))
            elif items and isinstance(items[0], Shard):
                items = _run_reader(stage, items, context)
            elif items:
                items = _run_counted(stage, items, context)
    return items


def _run_reader(stage: Stage, shards: list[Shard], context: Context) -> list[Any]:
    made: list[Any] = []
    for shard in shards:
        try:
            made.extend(stage([shard]))
        except DataError as error:
            context.fail(error, f"shard {shard.path}", rows=0)
    _check_output(stage, made, Sample | Shard)
    return made


def _run_counted(stage: Stage, samples: list[Sample], context: Context) -> list[Sample]:
    report, entered = context.report, _rows(samples)
    before = report.filtered.total() + report.skipped.total()
    made = _run_past_errors(stage, iter(samples), context)
    explained = report.filtered.total() + report.skipped.total() - before
    unexplained = max((entered - _rows(made)).total() - explained, 0)
    if unexplained:
        report.filtered[context.stage] += unexplained
    report.added += len(made) + explained + unexplained - len(samples)
    return made


def _run_past_errors(stage: Stage, samples: Iterator[Sample], context: Context) -> list[Sample]:
    """A generator dies with its error. So the samples that it held are tried alone, and it starts again."""
    result: list[Sample] = []
    while True:
        taken: list[Sample] = []
        made, error = _attempt(stage, _noting(samples, taken))
        result += made
        if error is None:
            return result
        if not taken:
            raise error
        done = _rows(made)
        held = [sample for sample in taken if _row(sample) not in done]
        if len(held) <= 1:
            context.fail(error, (held or taken)[-1], rows=len(held))
            continue
        failures = len(context.errors)
        for sample in held:
            made, own_error = _attempt(stage, [sample])
            result += made
            if own_error:
                context.fail(own_error, sample, rows=not made)
        if len(context.errors) == failures:  # no sample fails alone
            context.fail(error, taken[-1], rows=0)


def _attempt(stage: Stage, samples: Iterable[Sample]) -> tuple[list[Sample], DataError | None]:
    made: list[Sample] = []
    error = None
    try:
        made.extend(stage(samples))
    except DataError as raised:
        error = raised
    _check_output(stage, made, Sample)
    return made, error


def _noting(samples: Iterator[Sample], taken: list[Sample]) -> Iterator[Sample]:
    for sample in samples:
        taken.append(sample)
        yield sample


def _check_output(stage: Stage, items: list[Any], kind: Any) -> None:
    for item in items:
        if not isinstance(item, kind):
            raise ConfigError(f"the stage {stage.label} must yield Samples, not {type(item).__name__}")


def _row(sample: Sample) -> object:
    return sample.origin or sample.id


def _rows(samples: list[Sample]) -> Counter[object]:
    return Counter(map(_row, samples))

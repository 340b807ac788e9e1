"""Reading a whole corpus for its faults, before training does."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from asrdata.engine import Inspection, Pipeline, compare_ids, inspections, outline
from asrdata.errors import DataError
from asrdata.jobs.check.ledger import Ledger, open_ledger
from asrdata.jobs.check.plan import plan_epoch
from asrdata.jobs.check.result import LISTED, Result
from asrdata.jobs.check.rules import Rules
from asrdata.jobs.check.shards import check_shard
from asrdata.jobs.workers import Workers
from asrdata.model.account import Finding
from asrdata.model.source import Layout, Survey
from asrdata.recipe import read_source
from asrdata.stages.decode import WITHOUT_FIELD
from asrdata.validation import check_choice, check_integer


def check(
    pipeline_or_path: Pipeline | str | os.PathLike[str],
    *,
    quick: bool = False,
    listed: int = LISTED,
    ranks: int | None = None,
    allow_pipes: bool = False,
    num_workers: int | None = None,
    ray: str | None = None,
    **limits: Any,
) -> Result:
    """Read a whole corpus for its faults, as `asrdata check` does. A path names a corpus or a recipe.

    The result prints as the command's summary, and its `as_dict()` is the command's JSON. The arguments are the
    command's options, as in `check(path, quick=True, max_chars_per_second=40, allow=["silence"])`.
    """
    for name in limits:
        check_choice("argument", name, [each.name for each in dataclasses.fields(Rules)])
    check_integer("listed", listed, least=0)
    if ranks is not None:
        check_integer("ranks", ranks, least=1)
    rules, workers = Rules(quick, **limits), Workers(num_workers, ray)
    pipeline = pipeline_or_path if isinstance(pipeline_or_path, Pipeline) else read_source(pipeline_or_path, {})
    with open_check(pipeline.options(allow_pipes=True) if allow_pipes else pipeline, workers) as opened:
        return opened.run(rules, listed=listed, ranks=ranks)


@dataclass
class Check:
    """A pipeline whose corpora have been opened. `run` reads them."""

    pipeline: Pipeline
    workers: Workers
    jobs: list[Inspection]
    findings: list[Finding]
    """What was found in opening them."""
    ledger: Ledger

    @property
    def sources(self) -> list[Layout]:
        return list({id(job.reader): job.reader.source for job in self.jobs}.values())

    def run(self, rules: Rules, *, listed: int = LISTED, ranks: int | None = None) -> Result:
        result = Result(rules, listed)
        for finding in self.findings:
            self._record(result, rules.with_severity(finding))
        self._read_shards(result)
        for kind in result.notes:
            if kind.name.startswith(WITHOUT_FIELD) and kind.count >= result.report.delivered:
                self._record(result, Finding("no such channel", f"every row is a {kind.name}"))
        with outline(self.pipeline).options.in_force():
            for finding in (each for source in self.sources for each in source.rows_outside_shards()):
                result.report.skipped[finding.kind] += 1
                self._record(result, finding)
        with suppress(DataError):  # a list of ids that cannot be read is a fault already
            for remark in compare_ids(self.pipeline, Survey(self.workers.map)):
                message = (remark.warning or "").partition("): ")[2]
                self._record(result, Finding.at(None, remark.kind, message, remark.times, is_fault=False))
        for job, finding in self.ledger.duplicates():
            finding = rules.with_severity(finding)
            self._record(result, finding, job)
            if finding.is_fault:
                result.report.delivered -= 1
                result.report.skipped[finding.kind] += 1
        if not result.report.delivered and not result.faults:
            is_fault = not result.rows["marked"]
            self._record(result, Finding("no samples", "no row is left to train on", is_fault=is_fault))
        result.plan = plan_epoch(self.pipeline, ranks)
        return result

    def _read_shards(self, result: Result) -> None:
        work = functools.partial(check_shard, rules=result.rules)
        with closing(self.workers.map(work, self.jobs, "checking shards")) as shards:
            for job, checked in enumerate(shards):
                result.report += checked.report
                result.figures.update(checked.figures)
                self.ledger.add_good(job, checked.good)
                for finding in checked.findings:
                    self._record(result, finding, job)

    def _record(self, result: Result, finding: Finding, job: int | None = None) -> None:
        if finding.origin and job is not None and (corpus := self.jobs[job].reader.name):
            finding = finding._replace(origin=replace(finding.origin, corpus=corpus))
        result.add(finding, job)
        if finding.is_fault:
            self.ledger.add_fault(finding)


@contextmanager
def open_check(pipeline: Pipeline, workers: Workers) -> Iterator[Check]:
    findings: list[Finding] = []
    jobs = inspections(pipeline, Survey(workers.map, findings))
    with open_ledger() as ledger:
        yield Check(pipeline, workers, jobs, findings, ledger)

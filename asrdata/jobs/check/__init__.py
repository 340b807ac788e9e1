"""Reading a whole corpus for its faults, before training does."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from asrdata.engine.pipeline import Pipeline
from asrdata.jobs.check.ledger import Ledger, open_ledger
from asrdata.jobs.check.opening import Job, open_shards
from asrdata.jobs.check.plan import plan_epoch
from asrdata.jobs.check.result import LISTED, Result
from asrdata.jobs.check.rules import Rules
from asrdata.jobs.check.shards import check_shard
from asrdata.jobs.check.tables import unjoined_rows
from asrdata.jobs.workers import Workers
from asrdata.model.context import Context, Finding


@dataclass
class Check:
    """A pipeline whose corpora have been surveyed. `run` reads them."""

    pipeline: Pipeline
    workers: Workers
    context: Context
    """With the faults of the survey. Each job runs in a copy."""
    jobs: list[Job]
    ledger: Ledger

    def run(self, rules: Rules, *, listed: int = LISTED, ranks: int | None = None) -> Result:
        result = Result(rules, listed)
        for finding in self.context.findings:
            self._record(result, rules.weighed(finding))
        self._read_shards(result)
        with self.context.active():
            for corpus in {id(job.corpus): job.corpus for job in self.jobs}.values():
                for finding in unjoined_rows(corpus):
                    result.report.skipped[finding.kind] += 1
                    self._record(result, finding)
        for job, finding in self.ledger.duplicates():
            self._record(result, finding := rules.weighed(finding), job)
            result.report.delivered -= finding.is_fault
            result.report.skipped[finding.kind] += finding.is_fault
        if not result.report.delivered and not result.faults:
            self._record(
                result, Finding("no samples", "no row is left to train on", is_fault=not result.rows["marked"])
            )
        result.plan = plan_epoch(self.pipeline, self.context.seed, ranks)
        return result

    def _read_shards(self, result: Result) -> None:
        work = functools.partial(check_shard, rules=result.rules, template=self.context.uncounted())
        with closing(self.workers.map(work, self.jobs, "checking shards")) as shards:
            for job, checked in enumerate(shards):
                result.report += checked.report
                result.figures.update(checked.figures)
                self.ledger.add_good(job, checked.good)
                for finding in checked.findings:
                    self._record(result, finding, job)

    def _record(self, result: Result, finding: Finding, job: int | None = None) -> None:
        result.add(finding, job)
        if finding.is_fault:
            self.ledger.mark(finding)


@contextmanager
def open_check(pipeline: Pipeline, workers: Workers) -> Iterator[Check]:
    options = pipeline._definition.options()
    seed = options.seed if isinstance(options.seed, int) else 0
    context = Context(seed, skip_errors=True, storage=options, checking=True)
    jobs = open_shards(pipeline, context, workers)
    with open_ledger() as ledger:
        yield Check(pipeline, workers, context, jobs, ledger)

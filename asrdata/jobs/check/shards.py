"""A worker's job: one shard, read to its end whatever is wrong with it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from asrdata.engine.chain import Links
from asrdata.engine.running import run_links
from asrdata.errors import ConfigError, DataError
from asrdata.jobs.check.clips import examine
from asrdata.jobs.check.figures import Figures
from asrdata.jobs.check.opening import Job, place_of
from asrdata.jobs.check.rules import Rules
from asrdata.model.context import Context, Finding
from asrdata.model.report import Report
from asrdata.model.sample import LazySample, Origin, RowBlock, Sample, Shard, detached
from asrdata.model.stage import Scope
from asrdata.randomness import keyed
from asrdata.stages.augment.length import CutWindows
from asrdata.stages.duration import Truncate

MARKED = "_skipme"


class GoodSample(NamedTuple):
    """A sample without a fault, unless it turns out to be a duplicate."""

    sample_id: str
    origin: Origin | None
    audio_digest: int
    text_digest: int


@dataclass
class Checked:
    report: Report
    """GoodSample samples count as delivered, and a faulty one as skipped for its first fault."""
    findings: list[Finding]
    figures: Figures = field(default_factory=Figures)
    good: list[GoodSample] = field(default_factory=list)


def check_shard(job: Job, rules: Rules, template: Context) -> Checked:
    samples = read_shard(job, context := template.uncounted())
    found = [*context.findings, *_without_a_place(context)]
    checked = Checked(context.report, [rules.weighed(_placed(each, job.shard)) for each in found])
    _, later = job.corpus.split()
    labelled = any(sample.text is not None for sample in samples)
    may_be_cut = any(isinstance(link.stage, Truncate | CutWindows) for link in later)
    with context.active():
        for sample in samples:
            clip = examine(sample, rules, labelled, may_be_cut)
            findings = list(map(rules.weighed, clip.findings))
            if later and not any(each.is_fault for each in findings):
                findings += _try_stages(sample, later, rules.quick, context.uncounted())
            checked.findings += findings
            checked.figures.add(sample, clip)
            if fault := next((each for each in findings if each.is_fault), None):
                checked.report.skipped[fault.kind] += 1
                continue
            checked.report.delivered += 1
            if clip.digest is not None:
                checked.good.append(GoodSample(sample.id, sample.origin, clip.digest, keyed(sample.text)))
    return checked


def read_shard(job: Job, context: Context) -> list[Sample]:
    """The samples to examine."""
    shard, (links, _) = job.shard, job.corpus.split()
    context.survey, context.window = job.corpus.survey, (job.number, 0)
    items: list[Any] = [shard]
    for number, link in enumerate(links):
        try:
            items = run_links([link], items, context)
        except DataError as error:
            error.reason = error.reason or "unreadable shard"
            if number == 0 and context.shard:  # a tar, whose rows the join can still name
                context.damage = error
            elif number == 0:
                unread = len(shard.rows) - context.report.rows if isinstance(shard, RowBlock) else 0
                context.fail(error, rows=max(unread, 0))
            else:
                context.fail(error, rows=0 if link.stage.scope is Scope.READ else len(items))
            items = []
    if context.damage:
        context.fail(context.damage, rows=0)
    if items and not isinstance(items[0], Sample):
        raise ConfigError("the pipeline yields shards, so there are no rows to check: add OpenTar and a join")
    return items


def _placed(finding: Finding, shard: Shard) -> Finding:
    """With an origin, which its message then need not repeat."""
    message = finding.message.removeprefix(f"shard {shard.path}: ").removeprefix(f"{shard.path}: ")
    return finding._replace(origin=finding.origin or place_of(shard), message=message)


def _without_a_place(context: Context) -> list[Finding]:
    """What a stage has counted in the report alone, with any warning that it gave about that."""
    placed, report = Counter[str](), context.report
    for finding in context.findings:
        placed[finding.kind] += finding.times
    counts = report.skipped + report.notes - placed
    del counts[MARKED]
    told = {kind: next((text for text in context.warnings if kind in text), "") for kind in counts}
    return [Finding.at(None, kind, told[kind], times, kind in report.skipped) for kind, times in counts.items()]


def _try_stages(sample: Sample, links: Links, quick: bool, context: Context) -> list[Finding]:
    """The errors that the rest of a recipe would meet on the sample."""
    samples: list[Any] = [detached(sample)]
    try:
        for link in links:
            if link.stage.scope is Scope.LOAD:
                if quick:
                    break
                samples = [each.loaded() if isinstance(each, LazySample) else each for each in samples]
            samples = run_links([link], samples, context)
            if link.stage.scope is Scope.BATCH:
                samples = [each for batch in samples for each in batch]
    except DataError as error:
        context.fail(error)
    faults = [each for each in context.findings if each.is_fault]
    return [fault._replace(origin=sample.origin, sample_id=sample.id) for fault in faults[:1]]

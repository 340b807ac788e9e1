"""A worker's job: one shard, read to its end whatever is wrong with it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from asrdata.engine import Inspection
from asrdata.jobs.check.clips import examine
from asrdata.jobs.check.extras import on_widths, usual_widths
from asrdata.jobs.check.figures import Figures
from asrdata.jobs.check.rules import Rules
from asrdata.model.account import Account, Finding
from asrdata.model.component import Trait
from asrdata.model.report import Report
from asrdata.model.sample import Origin, RowBlock, Shard
from asrdata.randomness import keyed

MARKED = "_skipme"


class GoodSample(NamedTuple):
    """A sample without a fault, unless it turns out to be a duplicate."""

    sample_id: str
    origin: Origin | None
    audio_digest: int
    text_digest: int


@dataclass
class CheckedShard:
    report: Report
    """Good samples count as delivered, and a faulty one as skipped for its first fault."""
    findings: list[Finding]
    figures: Figures = field(default_factory=Figures)
    good: list[GoodSample] = field(default_factory=list)


def check_shard(job: Inspection, rules: Rules) -> CheckedShard:
    samples, account = job.samples()
    found = [*(account.findings or ()), *_without_a_place(account)]
    checked = CheckedShard(account.report, [rules.with_severity(_with_origin(each, job.shard)) for each in found])
    labelled = any(sample.text is not None for sample in samples)
    may_be_cut = any(Trait.SHORTENS in link.stage.traits for link in job.late)
    with job.options.in_force():
        clips = [examine(sample, rules, labelled, may_be_cut) for sample in samples]
        usual = usual_widths(clip.widths for clip in clips)
        for sample, clip in zip(samples, clips, strict=True):
            clip.findings += [Finding.at(sample, *fault) for fault in on_widths(clip.widths, usual)]
            findings = list(map(rules.with_severity, clip.findings))
            if job.late and not any(each.is_fault for each in findings):
                findings += job.late_findings(sample, loading=not rules.quick)
            checked.findings += findings
            checked.figures.add(sample, clip)
            if fault := next((each for each in findings if each.is_fault), None):
                checked.report.skipped[fault.kind] += 1
                continue
            checked.report.delivered += 1
            if clip.digest is not None:
                checked.good.append(GoodSample(sample.id, sample.origin, clip.digest, keyed(sample.text)))
    return checked


def _with_origin(finding: Finding, shard: Shard) -> Finding:
    """The finding with an origin, which its message then need not repeat."""
    message = finding.message.removeprefix(f"shard {shard.path}: ").removeprefix(f"{shard.path}: ")
    origin = Origin(manifest=shard.path) if isinstance(shard, RowBlock) else Origin(shard.path)
    return finding._replace(origin=finding.origin or origin, message=message)


def _without_a_place(account: Account) -> list[Finding]:
    """Findings for what a stage counted in the report without naming a row. Its warning, if any, is the message."""
    placed, report = Counter[str](), account.report
    for finding in account.findings or ():
        placed[finding.kind] += finding.times
    counts = report.skipped + report.notes - placed
    del counts[MARKED]
    told = {kind: next((text for text in account.warnings if kind in text), "") for kind in counts}
    return [Finding.at(None, kind, told[kind], times, kind in report.skipped) for kind, times in counts.items()]

"""The outcome of a check, as JSON and in words. The docstring of `check` describes its JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from asrdata.errors import without_queries
from asrdata.jobs.check.figures import Figures
from asrdata.jobs.check.plan import Plan
from asrdata.jobs.check.rules import Rules
from asrdata.jobs.check.shards import MARKED
from asrdata.model.account import Finding
from asrdata.model.report import Report
from asrdata.model.sample import Origin
from asrdata.text.printable import one_line

VERSION = 1
LISTED = 100
LISTED_AS_TEXT = 10
_VALUES_SHOWN = 8


@dataclass
class Kind:
    """The findings of one kind: how many there are, and the first few, each with the number of its shard's job."""

    name: str
    count: int = 0
    listed: list[tuple[int | None, Finding]] = field(default_factory=list)

    def first(self, most: int | None = None) -> tuple[list[Finding], int]:
        """The first findings, and how many others there are."""
        findings = [finding for _, finding in self.listed[:most]]
        return findings, self.count - sum(finding.times for finding in findings)


@dataclass(repr=False)
class Result:
    """What a check found. Of its members, `as_dict` and `str` are the ones that later releases keep."""

    rules: Rules
    most_listed: int = LISTED
    report: Report = field(default_factory=Report)
    figures: Figures = field(default_factory=Figures)
    plan: Plan | None = None
    _kinds: dict[tuple[bool, str], Kind] = field(default_factory=dict)

    def add(self, finding: Finding, job: int | None) -> None:
        kind = self._kinds.setdefault((finding.is_fault, finding.kind), Kind(finding.kind))
        kind.count += finding.times
        if len(kind.listed) < self.most_listed:
            kind.listed.append((job, finding))

    @property
    def faults(self) -> list[Kind]:
        return self._sorted(True)

    @property
    def notes(self) -> list[Kind]:
        return self._sorted(False)

    @property
    def rows(self) -> dict[str, int]:
        """What became of the rows. `total` is the sum of the next four counts, less `added`."""
        report, marked = self.report, self.report.skipped[MARKED]
        return {
            "total": report.rows,
            "sound": report.delivered,
            "faulty": report.skipped.total() - marked,
            "marked": marked,
            "filtered": report.filtered.total(),
            "added": report.added,
        }

    def as_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "sound": not self.faults,
            "rows": self.rows,
            "filtered": dict(+self.report.filtered),
            **self.figures.as_dict(),
            "plan": self.plan and dataclasses.asdict(self.plan),
            "faults": list(map(_kind_as_dict, self.faults)),
            "notes": list(map(_kind_as_dict, self.notes)),
            "settings": dataclasses.asdict(self.rules) | {"listed": self.most_listed},
        }

    def __str__(self) -> str:
        return summary(self)

    __repr__ = __str__

    def _sorted(self, is_fault: bool) -> list[Kind]:
        kinds = [kind for key, kind in self._kinds.items() if key[0] == is_fault]
        return sorted(kinds, key=lambda kind: (-kind.count, kind.name))


def _kind_as_dict(kind: Kind) -> dict[str, Any]:
    findings, unlisted = kind.first()
    listed = list(map(_finding_as_dict, findings))
    return {"kind": kind.name, "count": kind.count, "listed": listed, "unlisted": unlisted}


def _finding_as_dict(finding: Finding) -> dict[str, Any]:
    origin = finding.origin or Origin()
    names = {"shard": origin.shard, "member": origin.member, "manifest": origin.manifest, "id": finding.sample_id}
    place = {key: name and without_queries(name) for key, name in names.items()}
    if origin.corpus is not None:
        place["corpus"] = origin.corpus
    return place | {"line": origin.line, "message": finding.message, "count": finding.times}


def summary(result: Result, most: int = LISTED_AS_TEXT) -> str:
    """The result as text, with at most so many places for each kind."""
    return "\n".join(map(one_line, _lines(result, most)))


def _lines(result: Result, most: int) -> Iterator[str]:
    """The lines of the summary. The verdict comes last, where a terminal leaves it in view."""
    for label, kinds in ("note", result.notes), ("fault", result.faults):
        for kind in kinds:
            yield f"{kind.name}: {_counted(kind.count, label)}"
            findings, unlisted = kind.first(most)
            for finding in findings:
                times = f" ({finding.times:,} times)" if finding.times > 1 else ""
                yield f"  {': '.join(filter(None, (where(finding), finding.message)))}{times}"
            if unlisted:
                yield f"  and {unlisted:,} more; --listed sets how many are shown"
            yield ""
    yield verdict(result) + (", from headers only" if result.rules.quick else "")
    yield from (f"  {label:<13} {text}" for label, text in facts(result).items())


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def verdict(result: Result) -> str:
    faults = sum(kind.count for kind in result.faults)
    return f"{_counted(faults, 'fault') if faults else 'No faults'} in {_counted(result.rows['total'], 'row')}"


def where(finding: Finding) -> str:
    named = "" if finding.sample_id is None else f"sample {finding.sample_id!r}"
    return without_queries(str(finding.origin or "") or named)


def facts(result: Result) -> dict[str, str]:
    """The figures, each under its label."""
    figures, rows = result.figures, result.rows
    counts = {"sound": rows["sound"], "faulty": rows["faulty"], "marked _skipme": rows["marked"]}
    counts |= {"filtered out": rows["filtered"], "added by stages": rows["added"], "joined to others": -rows["added"]}
    found = {"rows": ", ".join(f"{n:,} {what}" for what, n in counts.items() if n > 0 or what in ("sound", "faulty"))}
    if figures.clips:
        shortest, median, longest = map(figures.quantile, (0, 0.5, 1))
        in_seconds = f" ({figures.seconds:,.0f} s)" if figures.seconds < 3600 else ""
        found |= {
            "audio": f"{figures.seconds / 3600:,.2f} hours{in_seconds} in {_counted(figures.clips, 'clip')}, "
            f"{figures.with_text:,} with text",
            "durations": f"{shortest:,.2f} to {longest:,.2f} s, median {median:,.2f} s",
            "sample rates": _shares(figures.by("sample_rates"), "{:,} Hz".format),
            "channels": _shares(figures.by("channels"), lambda count: {1: "mono", 2: "stereo"}.get(count, str(count))),
            "languages": _shares(figures.by("languages"), str) or "not given",
        }
    if result.plan:
        found |= _planned(result.plan)
    return {label: text for label, text in found.items() if text}


def _shares(values: list[dict[str, Any]], name: Callable[[Any], str]) -> str:
    shown = [f"{name(each['value'])} ({_counted(each['clips'], 'clip')})" for each in values[:_VALUES_SHOWN]]
    more = len(values) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def _planned(plan: Plan) -> dict[str, str]:
    if plan.obstacle:
        return {"epoch": f"cannot be planned: {plan.obstacle}"}
    epoch = "endless, as a mix is"
    if plan.steps_per_epoch is not None:
        epoch = f"{_counted(plan.steps_per_epoch, 'step')} on {_counted(plan.ranks, 'rank')}"
    padding = "" if plan.padding is None else f", {plan.padding:.1%} padding"
    batches = f"{plan.samples_per_batch:.1f} samples{padding}" if plan.samples_per_batch else ""
    return {"epoch": epoch, "batches": batches}

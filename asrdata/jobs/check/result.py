"""The outcome of a check. `docs/checking.md` describes its JSON."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from asrdata.errors import without_queries
from asrdata.jobs.check.figures import Figures
from asrdata.jobs.check.plan import Plan
from asrdata.jobs.check.rules import Rules
from asrdata.jobs.check.shards import MARKED
from asrdata.jobs.check.wording import summary
from asrdata.model.account import Finding
from asrdata.model.report import Report
from asrdata.model.sample import Origin

VERSION = 1
LISTED = 100


@dataclass
class Kind:
    """The findings of one kind: the number of all, and the first few with their jobs."""

    name: str
    count: int = 0
    listed: list[tuple[int | None, Finding]] = field(default_factory=list)

    def first(self, most: int | None = None) -> tuple[list[Finding], int]:
        """Some findings, and how many that leaves out."""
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
        """The total is the sum of the next four, less those that stages added."""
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
            "faults": list(map(_as_dict, self.faults)),
            "notes": list(map(_as_dict, self.notes)),
            "settings": dataclasses.asdict(self.rules) | {"listed": self.most_listed},
        }

    def __str__(self) -> str:
        return summary(self)

    __repr__ = __str__

    def _sorted(self, is_fault: bool) -> list[Kind]:
        kinds = [kind for key, kind in self._kinds.items() if key[0] == is_fault]
        return sorted(kinds, key=lambda kind: (-kind.count, kind.name))


def _as_dict(kind: Kind) -> dict[str, Any]:
    findings, unlisted = kind.first()
    return {"kind": kind.name, "count": kind.count, "listed": list(map(_placed, findings)), "unlisted": unlisted}


def _placed(finding: Finding) -> dict[str, Any]:
    origin = finding.origin or Origin()
    names = {"shard": origin.shard, "member": origin.member, "manifest": origin.manifest, "id": finding.sample_id}
    place = {key: name and without_queries(name) for key, name in names.items()}
    return place | {"line": origin.line, "message": finding.message, "count": finding.times}

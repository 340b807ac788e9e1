"""One worker's share of the account."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from asrdata.engine.options import Options
from asrdata.engine.plan.dealing import Planned
from asrdata.engine.plan.planning import Window
from asrdata.model.report import Report


@dataclass
class _Rate:
    failures: int = 0
    rows: int = 0

    def __float__(self) -> float:
        return self.failures / max(self.rows, 1)


class RunAccount:
    """Several workers plan a window, but only one counts what planning dropped. Each counts its own loads.

    The samples that planning added are counted by those who deliver them, an equal share for each sample. If the
    planner counted them, its rank's rows would be negative until the others' reports were added.
    """

    def __init__(self, options: Options, names: Collection[str] = ()) -> None:
        """`names` are those of a named mix's members."""
        self.account = options.account()
        """That of the load stages."""
        self.account.report.by_corpus = {name: {"samples": 0, "hours": 0.0, "passes": 0} for name in sorted(names)}
        self._options, self._planned = options, Report()
        self._planning, self._loading = _Rate(), _Rate()
        self._added = Counter[int]()
        """By lane, the added samples that no window has been given yet. A mix draws a shard over several windows."""

    @property
    def report(self) -> Report:
        return self._planned + self.account.report

    def planned(self, window: Window, *, ours: bool) -> None:
        planning, report = window.context.account, window.context.report
        self.account.seconds.update(planning.seconds)
        self._planning.failures += report._failures
        self._planning.rows += report.rows + window.samples

        to_share = max(-report.rows, 0)
        window.added = min(self._added[window.lane] + to_share, window.samples)
        self._added[window.lane] += to_share - window.added
        errors = planning.errors
        if ours:
            self._planned += report + Report(added=-to_share)
            planning.log()
        self._check(errors)

    def loaded(self, planned: Planned, delivered: list[Any]) -> None:
        report, window, errors = self.account.report, planned.window, self.account.errors
        self._loading = _Rate(report._failures, self._loading.rows + len(planned.samples))
        self.account.log()
        self._check(errors)
        report.delivered += len(delivered)
        for sample in delivered if report.by_corpus else ():
            if sample.origin and (own := report.by_corpus.get(sample.origin.corpus)):
                own["samples"] += 1
                own["hours"] += (sample.duration or 0) / 3600
                own["passes"] = max(own["passes"], sample.origin.pass_number + 1)
        if window.added:
            start, total = window.starts[planned.place] + planned.skip, window.starts[-1]
            report.added += window.added * (start + len(planned.samples)) // total - window.added * start // total

    def _check(self, errors: list[str]) -> None:
        if errors:
            # A worker plans more rows than it loads, so each kind of failure is measured against its own rows.
            rate = 1 - (1 - float(self._planning)) * (1 - float(self._loading))
            failures = self._planning.failures + self._loading.failures
            self._options.check_errors(failures, rate, f"The last one: {errors[-1]}")

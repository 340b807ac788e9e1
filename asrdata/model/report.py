"""The account of rows."""

from __future__ import annotations

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import Any

from cytoolz import dissoc, merge_with


@dataclass
class Report:
    """What became of the rows of one pass: each is delivered, filtered or skipped.

    `pipeline.report()` returns one. That works in the main process, also when workers did the loading. It covers this
    rank's latest iteration, including the batches that workers have prefetched. `print` gives a few lines, and a
    notebook shows a table.

    The reports of all ranks add up, with `+`, to the corpus. On one lane, that of rank 0 holds what planning dropped.
    Samples that planning added are counted by the ranks that deliver them, so no rank's `rows` is negative.

    Args:
        delivered: Samples handed out, without fillers.
        filtered: Rows that a stage left out on purpose, by stage.
        skipped: Bad rows, by reason: those marked `_skipme`, and errors under `on_error="skip"`.
        added: Samples beyond one for each row, from stages that split rows. Joining rows lowers it, also below 0.
        fillers: Repeats handed out to keep the ranks in step.
        notes: Oddities that cost no row, such as `clamped segment`, `member without a row` and missing text.
        by_corpus: For each member of a named mix, by its name: this rank's delivered `samples` and `hours`, and how
            many `passes` have begun.

    Examples:
        ```python
        pipeline = ad.corpus(".").then(ad.FilterDuration(min_seconds=1))
        samples = list(pipeline)
        assert pipeline.report().delivered == len(samples)
        ```
    """

    delivered: int = 0
    filtered: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    added: int = 0
    fillers: int = 0
    notes: Counter[str] = field(default_factory=Counter)
    by_corpus: dict[str, dict[str, Any]] = field(default_factory=dict, kw_only=True)
    _failures: int = field(default=0, repr=False, compare=False, kw_only=True)
    """How many of the skipped rows were errors. Only those count towards `max_error_rate`."""

    @property
    def rows(self) -> int:
        """The number of rows accounted for: `delivered + filtered + skipped - added`."""
        return self.delivered + self.filtered.total() + self.skipped.total() - self.added

    def __add__(self, other: Report) -> Report:
        counts = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self) if f.name != "by_corpus"}
        return Report(**counts, by_corpus=merge_with(_of_one_corpus, self.by_corpus, other.by_corpus))

    def as_dict(self) -> dict[str, Any]:
        """Return the counts as plain numbers and dicts, ready for JSON or a metrics logger.

        It has `rows` too, and `by_corpus` only for a named mix.
        """
        counts = {name: dict(v) if isinstance(v, Counter) else v for name, v in vars(self).items() if name[0] != "_"}
        return {"rows": self.rows, **(deepcopy(counts) if self.by_corpus else dissoc(counts, "by_corpus"))}

    @classmethod
    def from_dict(cls, counts: dict[str, Any]) -> Report:
        """Make a report from plain counts, such as those that another rank has sent.

        Args:
            counts: What `as_dict` returned.
        """
        values: list[Any] = [counts[f.name] for f in fields(cls) if not f.kw_only]
        values = [Counter(value) if isinstance(value, dict) else value for value in values]
        return cls(*values, by_corpus=deepcopy(counts.get("by_corpus", {})))

    def _repr_html_(self) -> str:
        from asrdata.model.views import report_view

        return report_view(self)

    def __str__(self) -> str:
        lines = [f"{self.rows:,} rows: {self.delivered:,} samples delivered"]
        for kind, counts in ("filtered", self.filtered), ("skipped", self.skipped), ("noted", self.notes):
            lines += [f"{count:,} {kind}: {reason}" for reason, count in counts.most_common()]
        if self.added > 0:
            lines.append(f"{self.added:,} samples added by stages")
        elif self.added:
            lines.append(f"{-self.added:,} rows joined to others")
        if self.fillers:
            lines.append(f"{self.fillers:,} fillers")
        for name, own in self.by_corpus.items():
            lines.append(
                f"{name}: {own['samples']:,} samples, {own['hours']:,.2f} hours, in {own['passes']:,} pass(es)"
            )
        return "\n  ".join(lines)


def _of_one_corpus(parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: (max if name == "passes" else sum)(part[name] for part in parts) for name in parts[0]}

"""What a notebook shows of a sample, a batch and a report."""

from __future__ import annotations

from collections.abc import Iterator

from asrdata.model.batch import Batch
from asrdata.model.entries import entries_of
from asrdata.model.report import Report
from asrdata.model.sample import Sample
from asrdata.text.pages.table import Row, Table
from asrdata.text.pages.view import never_failing, view

_MOST_SAMPLES = 6


@never_failing
def sample_view(sample: Sample) -> str:
    return view(samples=[entries_of(sample)])


@never_failing
def batch_view(batch: Batch) -> str:
    shown = range(len(batch))[:_MOST_SAMPLES]
    note = f"These are the first {len(shown)} samples. batch[i] shows any other." if len(shown) < len(batch) else ""
    return view(repr(batch), samples=[entries_of(batch[number], f"[{number}]") for number in shown], note=note)


@never_failing
def report_view(report: Report) -> str:
    counts = Table(("Outcome", "Stage or reason", "Count"), [Row(cells) for cells in _counts(report)])
    members = ((name, own["samples"], float(own["hours"]), own["passes"]) for name, own in report.by_corpus.items())
    by_corpus = Table(("Corpus", "Samples", "Hours", "Passes"), [Row(cells) for cells in members])
    return view(f"Report of {report.rows:,} rows", tables=[counts, by_corpus])


def _counts(report: Report) -> Iterator[tuple[str, str, int]]:
    yield "delivered", "", report.delivered
    for kind, counts in ("filtered", report.filtered), ("skipped", report.skipped), ("noted", report.notes):
        yield from ((kind, reason, count) for reason, count in counts.most_common())
    if report.added:
        yield "added by stages" if report.added > 0 else "joined to others", "", abs(report.added)
    if report.fillers:
        yield "fillers", "", report.fillers

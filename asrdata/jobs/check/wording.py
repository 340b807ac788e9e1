"""The phrases that the terminal and the page share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from asrdata.errors import without_queries
from asrdata.jobs.check.figures import Tally
from asrdata.jobs.check.plan import Plan
from asrdata.jobs.check.result import Result
from asrdata.model.context import Finding

_VALUES_SHOWN = 8


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def verdict(result: Result) -> str:
    faults = sum(kind.count for kind in result.faults)
    return f"{counted(faults, 'fault') if faults else 'No faults'} in {counted(result.rows['total'], 'row')}"


def where(finding: Finding) -> str:
    named = "" if finding.sample_id is None else f"sample {finding.sample_id!r}"
    return without_queries(str(finding.origin or "") or named)


def facts(result: Result) -> dict[str, str]:
    """The figures, each under its label."""
    figures, rows = result.figures, result.rows
    words = {"marked": "marked _skipme", "filtered": "filtered out", "added": "added by stages"}
    shown = [name for name, count in rows.items() if name != "total" and (count or name in ("sound", "faulty"))]
    found = {"rows": ", ".join(f"{rows[name]:,} {words.get(name, name)}" for name in shown)}
    if figures.clips:
        shortest, median, longest = map(figures.quantile, (0, 0.5, 1))
        in_seconds = f" ({figures.seconds:,.0f} s)" if figures.seconds < 3600 else ""
        found |= {
            "audio": f"{figures.seconds / 3600:,.2f} hours{in_seconds} in {counted(figures.clips, 'clip')}, "
            f"{figures.with_text:,} with text",
            "durations": f"{shortest:,.2f} to {longest:,.2f} s, median {median:,.2f} s",
            "sample rates": _shares(figures.sample_rates, "{:,} Hz".format),
            "channels": _shares(figures.channels, lambda count: {1: "mono", 2: "stereo"}.get(count, str(count))),
            "languages": _shares(figures.languages, str) or "not given",
        }
    if result.plan:
        found |= _planned(result.plan)
    return {label: text for label, text in found.items() if text}


def _shares(tally: Tally, name: Callable[[Any], str]) -> str:
    shown = [f"{name(value)} ({counted(clips, 'clip')})" for value, clips in tally.clips.most_common(_VALUES_SHOWN)]
    more = len(tally.clips) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def _planned(plan: Plan) -> dict[str, str]:
    if plan.obstacle:
        return {"epoch": f"cannot be planned: {plan.obstacle}"}
    steps = plan.steps_per_epoch
    padding = "" if plan.padding is None else f", {plan.padding:.1%} padding"
    return {
        "epoch": "endless, as a mix is"
        if steps is None
        else f"{counted(steps, 'step')} on {counted(plan.ranks, 'rank')}",
        "batches": f"{plan.samples_per_batch:.1f} samples{padding}" if plan.samples_per_batch else "",
    }

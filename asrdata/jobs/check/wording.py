"""The phrases that the terminal and the page share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from asrdata.errors import without_queries
from asrdata.jobs.check.figures import Tally
from asrdata.jobs.check.plan import Plan
from asrdata.model.account import Finding
from asrdata.text.printable import one_line

if TYPE_CHECKING:
    from asrdata.jobs.check.result import Result

LISTED_AS_TEXT = 10
_VALUES_SHOWN = 8


def summary(result: Result, most: int = LISTED_AS_TEXT) -> str:
    """The result as text, with at most so many places for each kind."""
    return "\n".join(map(one_line, _lines(result, most)))


def _lines(result: Result, most: int) -> Iterator[str]:
    """The verdict comes last, where a terminal leaves it in view."""
    for label, kinds in ("note", result.notes), ("fault", result.faults):
        for kind in kinds:
            yield f"{kind.name}: {counted(kind.count, label)}"
            findings, unlisted = kind.first(most)
            for finding in findings:
                times = f" ({finding.times:,} times)" if finding.times > 1 else ""
                yield f"  {': '.join(filter(None, (where(finding), finding.message)))}{times}"
            if unlisted:
                yield f"  and {unlisted:,} more; --listed sets how many are shown"
            yield ""
    yield verdict(result) + (", from headers only" if result.rules.quick else "")
    yield from (f"  {label:<13} {text}" for label, text in facts(result).items())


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
    counts = {"sound": rows["sound"], "faulty": rows["faulty"], "marked _skipme": rows["marked"]}
    counts |= {"filtered out": rows["filtered"], "added by stages": rows["added"], "joined to others": -rows["added"]}
    found = {"rows": ", ".join(f"{n:,} {what}" for what, n in counts.items() if n > 0 or what in ("sound", "faulty"))}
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

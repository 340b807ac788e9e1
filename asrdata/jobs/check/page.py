"""The result as one HTML page that loads nothing and runs nothing."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asrdata.jobs.check.examples import Example
from asrdata.jobs.check.figures import Figures
from asrdata.jobs.check.result import Result, facts, verdict, where
from asrdata.text.pages import render

_FEW_BARS, _MOST_BARS = 25, 50


class Bar(NamedTuple):
    start: float
    end: float | None
    """None for the bar of all that are longer, which keeps a few very long clips from flattening the others."""
    clips: int


def render_page(result: Result, examples: Sequence[Example], source: Path) -> str:
    """The page as text. Paths in it are relative to the corpus's folder."""
    folder = os.path.join(source if source.is_dir() else source.parent, "")
    prefix = re.compile(rf"(?<![^\s']){re.escape(folder)}")
    return render(
        Path(__file__).with_name("page.html"),
        {"short": lambda text: prefix.sub("", text), "where": where},
        name=Path(os.path.abspath(source)).name,
        result=result,
        verdict=verdict(result),
        facts=facts(result),
        bars=histogram(result.figures),
        examples=examples,
    )


def histogram(figures: Figures) -> list[Bar]:
    if not figures.clips:
        return []
    end = round(100 * min(figures.quantile(1), 2 * figures.quantile(0.99)))
    widths = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    most = _MOST_BARS if figures.clips > 10 * _MOST_BARS else _FEW_BARS
    width = next(width for width in widths if end // width < most)
    counts = [0] * (end // width + 2)
    for hundredths, clips in figures.hundredths.items():
        counts[min(hundredths // width, len(counts) - 1)] += clips
    bars = [Bar(n * width / 100, (n + 1) * width / 100, clips) for n, clips in enumerate(counts)]
    return [*bars[:-1], bars[-1]._replace(end=None)] if counts[-1] else bars[:-1]

"""The result as one HTML page that loads nothing and runs nothing."""

from __future__ import annotations

import base64
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from asrdata.jobs.check.examples import EXCERPT_SECONDS, Example
from asrdata.jobs.check.figures import Figures
from asrdata.jobs.check.result import Result, facts, verdict, where
from asrdata.text.printable import one_line

_FEW_BARS, _MOST_BARS = 25, 50
_KANA = re.compile(r"[\u3041-\u30ff]")
_LANGUAGE_TAG = re.compile(r"[A-Za-z]{2,3}(-[A-Za-z0-9]{2,8})*")


class Bar(NamedTuple):
    start: float
    end: float | None
    """None for the bar of all that are longer, which keeps a few very long clips from flattening the others."""
    clips: int


def render_page(result: Result, examples: Sequence[Example], source: Path) -> str:
    """The page as text. Paths in it are relative to the corpus's folder."""
    folder = os.path.join(source if source.is_dir() else source.parent, "")
    prefix = re.compile(rf"(?<![^\s']){re.escape(folder)}")
    environment = jinja2.Environment(
        autoescape=True, finalize=one_line, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "short": lambda text: prefix.sub("", text),
        "number": "{:,}".format,
        "tag": _language_tag,
        "where": where,
    }
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        name=Path(os.path.abspath(source)).name,
        result=result,
        verdict=verdict(result),
        facts=facts(result),
        bars=histogram(result.figures),
        examples=examples,
        excerpt_seconds=EXCERPT_SECONDS,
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


def _language_tag(example: Example) -> str:
    """The HTML `lang` of a transcript, or "". A browser needs it to choose Japanese or Chinese glyphs."""
    if _KANA.search(example.text or ""):
        return "ja"
    tag = str(example.language or "").replace("_", "-")
    return tag if _LANGUAGE_TAG.fullmatch(tag) else ""

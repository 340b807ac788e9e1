"""A replayed step as one HTML page."""

from __future__ import annotations

from pathlib import Path

from asrdata.engine import Replayed
from asrdata.jobs.replay import summary
from asrdata.jobs.replay.entries import rows_of
from asrdata.text.pages import render
from asrdata.text.pages.cards import cards
from asrdata.text.pages.preview import with_spectrogram

_MOST_ENTRIES = 1000
_MOST_PREVIEW_BYTES = 24_000_000


def render_page(step: Replayed, title: str, recipe: Path) -> str:
    """The page as text. It says how much it leaves out to stay within its size."""
    shown = cards(rows_of(step.samples), with_spectrogram, _MOST_ENTRIES, _MOST_PREVIEW_BYTES)
    template = Path(__file__).with_name("page.html")
    return render(template, name=recipe.name, title=title, summary=summary(step), cards=shown)

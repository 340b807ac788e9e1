"""A replayed step as one HTML page."""

from __future__ import annotations

import itertools
from pathlib import Path

from asrdata.engine import Replayed
from asrdata.jobs.replay import summary
from asrdata.jobs.replay.entries import Entry, rows_of
from asrdata.text.pages import render
from asrdata.text.pages.preview import Preview, preview

_EXCERPT_SECONDS = 30
_MOST_ENTRIES = 1000
_MOST_PREVIEW_BYTES = 24_000_000
"""Before base64, which adds a third."""


def render_page(step: Replayed, title: str, recipe: Path) -> str:
    """The page as text. It says how much it leaves out to stay within its size."""
    entries = list(itertools.chain.from_iterable(rows_of(step.samples)))
    rows: list[list[tuple[Entry, Preview | None]]] = []
    room, unplayed = _MOST_PREVIEW_BYTES, 0
    for entry in entries[:_MOST_ENTRIES]:
        shown = None
        if entry.audio is not None and entry.audio.numel() and entry.sample_rate:
            if room > 0:
                shown = preview(entry.audio.float().numpy(force=True).T, entry.sample_rate, _EXCERPT_SECONDS)
                room -= len(shown.flac) + len(shown.png)
            else:
                unplayed += 1
        if not entry.depth:
            rows.append([])
        rows[-1].append((entry, shown))
    return render(
        Path(__file__).with_name("page.html"),
        name=recipe.name,
        title=title,
        summary=summary(step),
        rows=rows,
        unplayed=unplayed,
        unlisted=len(entries[_MOST_ENTRIES:]),
    )

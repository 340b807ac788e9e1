"""Fitting samples into a page of bounded size, with one card for each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from asrdata.text.pages.entry import Entry
from asrdata.text.pages.preview import Preview


class Cards(NamedTuple):
    rows: list[list[tuple[Entry, Preview | None]]]
    """For each sample, its entry and those of its parts."""
    unplayed: int
    """How many clips came too late for a preview."""
    unlisted: int
    """How many entries came too late to be shown at all."""


def cards(
    samples: Iterable[Iterable[Entry]],
    preview_of: Callable[[Entry], Preview | None],
    most_entries: int,
    most_bytes: int,
) -> Cards:
    """`most_bytes` is for the previews, before base64 adds a third. The last one may go beyond it."""
    entries = itertools.chain.from_iterable(samples)
    rows: list[list[tuple[Entry, Preview | None]]] = []
    room, unplayed = most_bytes, 0
    for entry in itertools.islice(entries, most_entries):
        preview = preview_of(entry) if room > 0 else None
        if preview:
            room -= preview.size
        elif room <= 0 and entry.audio is not None:
            unplayed += 1
        if not entry.depth:
            rows.append([])
        rows[-1].append((entry, preview))
    return Cards(rows, unplayed, sum(1 for _ in entries))

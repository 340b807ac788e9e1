"""A first look as one HTML page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from asrdata.engine import Glimpse, outline
from asrdata.errors import DataError
from asrdata.jobs.show import Opened
from asrdata.model.conversation import on_each_clip
from asrdata.model.entries import entries_of, is_undecoded
from asrdata.model.sample import Sample
from asrdata.stages.decode import Decode
from asrdata.text.pages import render
from asrdata.text.pages.cards import cards
from asrdata.text.pages.entry import Entry
from asrdata.text.pages.preview import with_tensors

_MOST_ENTRIES = 1000
_MOST_PREVIEW_BYTES = 24_000_000


def render_page(opened: Opened, code: str, samples: Sequence[Sample], source: Path) -> str:
    """The page as text. It decodes the samples that the pipeline has not, one at a time."""
    with outline(opened.pipeline).options.in_force():
        shown = cards(map(_decoded_entries, samples), with_tensors, _MOST_ENTRIES, _MOST_PREVIEW_BYTES)
    template, stages = Path(__file__).with_name("page.html"), Glimpse(opened.pipeline).table
    return render(template, name=source, layout=opened.layout, code=code.split("\n"), stages=stages, cards=shown)


def _decoded_entries(sample: Sample) -> Iterator[Entry]:
    try:
        decoded = (on_each_clip(_decoded, sample) or sample) if sample.turns else _decoded(sample)
    except DataError as error:
        own, *parts = entries_of(sample.replace(source=None))
        return iter([own._replace(facts=[("error", str(error)), *own.facts]), *parts])
    return entries_of(decoded)


def _decoded(clip: Sample) -> Sample:
    return Decode().apply(clip) if is_undecoded(clip) else clip

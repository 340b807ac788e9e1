"""A view: a piece of HTML for a notebook's cell. Its style reaches nothing outside it, and follows the theme."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import jinja2

from asrdata.text.pages import compiled
from asrdata.text.pages.cards import cards
from asrdata.text.pages.entry import Entry
from asrdata.text.pages.preview import with_tensors
from asrdata.text.pages.table import Table

_T = TypeVar("_T")
_MOST_ENTRIES = 60
_MOST_PREVIEW_BYTES = 2_000_000
"""A notebook stores its views, so they are much smaller than pages."""


def view(
    title: str = "", *, tables: Sequence[Table] = (), samples: Iterable[Iterable[Entry]] = (), note: str = ""
) -> str:
    shown = cards(samples, with_tensors, _MOST_ENTRIES, _MOST_PREVIEW_BYTES)
    return _template().render(title=title, tables=tables, cards=shown, note=note)


@functools.cache
def _template() -> jinja2.Template:
    return compiled(Path(__file__).with_name("view.html"))


def never_failing(show: Callable[[_T], str]) -> Callable[[_T], str]:
    """A user may put anything in a sample or a stage. What cannot be shown gives a note, and no error."""

    @functools.wraps(show)
    def shown(value: _T) -> str:
        try:
            return show(value)
        except Exception as error:
            return view(note=f"This cannot be shown, because of {type(error).__name__}: {error}")

    return shown

"""Showing text that came from a corpus, in a terminal or on a page."""

from __future__ import annotations

import re
import reprlib

# Controls, line separators, the overrides and isolates that reorder their neighbours, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxother, _BRIEF.maxlevel = 120, 120, 2


def printable(text: object) -> str:
    """With an escape, as in `\\x1b`, for each character that would act and not show. Line feeds are kept."""
    return _UNPRINTABLE.sub(lambda char: ascii(char[0])[1:-1], str(text))


def one_line(text: object) -> str:
    return printable(text).replace("\n", "\\n")


def brief(value: object) -> str:
    """Its `repr`, with long texts and lists cut short."""
    return _BRIEF.repr(value)

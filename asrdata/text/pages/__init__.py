"""HTML pages that load nothing and run nothing.

A page's template extends `base.html`, which has the style, and shows each clip with the macro in `clip.html`.
"""

from __future__ import annotations

import base64
import re
from pathlib import Path
from typing import Any

import jinja2

from asrdata.text.printable import one_line

_KANA = re.compile(r"[\u3041-\u30ff]")
_LANGUAGE_TAG = re.compile(r"[A-Za-z]{2,3}(-[A-Za-z0-9]{2,8})*")


def render(template: Path, filters: dict[str, Any] | None = None, **values: Any) -> str:
    """Fill in a template. Every value is shown as text, never as markup."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": _base64, "number": "{:,}".format, "tag": _language_tag, **(filters or {})}
    return environment.get_template(template.name).render(values)


def _shown(value: object) -> object:
    """What a macro gives is markup already."""
    return value if hasattr(value, "__html__") else one_line(value)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _language_tag(language: str | None, text: str) -> str:
    """The HTML `lang` of a transcript, or "". A browser needs it to choose Japanese or Chinese glyphs."""
    if _KANA.search(text):
        return "ja"
    tag = str(language or "").replace("_", "-")
    return tag if _LANGUAGE_TAG.fullmatch(tag) else ""

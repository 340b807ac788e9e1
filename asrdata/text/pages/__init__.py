"""HTML that loads nothing and runs nothing: whole pages, and views for a notebook.

A page's template extends `base.html`, and `view.html` is the template of all views. They share `style.css`, and the
macros in `clip.html` and `parts.html`.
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
    return compiled(template, filters).render(values)


def compiled(template: Path, filters: dict[str, Any] | None = None) -> jinja2.Template:
    """A template that shows every value as text, never as markup."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": _base64, "cut": _cut, "number": "{:,}".format, "tag": _language_tag}
    environment.filters |= filters or {}
    return environment.get_template(template.name)


def _shown(value: object) -> object:
    """What a macro gives is markup already."""
    return value if hasattr(value, "__html__") else one_line(value)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _cut(value: object, most: int) -> str:
    """As plain text, even if it claims to be markup."""
    text = "".join(str(value))
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _language_tag(language: str | None, text: str) -> str:
    """The HTML `lang` of a transcript, or "". A browser needs it to choose Japanese or Chinese glyphs."""
    if _KANA.search(text):
        return "ja"
    tag = str(language or "").replace("_", "-")
    return tag if _LANGUAGE_TAG.fullmatch(tag) else ""

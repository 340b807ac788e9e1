"""The parts of a sample's id, and the names by which a user may list it."""

from __future__ import annotations

import re
from collections.abc import Collection

WINDOW_NUMBERS = re.compile(r"(@[0-9]+)*")
"""What the stages that cut a row up append to its id."""
_ENDING = re.compile(rf"(#[0-9]+)?{WINDOW_NUMBERS.pattern}$")


def numbered(name: str, occurrence: int) -> str:
    """The id of a row whose name has now been seen that many times."""
    return name if occurrence == 1 else f"{name}#{occurrence}"


def without_numbers(name: str) -> str:
    """The name that an id shares with the other windows of its row, and with the rows that repeat that name."""
    return _ENDING.sub("", name) if "#" in name or "@" in name else name


def in_corpus(corpus: str | None, name: str) -> str:
    """An id with its member of a named mix, as in `en:clip`."""
    return name if corpus is None else f"{corpus}:{name}"


def corpus_names(corpus: str | None, members: Collection[str]) -> list[str]:
    """The full name of a member, and then any shorter one that it had among `members`, before their mix was nested."""
    parts = corpus.split("/") if corpus else []
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    earlier = [ending for ending in endings if ending in members]
    return list(dict.fromkeys(endings[:1] + earlier[:1]))

"""Noting the rows that have no text, in whatever source, and the fields that might hold it."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from asrdata.model.account import Account
from asrdata.model.compact import held_fields, held_text
from asrdata.model.sample import Sample
from asrdata.stages.select import is_marked
from asrdata.storage.blob import Blob
from asrdata.storage.endings import AUDIO_NAME

_TEXT_KEY = re.compile(
    r"(?<!con)text|txt|transcri|sentence|utterance(?!.?id)|caption|lyric|answer"
    r"|(^|[\W_])(words?|wrd|trans|trn|lab|target)$",
    re.I,
)
_PROSE = re.compile(r"[^\W\d_]\W? [^\W\d_]|[^\W\d_\x00-\u024f]{2}")
"""Two words, or two letters of a script that may do without spaces."""
_EXAMINED_ROWS = 5
_EXAMINED_VALUES = 20
_MOST_DEPTH = 4
_MOST_KEYS = 3


def note_missing_text(samples: Sequence[Sample], kind: str | None, account: Account) -> None:
    """Note the rows of a shard whose text is None, or all of them if none has more than an empty one.

    `kind` is the note's name, or None where rows need no text.
    """
    if kind is None or not (empty := list(itertools.filterfalse(held_text, samples))):
        return
    if len(empty) < len(samples):
        empty = [sample for sample in empty if sample.text is None]
    if not (empty := [sample for sample in empty if not is_marked(held_fields(sample)) and not sample.turns]):
        return
    if account.findings is None:
        account.report.notes[kind] += len(empty)
    else:
        for sample in empty:
            account.note(kind, sample)
    for key in _likely_keys(empty):
        account.report.notes[f"text may be in the field {key!r}"] += sum(key in held_fields(each) for each in empty)


def _likely_keys(samples: list[Sample]) -> list[str]:
    """The fields that look most like a transcript, in a few rows from all over the list."""
    scores = Counter[str]()
    for sample in samples[:: -(-len(samples) // _EXAMINED_ROWS)]:
        scores.update({key: _score(key, value) for key, value in sample._own_fields().items()})
    return [key for key, score in scores.most_common(_MOST_KEYS) if score]


def _score(key: object, value: object, depth: int = 0) -> int:
    """2 for the name of a transcript, and 1 more for words. A nested value scores as the best of its parts."""
    is_named = bool(_TEXT_KEY.search(str(key)))
    if isinstance(value, Blob):
        return 2 * is_named
    if isinstance(value, str):
        return 2 * is_named + bool(_PROSE.search(value[:200])) if value and not AUDIO_NAME.search(value) else 0
    if depth == _MOST_DEPTH or not isinstance(value, dict | list):
        return 0
    parts = value.items() if isinstance(value, dict) else zip(itertools.repeat(key), value)
    return max((_score(*part, depth + 1) for part in itertools.islice(parts, _EXAMINED_VALUES)), default=0)

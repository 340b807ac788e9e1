"""From a cut's supervisions to its text, its fields and its segments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from asrdata.formats.lhotse.schema import SAME_SECONDS, Cut, Supervision
from asrdata.formats.lhotse.words import timed_words
from asrdata.model.segments import Segment, text_of
from asrdata.model.timed import SUPERVISIONS_FIELD
from asrdata.model.timeline import TimeMap

_OVERHANG = "supervision beyond its cut"
_NEIGHBOUR = "text of a neighbouring supervision left out"
_OVERHANG_SECONDS = 0.02
"""A supervision that passes the edge of its cut by more than this is no rounding error."""


class Transcript(NamedTuple):
    own: list[Supervision]
    """The supervisions that describe the cut, in order of time."""
    segments: Sequence[Segment]
    notes: list[str]
    """How the text and the segments may differ from what is spoken."""


def transcript_of(cut: Cut, *, in_shar: bool = False) -> Transcript:
    if not cut.supervisions:
        return Transcript([], (), [])
    if _is_plain(cut.supervisions, cut.duration):
        (only,) = cut.supervisions
        return Transcript([only], (Segment(0.0, cut.duration, only.text, _speaker(only)),), [])
    ordered = sorted(cut.supervisions, key=lambda each: each.start)
    own, notes = _own_supervisions(ordered, cut.duration)
    words, more_notes = timed_words(cut, ordered, in_shar=in_shar)
    segments, own_ids = [], set(map(id, own))
    for each, its_words in zip(ordered, words, strict=True):
        text = each.text if its_words or id(each) in own_ids else None  # words tell which part is spoken in the cut
        end = each.start + max(each.duration, 0)
        segments.append(Segment(each.start, end, text or text_of(its_words) or text, _speaker(each), its_words))
    return Transcript(own, TimeMap.whole(cut.duration).segments(segments), notes + more_notes)


def described(
    own: list[Supervision], custom: dict[str, Any] | None, supervisions: list[Any], seconds: float
) -> tuple[str | None, str | None, dict[str, Any]]:
    """A cut's text, language and fields. `supervisions` are all that it has, as the manifest gives them.

    The texts are joined. A language, speaker or gender is kept if all agree on it.
    """

    def shared(name: str) -> str | None:
        values = {getattr(each, name) for each in own}
        return str(*values) if len(values) == 1 and None not in values else None

    fields = ((len(own) == 1 and own[0].custom) or {}) | (custom or {})
    fields |= {name: value for name in ("speaker", "gender") if (value := shared(name))}
    if len(supervisions) > 1 or (own and not _is_plain(own, seconds)):
        fields[SUPERVISIONS_FIELD] = supervisions
    texts = [each.text for each in own if each.text is not None]
    return " ".join(texts) if texts else None, shared("language"), fields


def _is_plain(supervisions: list[Supervision], seconds: float) -> bool:
    return len(supervisions) == 1 and not supervisions[0].alignment and supervisions[0].spans(seconds)


def _speaker(supervision: Supervision) -> str | None:
    return None if supervision.speaker in (None, "") else str(supervision.speaker)


def _own_supervisions(parts: list[Supervision], seconds: float) -> tuple[list[Supervision], list[str]]:
    """The supervisions that describe a cut that is that long, and the notes on them.

    One that lies mostly outside belongs to a neighbour, unless the cut has no other text: it is then a window of it.
    """

    def outside(each: Supervision) -> float:
        return max(-each.start, 0) + max(each.start + each.duration - seconds, 0)

    def overhangs(each: Supervision) -> bool:
        return max(-each.start, each.start + each.duration - seconds) > _OVERHANG_SECONDS

    notes = []
    inside = [each for each in parts if outside(each) <= each.duration / 2 + SAME_SECONDS]
    if len(inside) < len(parts) and any(each.text for each in inside):
        if sum(bool(each.text) for each in inside) < sum(bool(each.text) for each in parts):
            notes.append(_NEIGHBOUR)
        parts = inside
    if any(each.text and overhangs(each) for each in parts):
        notes.append(_OVERHANG)
    return parts, notes

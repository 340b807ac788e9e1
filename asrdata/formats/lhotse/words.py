"""The word alignments of a cut's supervisions, moved to the cut's clock.

Lhotse times words from the start of the recording. Cutting moves the supervisions and leaves their words alone, so the
cut's `start` is the difference. Shar and `save_audios` set that to 0, which loses it. So a clock is used only if it
puts the words into their supervisions, and no other is as likely.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import msgspec

from asrdata.formats.lhotse.schema import Cut, Supervision
from asrdata.model.segments import Segment, by_start
from asrdata.model.words import SILENCE

_UNCLEAR = "words with an unclear clock left out"
_MALFORMED = "malformed word alignment left out"
_ROUNDING_SECONDS = 0.02
_SLACK_SECONDS = 0.1
"""How far an aligner may put a word outside its supervision."""
_CHANGES = re.compile(r"(_(sp|vp|tp)[\d.]+)+$")
"""What the perturbations add to an id."""


class _Item(msgspec.Struct, array_like=True):
    symbol: str
    start: float
    duration: float


class _NamedItem(_Item, array_like=False):
    """The form before Lhotse 1.8."""


class _Aligned(NamedTuple):
    """A supervision's items. They lie within it if the cut starts between `earliest` and `latest` on their clock."""

    supervision: Supervision
    items: list[_Item]
    earliest: float
    latest: float

    def fits(self, start: float) -> bool:
        return self.earliest - _SLACK_SECONDS <= start <= self.latest + _SLACK_SECONDS

    def words(self, start: float) -> tuple[Segment, ...]:
        """Without the silences. A symbol such as `sil` is a word if the text has it."""
        silences = SILENCE.difference((self.supervision.text or "").lower().split())
        words = [
            Segment(round(item.start - start, 8), round(item.start + item.duration - start, 8), symbol)
            for item in self.items
            if (symbol := item.symbol.strip()) and symbol.lower() not in silences
        ]
        return tuple(sorted(words, key=by_start))


def timed_words(cut: Cut, ordered: list[Supervision], *, in_shar: bool) -> tuple[list[tuple[Segment, ...]], list[str]]:
    """The words of each of the cut's supervisions, and the notes on any that were left out."""
    words: list[tuple[Segment, ...]] = [()] * len(ordered)
    aligned, notes = dict[int, _Aligned](), set[str]()
    for number, supervision in enumerate(ordered):
        try:
            if found := _aligned(supervision):
                aligned[number] = found
        except ValueError:
            notes.add(_MALFORMED)
    if aligned:
        starts = _starts(list(aligned.values()), cut.start, is_known=not in_shar or _was_whole(cut))
        for (number, each), start in zip(aligned.items(), starts, strict=True):
            if start is not None and each.fits(start):
                words[number] = each.words(start)
            else:
                notes.add(_UNCLEAR)
    return words, sorted(notes)


def _aligned(supervision: Supervision) -> _Aligned | None:
    kinds = supervision.alignment
    if not isinstance(kinds, dict) or not (stored := kinds.get("word") or kinds.get("words")):
        return None
    is_named = isinstance(stored, list) and isinstance(stored[0], dict)
    items: list[_Item] = msgspec.convert(stored, list[_NamedItem] if is_named else list[_Item], strict=False)
    if not all(item.duration >= 0 and math.isfinite(item.start + item.duration) for item in items):
        raise ValueError
    first, last = min(item.start for item in items), max(item.start + item.duration for item in items)
    return _Aligned(supervision, items, last - supervision.start - supervision.duration, first - supervision.start)


def _starts(aligned: list[_Aligned], stated: float, *, is_known: bool) -> list[float] | list[None]:
    """Where the cut starts on the clock of each supervision's words, or None if that cannot be told.

    On the recording's clock it starts at `stated`, or later if a start was lost. `is_known` says that none seems lost.
    """
    earliest, latest = max(stated, *(each.earliest for each in aligned)), min(each.latest for each in aligned)
    if abs(latest - earliest) <= _ROUNDING_SECONDS:  # only one start puts all the words into their supervisions
        return [stated if earliest - stated <= _ROUNDING_SECONDS else latest] * len(aligned)
    if is_known and 2 * sum(each.fits(stated) for each in aligned) > len(aligned):
        return [stated] * len(aligned)
    if latest < stated - _SLACK_SECONDS:  # too early for any recording: they count from the cut, or the supervision
        clocks = {(0.0,) * len(aligned), tuple(-each.supervision.start for each in aligned)}
        if len(fitting := [clock for clock in clocks if all(map(_Aligned.fits, aligned, clock))]) == 1:
            return list(fitting[0])
    return [None] * len(aligned)


def _was_whole(cut: Cut) -> bool:
    """Whether a cut in Shar has the id that Lhotse gives the cut of a whole recording: the recording's, or that and -N.

    A cut that was trimmed to a supervision has that one's id, and a window may begin inside one.
    """
    assert cut.recording
    own, recording = (_CHANGES.sub("", str(each)) for each in (cut.id, cut.recording.id))
    if any(each.start < -_ROUNDING_SECONDS for each in cut.supervisions):
        return False
    is_trimmed = [each.id for each in cut.supervisions] == [cut.id]
    return own == recording or (not is_trimmed and bool(re.fullmatch(rf"{re.escape(recording)}-\d+", own)))

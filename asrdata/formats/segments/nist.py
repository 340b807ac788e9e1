"""NIST's formats, in which each line names its recording and channel: RTTM, CTM and STM."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from asrdata.formats.segments.timed import timed
from asrdata.formats.shared.rows import as_float, as_seconds
from asrdata.model.segments import Segment
from asrdata.model.words import SILENCE
from asrdata.storage.table import malformed

COMMENT = ";;"
_STM = re.compile(r"(\S+)\s+(\S+)\s+(\S+)\s+(\S+)\s+(\S+)(?:\s+<(\S*)>(?!\S))?\s*(.*)")
_NO_SPEECH = ("inter_segment_gap", "excluded_region")
_ABSENT = ("<NA>", "NA")
_OTHER_TYPES = re.compile("SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P")

Line = tuple[str, str, Segment | None, bool]
"""A recording, a channel, what is said if anything is, and whether that is a word."""


class LineFormat(NamedTuple):
    parse: Callable[[str], Line]
    recording_column: int = 0
    comments: tuple[str, ...] = (COMMENT,)


class StmLine(NamedTuple):
    recording: str
    channel: str
    speaker: str
    start: str
    end: str
    labels: str | None
    text: str

    @classmethod
    def of(cls, line: str) -> StmLine:
        if not (cells := _STM.fullmatch(line)):
            raise malformed(f"it is not a recording, a channel, a speaker, a start, an end and a text: {line!r:.80}")
        return cls(*cells.groups())

    @property
    def is_ignored(self) -> bool:
        return self.text.lower() == "ignore_time_segment_in_scoring"


def _stm(line: str) -> Line:
    cells = StmLine.of(line)
    segment = timed(cells.start, cells.end, cells.text, cells.speaker)
    is_gap = cells.is_ignored or cells.speaker.lower() in _NO_SPEECH or cells.text.lower() in _NO_SPEECH
    return cells.recording, cells.channel, None if is_gap else segment, False


def _ctm(line: str) -> Line:
    """After the word may come a confidence, a type and a speaker."""
    if not 5 <= len(cells := line.split()) <= 8:
        raise malformed(f"it is not a recording, a channel, a start, a duration and a word: {line!r:.80}")
    if len(cells) > 5 and not _is_confidence(cells[5]):
        raise malformed(f"{cells[5]!r:.80} follows the word {cells[4]!r:.80}, and is no confidence")
    speaker = cells[7] if len(cells) == 8 and cells[7] not in _ABSENT else None
    word = _lasting(cells[2], cells[3], cells[4].replace("<space>", " "), speaker)
    return cells[0], cells[1], None if cells[4].lower() in SILENCE else word, True


def _rttm(line: str) -> Line:
    cells = line.split()
    if _OTHER_TYPES.fullmatch(kind := cells[0].upper()) and len(cells) > 2:
        return cells[1], cells[2], None, False
    if kind not in ("SPEAKER", "LEXEME") or not 8 <= len(cells) <= 10:
        raise malformed(f"it is not a type such as SPEAKER, and then 7 to 9 values without spaces: {line!r:.80}")
    if len(cells) > 8 and not _is_confidence(cells[8]):
        raise malformed(f"{cells[8]!r:.80} follows the speaker {cells[7]!r:.80}, and is no confidence")
    text, speaker = (None if cell == "<NA>" else cell for cell in (cells[5], cells[7]))
    return cells[1], cells[2], _lasting(cells[3], cells[4], text, speaker), kind == "LEXEME"


def _is_confidence(cell: str) -> bool:
    """If not, a space may have split the value before it."""
    return cell in _ABSENT or "nan" in cell.lower() or not math.isnan(as_float(cell))


def _lasting(start: str, duration: str, text: str | None, speaker: str | None) -> Segment:
    first = as_seconds("the start", start)
    return Segment(first, round(first + as_seconds("the duration", duration), 9), text, speaker)


LINE_FORMATS = {"rttm": LineFormat(_rttm, 1, (";", "#")), "ctm": LineFormat(_ctm), "stm": LineFormat(_stm)}


def channel_index(label: str, first: int = 1) -> int | None:
    """The index, from 0, of a channel that is given as a letter, or as a number from `first`."""
    if label.isdecimal():
        return int(label) - first
    return "ABCDEFGH".index(label.upper()) if re.fullmatch("[A-Ha-h]", label) else None

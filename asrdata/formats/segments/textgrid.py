"""Praat's TextGrid, long or short."""

from __future__ import annotations

import re
from typing import Any

from asrdata.dependencies import require
from asrdata.errors import DataError
from asrdata.formats.segments.timed import Timed, at_line, timed
from asrdata.formats.shared.rows import as_seconds
from asrdata.model.words import SILENCE
from asrdata.storage.table import malformed

_ROLE = re.compile(
    r"(?:(?P<speaker>.*) - )?(?:(?P<words>words?|ORT(?:-MAU)?)"
    r"|(?P<sounds>phones?|phonemes?|syllables?|(?:KAN-)?MAU|KAN)|utterances?|sentences?|text|transcript(?:ion)?)",
    re.I,
)
_TIME = re.compile(r"^[ \t]*(xmin|xmax)[ \t]*=[ \t]*(.*)", re.M)
_TIERS = re.compile(r"<exists>\s+(?:size\s*=\s*)?(\d+)")
_SIZE = re.compile(r'"(?:Interval|Text)Tier"[ \t]*\n(?:.*\n){3}\D*(\d+)')


def read_textgrid(text: str) -> Timed:
    """A tier holds words or sounds if its name says so. Any other tier of intervals is a speaker's."""
    result = Timed([], [])
    for tier in _tiers(text):
        role = _ROLE.fullmatch(name := tier["name"].strip())
        if tier["class"] != "IntervalTier" or (role and role["sounds"]):
            continue
        speaker = role["speaker"] if role else name or None
        target = result.words if role and role["words"] else result.segments
        for number, (start, end, label) in enumerate(tier["entries"], 1):
            if label.lower() not in SILENCE:
                try:
                    target.append(timed(start, end, " ".join(label.split()), speaker))
                except DataError as error:
                    raise DataError(f"interval {number} of the tier {name!r}: {error}", reason=error.reason) from None
    return result


def _tiers(text: str) -> list[dict[str, Any]]:
    """praatio stops without a word where a file is damaged, so what it finds is compared with the stated sizes."""
    parser = require("praatio.utilities.textgrid_io", "segments", "Reading TextGrid files")
    errors = require("praatio.utilities.errors", "segments", "Reading TextGrid files")
    if not (count := _TIERS.search(text)):
        raise at_line(1, malformed("this is not a TextGrid with tiers, in one of Praat's text formats"))
    plain = re.sub(r"\n\s*\n", "\n", _TIME.sub(_plain_time, text)).lstrip() + "\n"
    try:
        tiers: list[dict[str, Any]] = parser.parseTextgridStr(plain.replace("\n", "\n\n", 1), True)["tiers"]
    except (errors.PraatioException, ValueError, IndexError) as error:
        raise malformed(f"the TextGrid is cut or damaged ({error})") from None
    sizes = _SIZE.findall(plain)
    if not len(tiers) == len(sizes) == int(count[1]):
        raise malformed(f"it should have {count[1]} tiers, but {min(len(tiers), len(sizes))} can be read")
    for tier, size in zip(tiers, sizes, strict=True):
        if (found := len(tier["entries"])) != int(size):
            raise malformed(f"the tier {tier['name']!r} should have {size} entries, but {found} can be read")
    return tiers


def _plain_time(line: re.Match[str]) -> str:
    """In the long format, praatio drops a minus sign and refuses an exponent."""
    try:
        return f"{line[1]} = {as_seconds(line[1], line[2].strip()):.17f}"
    except DataError as error:
        raise at_line(line.string.count("\n", 0, line.start()) + 1, error) from None

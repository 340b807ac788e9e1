"""Matching timed words with segments, and with the segments' own texts."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from asrdata.model.segments import Segment, by_start, text_of

SILENCE = frozenset(("", "sil", "sp", "<eps>", "<sil>", "[sil]", "!sil", "<p:>", "<s>", "</s>", "<b>"))
"""What aligners write in place of a word, in lower case."""
_NEAR_SECONDS = 1.0
"""How far from its segment an aligner may put a word that the segment's text has."""
_ALIGNED_UNITS = 400
"""How many words or characters are aligned at a time, so that the time grows only as the text does."""
_REPLACING, _SKIPPING = 3, 2
"""The costs of edits. A match between two skips costs less than two replacements."""
_CHARACTER = re.compile(r"\w")
_SPACED = r"[^\W\u0e00-\u1dff\u2e80-\U0003ffff]"
"""A letter or digit, unless it is of a script that may do without spaces, such as Thai or Chinese."""
_UNIT = re.compile(rf"{_SPACED}+|\w")


def with_words(segments: Iterable[Segment], words: Iterable[Segment]) -> list[Segment]:
    """Put each word into the segment that holds its midpoint, and return the segments in order of time.

    Where several do, the word's own speaker decides, then whose text has it, and then the latest start. Where none
    does, it goes to a near segment whose text still needs it, or else becomes a segment of its own. A segment with no
    text gets that of its words.
    """
    ordered = sorted(segments, key=by_start)
    starts, reach = list(map(by_start, ordered)), list(itertools.accumulate((each.end for each in ordered), max))
    held: list[list[Segment]] = [[] for _ in ordered]

    def holders(word: Segment, slack: float) -> list[int]:
        middle = (word.start + word.end) / 2
        near = range(bisect.bisect_left(reach, middle - slack), bisect.bisect_right(starts, middle + slack))
        return [number for number in near if ordered[number].end >= middle - slack]

    def put(word: Segment, numbers: list[int]) -> None:
        best = numbers[0] if len(numbers) == 1 else max(numbers, key=lambda n: (*_claim(ordered[n], word), n))
        held[best].append(word)

    outside, strays = [], []
    for word in sorted(words, key=by_start):
        if numbers := holders(word, 0):
            put(word, numbers)
        else:
            outside.append(word)
    for word in outside:
        if numbers := [n for n in holders(word, _NEAR_SECONDS) if _needs(ordered[n], held[n], word)]:
            put(word, numbers)
        else:
            strays.append(replace(word, words=(word,)))
    filled = (
        replace(segment, text=segment.text or text_of(own), words=tuple(sorted(own, key=by_start))) if own else segment
        for segment, own in zip(ordered, held, strict=True)
    )
    return sorted([*filled, *strays], key=by_start)


def _claim(segment: Segment, word: Segment) -> tuple[bool, bool]:
    return word.speaker is not None and segment.speaker == word.speaker, _count(word, segment.text) > 0


def _needs(segment: Segment, held: list[Segment], word: Segment) -> bool:
    """Whether its text has the word more often than the words that it holds do."""
    return _count(word, segment.text) > _count(word, text_of(held))


def _count(word: Segment, text: str | None) -> int:
    """How often the text has that word."""
    own, written = ("  ".join(_UNIT.findall(_folded(each or ""))) for each in (word.text, text))
    return f" {written} ".count(f" {own} ") if own else 0


def with_only(segment: Segment, numbers: Sequence[int], parts: Sequence[str] | None = None) -> Segment:
    """A segment with only these of its words, and the part of its text that they stand for.

    `parts` is its `text_by_word`, if that is at hand.
    """
    if len(numbers) == len(segment.words):
        return segment
    words = tuple(segment.words[number] for number in numbers)
    if parts := text_by_word(segment) if parts is None else parts:
        return replace(segment, text="".join(parts[number] for number in numbers).strip(), words=words)
    return replace(segment, text=text_of(words) or (segment.text and ""), words=words)


def text_by_word(segment: Segment) -> list[str]:
    """The text, split where each word starts, so that it keeps its punctuation. Empty if most words are not in it.

    The words are aligned with the text. One that differs, such as `<unk>`, stands for the text's word in its place, and
    one that the text lacks gets nothing. Text that has no word goes with the word before it.
    """
    text, words = segment.text or "", [each.text or "" for each in segment.words]
    if text.split(" ") == words:
        return [f"{word} " for word in words]
    written, said = _units(_folded(text), list(map(_folded, words)))
    places = _aligned(list(itertools.chain.from_iterable(said)), [each[0] for each in written])
    edges = list(itertools.accumulate(map(len, said), initial=0))
    found = sum(any(is_same for _, is_same in places[start:end]) for start, end in itertools.pairwise(edges))
    if 2 * found <= len(words):
        return []
    firsts = (places[edge][0] if edge < len(places) else len(written) for edge in edges[1:-1])
    starts = [_start_of(first, written, text) for first in firsts]
    return [text[start:end] for start, end in itertools.pairwise([0, *starts, len(text)])]


def _units(text: str, words: list[str]) -> tuple[list[re.Match[str]], list[list[str]]]:
    """What is aligned of a text, and of each word: characters if all of those agree, and otherwise words."""
    written, said = list(_UNIT.finditer(text)), [_UNIT.findall(word) for word in words]
    ours, theirs = [each[0] for each in written], list(itertools.chain.from_iterable(said))
    if ours != theirs and "".join(ours) == "".join(theirs):
        return list(_CHARACTER.finditer(text)), [list("".join(each)) for each in said]
    return written, said


def _aligned(said: list[str], written: list[str]) -> list[tuple[int, bool]]:
    """For each of `said`, the place in `written` that it stands for or precedes, and whether that is the same."""
    if said == written:
        return list(zip(range(len(said)), itertools.repeat(True)))
    result, place = list[tuple[int, bool]](), 0
    while (done := len(result)) < len(said):
        some = _by_fewest_edits(said[done : done + _ALIGNED_UNITS], written[place : place + _ALIGNED_UNITS])
        kept = len(some) if done + len(some) == len(said) else len(some) // 2  # what follows may change the rest
        result += [(place + own, is_same) for own, is_same in some[:kept]]
        place += some[kept][0] if kept < len(some) else 0
    return result


def _by_fewest_edits(said: list[str], written: list[str]) -> list[tuple[int, bool]]:
    differ = _REPLACING * (np.array(said, object)[:, None] != np.array(written, object))
    rest = _SKIPPING * np.arange(len(written), -1, -1)
    costs = np.tile(rest, (len(said) + 1, 1))  # of aligning what is left of both
    for row in reversed(range(len(said))):
        best = costs[row + 1] + _SKIPPING
        np.minimum(best[:-1], costs[row + 1, 1:] + differ[row], out=best[:-1])
        costs[row] = np.minimum.accumulate((best - rest)[::-1])[::-1] + rest  # or after skipping some of `written`
    result, place = list[tuple[int, bool]](), 0
    while (row := len(result)) < len(said):
        if place < len(written) and costs[row, place] == costs[row + 1, place + 1] + differ[row, place]:
            result.append((place, not differ[row, place]))
            place += 1
        elif costs[row, place] == costs[row + 1, place] + _SKIPPING:
            result.append((place, False))
        else:
            place += 1
    return result


def _start_of(place: int, written: list[re.Match[str]], text: str) -> int:
    """Where the text is split before one of its words. An opening quote goes with its word."""
    if not 0 < place < len(written):
        return len(text) if place else 0
    start = written[place].start()
    return text.rfind(" ", written[place - 1].end(), start) + 1 or start


def _folded(text: str) -> str:
    """In lower case, and as long as before."""
    return text.replace("İ", "i").lower()

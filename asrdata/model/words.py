"""Matching timed words with segments, and with the segments' own texts."""

from __future__ import annotations

import bisect
import difflib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from asrdata.model.segments import Segment, by_start, text_of

SILENCE = frozenset(("", "sil", "sp", "<eps>", "<sil>", "[sil]", "!sil", "<p:>", "<s>", "</s>", "<b>"))
"""What aligners write in place of a word, in lower case."""
_NEAR_SECONDS = 1.0
"""How far from its segment an aligner may put a word that the segment's text has."""
_ALIGNED_UNITS = 400
"""How many words or characters are aligned at a time, so that the time grows only as the text does."""
_WORD, _CHARACTER = re.compile(r"\w+"), re.compile(r"\w")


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
    """How often the text has that word. Thai, and the scripts after it in Unicode, may have no spaces around it."""
    spelling = "\\W*".join(map(re.escape, _WORD.findall(word.text or "")))
    pattern = rf"(?<!\w){spelling}(?!\w)" if spelling[:1] < "\u0e00" else spelling
    return len(re.findall(pattern, text, re.I)) if spelling and text else 0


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
    if len(tokens := text.split(" ")) == len(words) and tokens == words:
        return [f"{token} " for token in tokens]
    unit = _WORD if 2 * len(tokens) > len(words) else _CHARACTER  # some scripts have no spaces
    written, said = list(unit.finditer(_folded(text))), [unit.findall(_folded(word)) for word in words]
    places = list(_aligned(list(itertools.chain.from_iterable(said)), [each[0] for each in written]))
    edges = list(itertools.accumulate(map(len, said), initial=0))
    found = sum(any(is_same for _, is_same in places[start:end]) for start, end in itertools.pairwise(edges))
    if 2 * found <= len(words):
        return []
    firsts = (places[edge][0] if edge < len(places) else len(written) for edge in edges[1:-1])
    starts = [_start_of(first, written, text) for first in firsts]
    return [text[start:end] for start, end in itertools.pairwise([0, *starts, len(text)])]


def _aligned(said: list[str], written: list[str]) -> Iterator[tuple[int, bool]]:
    """For each of `said`, the place in `written` that it stands for or precedes, and whether that is the same."""
    done = place = 0
    while done < len(said):
        some, text = said[done : done + _ALIGNED_UNITS], written[place : place + _ALIGNED_UNITS]
        runs = [("equal", 0, len(some), 0, len(text))]
        if some != text:
            runs = list(difflib.SequenceMatcher(None, some, text, autojunk=False).get_opcodes())
        if done + len(some) < len(said):  # near the end of this piece, what follows may fit better
            runs = [run for run in runs if run[1] < _ALIGNED_UNITS / 2]
        for kind, start, end, first, last in runs:
            yield from ((place + min(first + step, last), kind == "equal") for step in range(end - start))
        done, place = done + runs[-1][2], place + runs[-1][4]


def _start_of(place: int, written: list[re.Match[str]], text: str) -> int:
    """Where the text is split before one of its words. An opening quote goes with its word."""
    if not 0 < place < len(written):
        return len(text) if place else 0
    start = written[place].start()
    return text.rfind(" ", written[place - 1].end(), start) + 1 or start


def _folded(text: str) -> str:
    """In lower case, and as long as before."""
    return text.replace("İ", "i").lower()

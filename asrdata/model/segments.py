"""Timed text: who says what, and when.

An hour of word timings takes two megabytes as objects. So a planned sample mostly holds `LazySegments`, which are
worked out when they are read, and it is `Decode` that turns them into a tuple.
"""

from __future__ import annotations

import bisect
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from asrdata.errors import DataError
from asrdata.model.lazy import Deferred, LazySequence

SAME_SECONDS = 1e-6
"""Times that differ by less are equal."""
PAST_THE_END = "segment past the end"

_FURTHEST = 100
"""How many characters of a text may lie between two timed words."""
_FIRST_WORD, _NEXT_WORD = re.compile(r"(\S+)"), re.compile(r"\s(\S+)")


class Segment(msgspec.Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """A stretch of speech in a sample: who says what, and when.

    `sample.segments` holds them. They come from Lhotse's supervisions and alignments, from `AttachSegments`, or from
    your own code.

    Every cut, change of speed, padding, join and overlap moves the segments, and clips those that cross an edge. A
    segment that loses words loses their part of its text. A stage of your own that sets `offset` must set `segments`
    too, and one that changes `text` belongs after the stages that take the text from the segments.

    `Decode` works the times out again from the audio's true length, so a wrong duration in a manifest moves no word.
    Where it cannot, as for windows of joined clips whose durations are over 0.2 s off, the row is bad. Segments that
    end over 0.2 s after the audio are clipped and noted in the report, and are a fault in `asrdata check`.

    A clip that was given no segments counts as one, with its text and its field `speaker`. So joined and overlapped
    clips always have segments.

    Args:
        start: Seconds from the start of the sample.
        end: Seconds from the start of the sample.
        text: What is said.
        speaker: Who says it. Speakers of one name count as one person. So before you combine clips, add the recording's
            name to the labels of a diarizer, such as `SPEAKER_00`.
        words: Its words, which are segments too. Their times also count from the start of the sample.

    Examples:
        ```python
        words = ad.Segment(28.0, 29.5, "good"), ad.Segment(30.5, 31.5, "morning")
        talk = [ad.Segment(1.0, 4.0, "Hello.", "A"), ad.Segment(28.0, 31.5, "Good morning!", "B", words)]
        meeting = ad.Sample("meeting", duration=3600, segments=talk)
        ```
    """

    start: float
    end: float
    text: str | None = None
    speaker: str | int | None = None
    words: tuple[Segment, ...] = ()


class Untimed(tuple[Segment, ...]):
    """The segments of a sample that was given none. A plain empty tuple means that nobody speaks."""

    __slots__ = ()


UNTIMED = Untimed()
by_start = operator.attrgetter("start")
encode_segments = msgspec.msgpack.Encoder(enc_hook=lambda number: number.item()).encode  # the hook is for NumPy's
decode_segments = msgspec.msgpack.Decoder(list[tuple[Segment, ...]]).decode
"""For those of a batch, which this takes from a worker several times faster than pickle."""
_decode = msgspec.msgpack.Decoder(tuple[Segment, ...]).decode


class LazySegments(LazySequence[Segment]):
    """The segments that `call(*arguments)` gives."""

    __slots__ = ("made_by",)

    def __init__(self, call: Callable[..., Iterable[Segment]], *arguments: Any) -> None:
        self.made_by = Deferred(call, arguments)

    def load(self) -> Iterable[Segment]:
        return self.made_by()

    def between(self, start: float, end: float) -> Iterable[Segment]:
        """At least those that meet that stretch, in order. Stored ones load no more than they must."""
        return self


def between(segments: Iterable[Segment], start: float, end: float) -> Iterable[Segment]:
    return segments.between(start, end) if isinstance(segments, LazySegments) else segments


def packed(segments: Iterable[Segment]) -> LazySegments:
    """The same segments in a sixth of the memory."""
    return unpacked(encode_segments(tuple(segments)))


def unpacked(encoded: bytes) -> LazySegments:
    return LazySegments(_decode, encoded)


def to_plain(segments: Iterable[Segment]) -> Any:
    """For JSON or an index: a list of `[start, end, text, speaker, words]`, each without its trailing defaults."""
    return msgspec.msgpack.decode(encode_segments(tuple(segments)))


def from_plain(value: object) -> tuple[Segment, ...]:
    try:
        return msgspec.convert(value, tuple[Segment, ...])
    except msgspec.ValidationError as error:
        raise DataError(f"its segments are not [start, end, text, ...]: {error}", reason="malformed row") from None


def with_words(segments: Iterable[Segment], words: Iterable[Segment]) -> list[Segment]:
    """Put each word into the segment that holds its midpoint, and return the segments in order of time.

    Where several do, the word's own speaker decides, then whose text has it, and then the latest start.
    A segment with no text gets that of its words. A word that no segment holds becomes a segment of its own.
    """
    ordered = sorted(segments, key=by_start)
    starts, reach = list(map(by_start, ordered)), list(itertools.accumulate((each.end for each in ordered), max))
    held: list[list[Segment]] = [[] for _ in ordered]
    strays = []
    for word in sorted(words, key=by_start):
        middle = (word.start + word.end) / 2
        near = range(bisect.bisect_left(reach, middle), bisect.bisect_right(starts, middle))
        if holders := [number for number in near if ordered[number].end >= middle]:
            held[
                holders[0]
                if len(holders) == 1
                else max(holders, key=lambda number: (*_claim(ordered[number], word), number))
            ].append(word)
        else:
            strays.append(replace(word, words=(word,)))
    filled = (
        replace(segment, text=segment.text or text_of(own), words=tuple(own)) if own else segment
        for segment, own in zip(ordered, held, strict=True)
    )
    return sorted([*filled, *strays], key=by_start)


def _claim(segment: Segment, word: Segment) -> tuple[bool, bool]:
    is_said = re.search(rf"(?<!\w){re.escape(word.text or '')}(?!\w)", segment.text or "", re.I) is not None
    return word.speaker is not None and segment.speaker == word.speaker, is_said


def text_of(segments: Iterable[Segment]) -> str | None:
    """Their texts, joined by spaces. None if none has a text."""
    texts = [each.text for each in segments if each.text is not None]
    return " ".join(filter(None, texts)) if texts else None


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

    A word that is not, such as `<unk>`, stands for the text's next one.
    """
    text, starts, at, strangers = segment.text or "", [], 0, 0
    folded = _folded(text)
    for word in (_folded(each.text or "") for each in segment.words):
        if word and (start := folded.find(word, at, at + len(word) + _FURTHEST)) >= 0:
            starts.append(folded.rfind(" ", at, start) + 1 or start)  # an opening quote goes with its word
            at = start + len(word)
        else:
            token = (_NEXT_WORD if starts else _FIRST_WORD).search(folded, at)
            starts.append(token.start(1) if token else len(text))
            at, strangers = token.end() if token else len(text), strangers + 1
    if 2 * strangers > len(starts) - 1:
        return []
    return [text[start:end] for start, end in itertools.pairwise([0, *starts[1:], len(text)])]


def _folded(text: str) -> str:
    """In lower case, and as long as before."""
    return text.replace("İ", "i").lower()

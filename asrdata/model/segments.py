"""Timed text: who says what, and when.

An hour of word timings takes two megabytes as objects. So a planned sample mostly holds `LazySegments`, which are
worked out when they are read, and it is `Decode` that turns them into a tuple.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from asrdata.errors import DataError
from asrdata.model.lazy import Deferred, LazySequence

SAME_SECONDS = 1e-6
"""Times that differ by less are equal."""
PAST_THE_END = "segment past the end"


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


def text_of(segments: Iterable[Segment]) -> str | None:
    """Their texts, joined by spaces. None if none has a text."""
    texts = [each.text for each in segments if each.text is not None]
    return " ".join(filter(None, texts)) if texts else None

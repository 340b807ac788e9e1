"""Whisper's JSON, as openai-whisper, faster-whisper, WhisperX, OpenAI's API, transformers and whisper.cpp write it."""

from __future__ import annotations

import json
import math

import msgspec
from msgspec.structs import replace

from asrdata.errors import DataError
from asrdata.formats.segments.timed import Timed, at_line, timed
from asrdata.model.segments import Segment
from asrdata.storage.table import malformed


class _Word(msgspec.Struct):
    word: str | None = None
    text: str | None = None
    start: float | None = None
    end: float | None = None
    speaker: str | int | None = None


class _Offsets(msgspec.Struct, rename={"start": "from", "end": "to"}):
    """In milliseconds."""

    start: float
    end: float


class _Segment(_Word):
    timestamp: tuple[float | None, float | None] | None = None
    offsets: _Offsets | None = None
    words: list[_Word | tuple[float, float, str, float]] | None = None
    """Older releases of faster-whisper have named tuples."""


class _Result(msgspec.Struct):
    segments: list[_Segment] | None = None
    chunks: list[_Segment] | None = None
    transcription: list[_Segment] | None = None
    words: list[_Word] | None = None


def read_whisper(text: str) -> Timed:
    try:  # `json` accepts the NaN that Python writes
        document = json.loads(text)
        result = msgspec.convert({"segments": document} if isinstance(document, list) else document, _Result)
    except json.JSONDecodeError as error:
        raise at_line(error.lineno, malformed(f"not JSON ({error.msg}, column {error.colno})")) from None
    except (ValueError, RecursionError) as error:
        raise malformed(f"not Whisper's JSON ({error})") from None
    if all(each is None for each in (result.segments, result.chunks, result.transcription, result.words)):
        raise malformed('not Whisper\'s JSON with times: it has no "segments", "chunks", "transcription" or "words"')
    listed, segments = result.segments or result.chunks or result.transcription or [], []
    for number, each in enumerate(listed, 1):
        try:
            segments.append(_segment(each, listed[number] if number < len(listed) else None))
        except DataError as error:
            raise DataError(f"segment {number}: {error}", reason=error.reason) from None
    has_words = any(each.words for each in segments)
    return Timed(segments, [] if has_words else _words(result.words or [], Segment(0.0, math.inf)))


def _segment(given: _Segment, following: _Segment | None) -> Segment:
    start, end = given.timestamp or (given.start, given.end)
    if given.offsets:
        start, end = given.offsets.start / 1000, given.offsets.end / 1000
    if given.timestamp and end is None:  # transformers' way to say that speech goes on
        if not (following and following.timestamp):
            return replace(timed(start, start, _text(given), given.speaker), end=math.inf)
        end = following.timestamp[0]
    segment = timed(start, end, _text(given), given.speaker)
    words = [each if isinstance(each, _Word) else _Word(each[2], None, *each[:2]) for each in given.words or ()]
    return replace(segment, words=tuple(_words(words, segment)))


def _words(given: list[_Word], within: Segment) -> list[Segment]:
    """Words without times, such as WhisperX's numbers, share the gap between their neighbours."""
    words: list[Segment] = []
    waiting: list[_Word] = []
    for word in given:
        if word.start is None or word.end is None or math.isnan(word.start + word.end):
            waiting.append(word)
            continue
        words += _spread(waiting, words[-1].end if words else min(within.start, word.start), word.start)
        words.append(timed(word.start, word.end, _text(word), word.speaker))
        waiting = []
    return words + _spread(waiting, words[-1].end if words else within.start, within.end)


def _spread(words: list[_Word], start: float, end: float) -> list[Segment]:
    step = (end - start) / len(words) if words and start < end < math.inf else 0
    return [
        Segment(start + n * step, start + (n + 1) * step, _text(word), word.speaker) for n, word in enumerate(words)
    ]


def _text(given: _Word) -> str | None:
    text = given.text if given.word is None else given.word
    return text and text.strip()

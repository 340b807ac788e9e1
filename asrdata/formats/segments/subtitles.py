"""WebVTT and SRT. webvtt-py passes over a bad cue in silence, so it is given one block at a time."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from asrdata.dependencies import require
from asrdata.errors import DataError
from asrdata.formats.segments.timed import Timed, at_line, timed
from asrdata.model.segments import Segment
from asrdata.model.times import clock_seconds
from asrdata.storage.table import malformed

_TIMING = re.compile(r"\s*-?\d+:\d.*->")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]*)>")
_STAMP = re.compile(r"<((?:\d{1,4}:)?\d\d:\d\d\.\d{3})>")
_TAG = r"</?(?:[bciusv]|em|font|lang|r[pt]|ruby|span|strong)(?:[.\s][^<>]*)?>"
"""Anything else in angle brackets, such as `<unk>` or `<inaudible>`, is text."""
_MARKUP = re.compile(rf"<rt>[^<]*|{_TAG}|\{{\\[^{{}}]*\}}|{_STAMP.pattern}", re.I)
_BREAK = re.compile(r"<br\s*/?>", re.I)
_NO_TEXT = "<i></i>"
"""webvtt-py drops a cue that has no line of text."""
_ROLLING = re.compile(_STAMP.pattern + "<c>")
"""YouTube's automatic captions, in which each cue first repeats the line before."""


def read_subtitles(text: str, kind: str) -> Timed:
    webvtt = require("webvtt", "segments", "Reading WebVTT and SRT files")
    segments: list[Segment] = []
    is_rolling, last = bool(_ROLLING.search(text)), ""
    for number, block in _blocks(text, kind, is_rolling):
        try:
            for caption in _captions(webvtt, block, kind):
                repeats = is_rolling and _plain(caption.lines[0]) == last and not _STAMP.search(caption.lines[0])
                lines = caption.lines[1:] if repeats else caption.lines
                last = _plain(" ".join(lines)) or last
                segments += _voices(timed(clock_seconds(caption.start), clock_seconds(caption.end)), " ".join(lines))
        except DataError as error:
            raise at_line(number + (len(block) > 1 and "-->" not in block[0]), error) from None
    return Timed(segments, [])


def _blocks(text: str, kind: str, is_rolling: bool) -> list[tuple[int, list[str]]]:
    """The runs of lines between empty ones, each with its first line's number. SRT's text may go on after one."""
    blocks: list[tuple[int, list[str]]] = []
    is_open, lines = False, text.split("\n")
    for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        if not (stripped := line.strip()):
            if is_open := bool(is_open and (line or is_rolling) and kind == "vtt" and "-->" in blocks[-1][1][-1]):
                blocks[-1][1].append(_NO_TEXT)  # a line of spaces does not end a cue that has no text yet
            continue
        starts_cue = stripped.isdecimal() or _TIMING.match(line) or _TIMING.match(following)
        if not (is_open or (kind == "srt" and blocks and not starts_cue)):
            blocks.append((number, []))
        blocks[-1][1].append(stripped)
        is_open = True
    return blocks


def _captions(webvtt: Any, block: list[str], kind: str) -> list[Any]:
    timings = [line for line in block if _TIMING.match(line)]
    if not timings and kind == "vtt" and _NO_CUE.match(block[0]):
        return []
    numbered = block if block[0].isdecimal() else ["1", *block]
    lines = ["WEBVTT", "", *block, _NO_TEXT] if kind == "vtt" else [*numbered, _NO_TEXT]
    try:
        captions = list(webvtt.from_buffer(lines, format=kind))
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError):
        captions = []
    if not timings or len(captions) != len(timings):
        example = "00:01:02.500 --> 00:01:04.000".replace(".", "." if kind == "vtt" else ",")
        raise malformed(f"it is not a cue with times such as {example}: {' '.join(block)!r:.80}")
    return captions


def _voices(cue: Segment, text: str) -> Iterator[Segment]:
    """A segment for each voice of a cue that says something."""
    parts = ["", *_VOICE.split(text)]
    for speaker, said in zip(parts[::2], parts[1::2], strict=True):
        if plain := _plain(said):
            segment = replace(cue, text=plain, speaker=_plain(speaker) or None)
            yield replace(segment, words=_words(segment, said))


def _words(segment: Segment, said: str) -> tuple[Segment, ...]:
    """The pieces between the times in a cue's text. Each lasts until the next."""
    if len(parts := _STAMP.split(said)) == 1:
        return ()
    stamps = (min(max(clock_seconds(stamp) or 0, segment.start), segment.end) for stamp in parts[1::2])
    times = [segment.start, *stamps, segment.end]
    pieces = zip(times, times[1:], map(_plain, parts[::2]), strict=False)
    return tuple(timed(start, end, text, segment.speaker) for start, end, text in pieces if text)


def _plain(text: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", _BREAK.sub(" ", text))).split())

"""What counts as a fault in a clip that can be read, and the limits that a user may move."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from asrdata.audio.decode import WHOLE_FILE_SLACK
from asrdata.audio.recording import Floats, Recording
from asrdata.model.account import Finding
from asrdata.model.sample import Sample
from asrdata.model.segments import PAST_THE_END, Segment
from asrdata.validation import check_choice, check_flag, check_number

Faults = Iterator[tuple[str, str]]
"""The kind and the message of each fault."""

STRAY_MEMBERS = "member without a row", "member with the name of an earlier one"
"""Training only notes these, but they are audio that was meant to be used."""
ALLOWABLE = (
    *("wrong duration", PAST_THE_END, "duplicate", "empty text", "too much text", "too little text"),
    *("silence", "clipping", "missing shard", *STRAY_MEMBERS),
)
"""The faults that training would read without an error."""

_NOT_LETTERS = re.compile(r"[\W_]+")
_SYLLABLES = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff]")
_PAUSES_SECONDS = 3
"""The silence that may surround a short answer."""
_TIGHT_CUT_SECONDS = 0.25
_FULL_SCALE = 0.98
"""Just below the loudest value of µ-law."""


@dataclass
class Levels:
    """The peak and the clipping of a clip that is read a chunk at a time."""

    peak: float = 0
    """Half the range of the loudest channel. So one silent channel is no fault, and a DC offset is silence."""
    clipped: int = 0
    samples: int = 0

    def add(self, samples: Floats) -> None:
        """Add a chunk of shape `(T, channels)`."""
        extremes = [(float(channel.min()), float(channel.max())) for channel in samples.T]
        self.peak = max(self.peak, *((high - low) / 2 for low, high in extremes))
        self.samples += samples.size
        if any(max(high, -low) >= _FULL_SCALE for low, high in extremes):
            self.clipped += int(np.count_nonzero((samples >= _FULL_SCALE) | (samples <= -_FULL_SCALE)))


@dataclass(frozen=True)
class Rules:
    quick: bool = False
    duration_tolerance: float = WHOLE_FILE_SLACK
    min_chars_per_second: float = 1
    max_chars_per_second: float = 30
    silence_db: float = -60
    max_clipped: float = 0.01
    allow: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_number("--duration-tolerance", self.duration_tolerance, least=0, most=1e9)
        check_number("--min-chars-per-second", self.min_chars_per_second, least=0, most=1e9)
        check_number("--max-chars-per-second", self.max_chars_per_second, above=self.min_chars_per_second, most=1e9)
        check_number("--silence-db", self.silence_db, least=-1000, most=0)
        check_number("--max-clipped", self.max_clipped, least=0, most=1)
        check_flag("quick", self.quick)
        object.__setattr__(self, "allow", (self.allow,) if isinstance(self.allow, str) else tuple(self.allow))
        for kind in self.allow:
            check_choice("fault to allow", kind, ALLOWABLE)

    def with_severity(self, finding: Finding) -> Finding:
        """The finding as a fault or as a note, whichever these rules make it."""
        is_fault = (finding.is_fault or finding.kind in STRAY_MEMBERS) and finding.kind not in self.allow
        return finding._replace(is_fault=is_fault)

    def on_length(self, sample: Sample, recording: Recording) -> Faults:
        if sample.duration is None:
            return
        seconds, end = recording.frames / recording.sample_rate, (sample.offset or 0) + sample.duration
        excess = round(end - seconds, 6)
        if sample.offset is None and abs(excess) > self.duration_tolerance:
            yield "wrong duration", f"the row says {sample.duration:g} s, and the audio lasts {seconds:g} s"
        elif excess > self.duration_tolerance:
            yield PAST_THE_END, f"it ends at {end:g} s, and the audio at {seconds:g} s"

    def on_segments(self, segments: Iterable[Segment], seconds: float | None) -> Faults:
        """The first fault of each kind among the segments and their words."""
        found: dict[str, str] = {}
        for each in (part for segment in segments for part in (segment, *segment.words)):
            if not -self.duration_tolerance <= each.start <= each.end < math.inf:
                found.setdefault("malformed row", f"{_name(each)} runs from {each.start:g} s to {each.end:g} s")
            elif seconds and each.end > seconds + self.duration_tolerance:
                found.setdefault(PAST_THE_END, f"{_name(each)} ends at {each.end:g} s, and the audio at {seconds:g} s")
        yield from found.items()

    def on_text(self, text: str, seconds: float | None) -> Faults:
        if not (count := count_characters(text)):
            yield "empty text", f"{text!r:.80} has no letter or digit" if text.strip() else "it has no transcript"
        elif seconds:
            too_much = count > self.max_chars_per_second * (seconds + _TIGHT_CUT_SECONDS)
            if too_much or count < self.min_chars_per_second * (seconds - _PAUSES_SECONDS):
                message = f"{count / seconds:,.1f} characters a second: {count:,} in {seconds:,.2f} s"
                yield "too much text" if too_much else "too little text", message

    def on_audio(self, levels: Levels) -> Faults:
        if not levels.peak:
            yield "silence", "all its samples are the same"
        elif (level := 20 * math.log10(levels.peak)) < self.silence_db:
            yield "silence", f"its peak is at {level:.0f} dB of full scale"
        elif (share := levels.clipped / levels.samples) > self.max_clipped:
            yield "clipping", f"{share:.1%} of its samples are at full scale"


def _name(segment: Segment) -> str:
    return f"its segment {segment.text!r:.60}" if segment.text else "one of its segments"


def count_characters(text: str) -> int:
    """Count letters and digits. A Chinese, Japanese or Korean one is about a syllable, and counts as two."""
    letters = _NOT_LETTERS.sub("", text)
    return len(letters) + (0 if letters.isascii() else len(_SYLLABLES.findall(letters)))

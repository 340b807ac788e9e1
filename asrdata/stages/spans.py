"""Choosing where to cut a recording so that no segment, or no word, is cut in two."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from cytoolz import dissoc, groupby
from msgspec.structs import replace

from asrdata.model.compact import held_fields, with_own_fields
from asrdata.model.context import current
from asrdata.model.sample import Sample, place
from asrdata.model.segments import (
    SAME_SECONDS,
    UNTIMED,
    Segment,
    Untimed,
    by_start,
    packed,
    text_of,
)
from asrdata.model.tensors import UNTIMED_TENSORS, common_frame_rate
from asrdata.model.timed import SUPERVISIONS_FIELD
from asrdata.model.timeline import MovedSegments, TimeMap, edge_after, edge_before
from asrdata.model.words import text_by_word, with_only
from asrdata.stages.edits import edited
from asrdata.stages.edits.following import spoken
from asrdata.stages.edits.settling import note_overhang
from asrdata.stages.edits.steps import Cut

At = Literal["segments", "words"]
TOO_LONG = "run of segments longer than a window left out"
NO_SEGMENTS = "long clip without segments left out"

_TOUCHING = 0.001
"""Times are rounded in files, so an overlap of up to this many seconds is none."""
_SHORTEST = 0.01

_Atom = tuple[float, float, int, int | None]
"""What is never cut: its start and end, the number of its segment, and that of its word unless it is all of them."""


class Span(NamedTuple):
    start: float
    end: float
    atoms: list[_Atom]


class Speech:
    """What is said in a sample that is `seconds` long. Cuts fall on the edges of `frame_rate`, or of its arrays."""

    def __init__(self, sample: Sample, seconds: float, frame_rate: float | None = None) -> None:
        segments = sorted(spoken(sample, seconds), key=by_start)
        self._extents = list(map(_extent, segments))
        if any(start < 0 or end > seconds for start, end in self._extents):
            note_overhang(sample, segments, seconds)
            segments = list(TimeMap.whole(seconds).segments(segments))
            self._extents = list(map(_extent, segments))
        self._segments, self._seconds = segments, seconds
        self._frame_rate = frame_rate or common_frame_rate(sample._attached)
        self._sample, self._left_out = sample, list[Segment]()
        self._parts_of = functools.cache(lambda number: text_by_word(segments[number]))

    def each_segment(self) -> list[Span]:
        return [Span(*extent, [(*extent, number, None)]) for number, extent in enumerate(self._extents)]

    def uncuttable(self, at: At, most: float) -> list[Span]:
        """The stretches within which no cut may fall, in order. None of them is longer than `most` seconds."""
        spans = list[Span]()
        for run in _runs(atom for span in self.each_segment() for atom in span.atoms):
            spans += [run] if at == "segments" and self._fits(run.start, run.end, most) else self._by_words(run, most)
        return spans

    def _by_words(self, run: Span, most: float) -> Iterator[Span]:
        for part in _runs(self._words(run.atoms)):
            if self._fits(part.start, part.end, most):
                yield part
                continue
            # Speakers overlap so densely that they share no pause. The windows then overlap too, by a word.
            singles = part.atoms if any(atom[3] is not None for atom in part.atoms) else []
            yield from (fitting := [Span(*atom[:2], [atom]) for atom in singles if self._fits(*atom[:2], most)])
            if len(fitting) < len(part.atoms):
                lost = (atom for atom in part.atoms if fitting and not self._fits(*atom[:2], most))
                self._left_out += (Segment(*atom[:2], speaker=self._segments[atom[2]].speaker) for atom in lost)
                self._note_loss()

    def _note_loss(self) -> None:
        account, is_untimed = current().account, type(self._sample.segments) is Untimed
        account.note(NO_SEGMENTS if is_untimed else TOO_LONG, self._sample)
        if is_untimed and account.report.notes[NO_SEGMENTS] == 1:
            account.warnings.append(f"{place(self._sample)} has no segments to cut between: see AttachSegments")

    def windows(self, spans: Sequence[Span], most: float, *, filled: bool = False) -> Iterator[Span]:
        """As many of these in each window as fit. A window that is `filled` also takes the first words of the next."""
        start, end, atoms, left = 0.0, 0.0, list[_Atom](), list(reversed(spans))
        while left:
            span = left.pop()
            if atoms and not self._fits(start, span.end, most):
                if filled and any(word is None and self._segments[number].words for *_, number, word in span.atoms):
                    left += reversed(list(self._by_words(span, most)))
                    continue
                yield Span(start, end, atoms)
                atoms = []
            if not atoms:
                start, end = span.start, span.end
            end = max(end, span.end)
            atoms += span.atoms
        if atoms:
            yield Span(start, end, atoms)

    def latest_start(self, spans: Sequence[Span], most: float) -> int:
        """The number of the span from which a window reaches the last."""
        end = max(span.end for span in spans)
        return next(number for number, span in enumerate(spans) if self._fits(span.start, end, most))

    def edges(self, start: float, end: float) -> tuple[float, float]:
        if end - start < _SHORTEST:
            start = max(min(start, self._seconds - _SHORTEST), 0)
            end = start + _SHORTEST
        return edge_before(start, self._frame_rate), edge_after(end, self._frame_rate)

    def cut(self, span: Span) -> Sample:
        """That part of the sample."""
        start, end = self.edges(span.start, span.end)
        cut = edited(self._sample.replace(segments=UNTIMED), Cut(end - start, skip=start), on_frames=False)
        return self.described(cut, span)

    def described(self, cut: Sample, span: Span) -> Sample:
        """A part of the sample, with the segments, the text and any single speaker of its span."""
        start, end = self.edges(span.start, span.end)
        by_segment = sorted(groupby(2, span.atoms).items())
        segments = [self._part(number, atoms) for number, atoms in by_segment]
        if others := [each for each in self._left_out if each.start < end and each.end > start]:
            segments = sorted(segments + others, key=by_start)  # who else speaks is known, though not what
        fields = dissoc(held_fields(cut), SUPERVISIONS_FIELD)
        if len(speakers := {each.speaker for each in segments} - {None}) == 1:
            fields["speaker"] = speakers.pop()
        elif speakers:
            fields.pop("speaker", None)
        moved = MovedSegments(TimeMap.cut(start, end - start), packed(segments))
        cut = cut.replace(text=text_of(segments), segments=moved, **dict.fromkeys(UNTIMED_TENSORS))
        return with_own_fields(cut, fields)

    def _part(self, number: int, atoms: list[_Atom]) -> Segment:
        segment = self._segments[number]
        if not (places := sorted(atom[3] for atom in atoms if atom[3] is not None)):
            return segment
        start, end = atoms[0][0], max(atom[1] for atom in atoms)
        if end <= segment.start or start >= segment.end:  # or it would be clipped away, and its words with it
            segment = replace(segment, start=start, end=end)
        return with_only(segment, places, self._parts_of(number))

    def _fits(self, start: float, end: float, most: float) -> bool:
        if self._frame_rate:
            start, end = self.edges(start, end)
        return end - start <= most + SAME_SECONDS

    def _words(self, atoms: list[_Atom]) -> Iterator[_Atom]:
        for atom in atoms:
            if words := self._segments[number := atom[2]].words:
                yield from [(word.start, word.end, number, place) for place, word in enumerate(words)]
            else:
                yield atom


def _extent(segment: Segment) -> tuple[float, float]:
    """A word may reach beyond its segment."""
    start, end = segment.start, segment.end
    for word in segment.words:
        if word.start < start:
            start = word.start
        if word.end > end:
            end = word.end
    return start, end


def _runs(atoms: Iterable[_Atom]) -> Iterator[Span]:
    """Each run of atoms that overlap."""
    start, end, run = 0.0, 0.0, list[_Atom]()
    for atom in sorted(atoms, key=operator.itemgetter(0)):
        if run and atom[0] < end - _TOUCHING:
            end = max(end, atom[1])
            run.append(atom)
            continue
        if run:
            yield Span(start, end, run)
        start, end, run = atom[0], atom[1], [atom]
    if run:
        yield Span(start, end, run)


def whole_clip(sample: Sample, seconds: float) -> Sample | None:
    """A sample that needs no cut, with the text of its segments if it has none. None if nobody speaks in it."""
    if sample.text or type(sample.segments) is Untimed:
        return sample
    if not (segments := spoken(sample, seconds)):
        return None
    return sample.replace(text=text_of(sorted(segments, key=by_start)) or sample.text)

"""A sample as the entries that a page or a terminal shows: its own, and then those of its parts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from asrdata.model.sample import Sample
from asrdata.model.segments import Segment
from asrdata.model.tensors import ExtraAudio
from asrdata.text.pages.entry import Entry, Fact, Stretch
from asrdata.text.printable import brief

_MOST_FIELDS, _MOST_SEGMENTS = 12, 12
_MOST_DRAWN = 1000
"""How many segments a timeline may have."""


def entries_of(sample: Sample, role: str = "", depth: int = 0) -> Iterator[Entry]:
    """No audio and no stored tensor is read."""
    sample = sample.replace()  # reading a compact text would expand it in the sample itself
    segments = list(itertools.islice(sample.segments, _MOST_DRAWN))
    facts = [*_about_audio(sample), *_about_segments(segments, len(sample.segments)), *_about_fields(sample)]
    speech = [Stretch(each.start, each.end, each.speaker) for each in segments]
    yield own_entry(sample, role, depth, facts)._replace(speech=speech)
    yield from turn_entries(sample, depth + 1, entries_of)
    yield from (entry for _, entry in waveform_entries(sample, depth + 1))


def own_entry(sample: Sample, role: str, depth: int, facts: Sequence[Fact]) -> Entry:
    tensors = sample._tensors()
    audio = tensors.pop("audio", None)  # not listed, since a replayed batch may be without it
    shapes = ", ".join(f"{name} {tuple(np.shape(each))}" for name, each in (tensors | sample.extras).items())
    filler = "a repeat, sent only to keep the ranks in step" if sample.is_filler else ""
    return Entry(
        depth,
        label=f"{role}: {sample.id}" if role else str(sample.id),
        text=sample.text,
        language=sample.language,
        seconds=sample.duration,
        place=str(sample.origin or ""),
        facts=[fact for fact in (("filler", filler), *facts, ("tensors", shapes)) if fact[1]],
        audio=audio,
        sample_rate=sample.sample_rate,
        features=tensors.get("features"),
    )


def turn_entries(sample: Sample, depth: int, of_clip: Callable[[Sample, str, int], Iterator[Entry]]) -> Iterator[Entry]:
    """Those of a conversation's texts and clips. `of_clip` takes a clip, its role and its depth."""
    for turn in sample.turns:
        for part in turn.parts:
            if isinstance(part, Sample):
                yield from of_clip(part, turn.role, depth)
            else:
                yield Entry(depth, turn.role, part, sample.language)


def waveform_entries(sample: Sample, depth: int) -> Iterator[tuple[ExtraAudio, Entry]]:
    """The extras that are audio and have been loaded."""
    for extra in sample._attached:
        if isinstance(extra, ExtraAudio) and (audio := sample.extras.get(extra.name)) is not None:
            seconds = audio.shape[-1] / sample.sample_rate if sample.sample_rate else None
            yield extra, Entry(depth, extra.name, seconds=seconds, audio=audio, sample_rate=sample.sample_rate)


def is_undecoded(sample: Sample) -> bool:
    return sample.source is not None and not sample._tensors().keys() & {"audio", "features", "codes"}


def _about_audio(sample: Sample) -> Iterator[Fact]:
    if (audio := sample._tensors().get("audio")) is not None:
        rate = f"at {sample.sample_rate:,} Hz" if sample.sample_rate else "with no sample_rate, so it cannot be played"
        yield "audio", f"{tuple(audio.shape)} {rate}"
    elif is_undecoded(sample):
        yield "audio", "not read yet; the stage Decode reads it"
    if sample.offset is not None:
        yield "offset", f"{sample.offset:.3f} s"
    yield "language", str(sample.language or "")


def _about_segments(segments: Sequence[Segment], count: int) -> Iterator[Fact]:
    for segment in segments[:_MOST_SEGMENTS]:
        said = ": ".join(str(each) for each in (segment.speaker, segment.text) if each is not None)
        yield f"{segment.start:.2f}-{segment.end:.2f} s", said or "speech"
    if count > _MOST_SEGMENTS:
        yield "...", f"{count - _MOST_SEGMENTS:,} more segment(s)"


def _about_fields(sample: Sample) -> Iterator[Fact]:
    fields = sample._own_fields()
    yield from ((str(name), brief(value)) for name, value in itertools.islice(fields.items(), _MOST_FIELDS))
    if len(fields) > _MOST_FIELDS:
        yield "...", f"{len(fields) - _MOST_FIELDS:,} more field(s)"

"""What a replayed sample is made of, and what was done to it, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from asrdata.audio.transform import Transform
from asrdata.model.entries import own_entry, turn_entries, waveform_entries
from asrdata.model.sample import Sample
from asrdata.model.segments import SAME_SECONDS
from asrdata.model.tensors import ExtraAudio
from asrdata.stages.augment.draws import draws_of
from asrdata.stages.edits import combination_of
from asrdata.stages.edits.combinations import MUTED, Combination, Join
from asrdata.stages.edits.steps import Edit, Speed
from asrdata.text.pages.entry import Entry, Fact


def rows_of(samples: Sequence[Sample]) -> list[list[Entry]]:
    """For each sample, its entry and then those of its parts."""
    return [list(_entries(sample, f"row {number}", 0)) for number, sample in enumerate(samples)]


def _entries(sample: Sample, role: str, depth: int) -> Iterator[Entry]:
    yield own_entry(sample, role, depth, [*_edits(sample), *draws_of(sample)])
    yield from _parts(sample, depth + 1)


def _parts(sample: Sample, depth: int) -> Iterator[Entry]:
    yield from turn_entries(sample, depth, _entries)
    if combination := combination_of(sample):
        for number, clip in enumerate(combination.clips):
            yield from _entries(clip, _placement(combination, number), depth)
    for extra, own in waveform_entries(sample, depth):
        yield _extra(sample, extra, depth)._replace(seconds=own.seconds, audio=own.audio, sample_rate=own.sample_rate)


def _extra(sample: Sample, extra: ExtraAudio, depth: int) -> Entry:
    if isinstance(extra.source, Sample) and extra.source.origin:  # another row of the corpus
        return next(_entries(extra.source, extra.name, depth))
    drawn = sample.fields.get(f"{extra.name}_id")  # all that a combination keeps of its first clip's reference
    return Entry(depth, f"{extra.name}: {drawn}" if drawn else extra.name)


def _placement(combination: Combination, number: int) -> str:
    """Where a clip starts among the others, and at which level."""
    start = f"{combination.verb} at {combination.starts[number]:.3f} s"
    if isinstance(combination, Join) or (snr := combination.snrs[number]) is None:
        return start
    reference = f"clip {combination.reference + 1}" if combination.reference else "the first"
    return f"{start}, muted" if snr == MUTED else f"{start}, {-snr:+.2f} dB from {reference}"


def _edits(sample: Sample) -> Iterator[Fact]:
    """The part of the recording that is read, and each change of its length in turn."""
    (offset, seconds), steps = sample._edits[:2] if sample._edits else ((sample.offset, sample.duration), ())
    if offset is not None:
        yield "offset", f"{offset:.3f} s"
    for step in steps:
        if isinstance(step, Transform):
            yield "corpus", f"states a speed of {step.speed:g} and a gain of {step.gain:g}"
        elif isinstance(step, Edit) and seconds is not None:
            yield from _edit(step, seconds)
            seconds = step.time_map(seconds).seconds


def _edit(edit: Edit, seconds: float) -> Iterator[Fact]:
    """What an edit does to a clip that is that long, if anything."""
    moved = edit.time_map(seconds)
    if isinstance(edit, Speed):
        yield "speed", f"{edit.factor:g}"
    elif moved.seconds < seconds - SAME_SECONDS:
        yield "cut", f"keeps {moved.start:.3f} to {moved.end:.3f} s of {seconds:.3f} s"
    elif moved.seconds > seconds + SAME_SECONDS:
        yield "padding", f"{moved.at:.3f} s before, {moved.seconds - seconds - moved.at:.3f} s after"

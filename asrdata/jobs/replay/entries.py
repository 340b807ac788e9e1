"""What a replayed sample is made of, and what was done to it, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from asrdata.audio.transform import Transform
from asrdata.model.sample import Sample
from asrdata.model.segments import SAME_SECONDS
from asrdata.model.tensors import ExtraAudio
from asrdata.stages.augment.draws import draws_of
from asrdata.stages.edits import combination_of
from asrdata.stages.edits.combinations import MUTED, Combination, Join
from asrdata.stages.edits.steps import Edit, Speed

Fact = tuple[str, str]


class Entry(NamedTuple):
    """A sample, or a part of one: a turn, a clip or a further waveform."""

    depth: int
    """0 for a sample, and for a part one more than for what it is a part of."""
    label: str
    text: str | None = None
    language: str | None = None
    seconds: float | None = None
    place: str = ""
    facts: Sequence[Fact] = ()
    audio: Any = None
    sample_rate: int | None = None


def rows_of(samples: Sequence[Sample]) -> list[list[Entry]]:
    """For each sample, its entry and then those of its parts."""
    return [list(_entries(sample, f"row {number}", 0)) for number, sample in enumerate(samples)]


def _entries(sample: Sample, role: str, depth: int) -> Iterator[Entry]:
    facts = [*_edits(sample), *draws_of(sample)]
    if sample.is_filler:
        facts.insert(0, ("filler", "a repeat, sent only to keep the ranks in step"))
    tensors = sample._tensors()
    audio = tensors.pop("audio", None)  # not listed, since the batch may be without it
    if tensors := tensors | sample.extras:
        facts.append(("tensors", ", ".join(f"{name} {tuple(each.shape)}" for name, each in tensors.items())))
    label, place = f"{role}: {sample.id}", str(sample.origin or "")
    yield Entry(depth, label, sample.text, sample.language, sample.duration, place, facts, audio, sample.sample_rate)
    yield from _parts(sample, depth + 1)


def _parts(sample: Sample, depth: int) -> Iterator[Entry]:
    for turn in sample.turns:
        for part in turn.parts:
            if isinstance(part, Sample):
                yield from _entries(part, turn.role, depth)
            else:
                yield Entry(depth, turn.role, part, sample.language)
    if combination := combination_of(sample):
        for number, clip in enumerate(combination.clips):
            yield from _entries(clip, _placement(combination, number), depth)
    for extra in sample._attached:
        if isinstance(extra, ExtraAudio) and (audio := sample.extras.get(extra.name)) is not None:
            seconds = audio.shape[-1] / sample.sample_rate if sample.sample_rate else None
            yield _extra(sample, extra, depth)._replace(seconds=seconds, audio=audio, sample_rate=sample.sample_rate)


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

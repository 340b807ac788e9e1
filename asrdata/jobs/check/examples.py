"""A few clips to hear and to look at. Their shards are read a second time, once it is known which they are."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from cytoolz import groupby, interleave, unique

from asrdata.audio.decode import crop, open_recording, read_frames, to_frames
from asrdata.engine import Inspection
from asrdata.errors import DataError
from asrdata.jobs.check import Check
from asrdata.jobs.check.clips import span_of
from asrdata.jobs.check.result import Result
from asrdata.model.account import Finding
from asrdata.model.conversation import clips_in, script_of
from asrdata.model.sample import Sample
from asrdata.stages.edits import as_stated
from asrdata.text.pages.preview import Preview, preview

_EXCERPT_SECONDS = 15
_FAULTY, _EACH_KIND, _GOOD = 18, 2, 6

_Wanted = tuple[int, str, Finding | None]
"""A job, a sample's id, and its fault."""


@dataclass(frozen=True)
class Example:
    finding: Finding
    """The fault. For a good clip, it gives only the place."""
    text: str | None
    language: str | None
    seconds: float
    preview: Preview


def collect_examples(check: Check, result: Result) -> list[Example]:
    """Fetch a few clips of each kind of fault, then a few good ones. Audio that does not decode is left out."""
    by_kind = [
        [(job, f.sample_id, f) for job, f in kind.listed if job is not None and f.sample_id is not None][:_EACH_KIND]
        for kind in result.faults
    ]
    wanted: list[_Wanted] = list(itertools.islice(unique(interleave(by_kind), key=lambda each: each[:2]), _FAULTY))
    wanted += [(job, sample_id, None) for job, sample_id in check.ledger.spread(_GOOD)]
    by_job = groupby(0, wanted)
    found = check.workers.map(_from_shard, [(check.jobs[job], own) for job, own in by_job.items()], "fetching examples")
    examples = [example for own in found for example in own]
    order = {kind.name: number for number, kind in enumerate(result.faults)}
    return sorted(examples, key=lambda example: order.get(example.finding.kind, len(order)))


def _from_shard(task: tuple[Inspection, list[_Wanted]]) -> list[Example]:
    job, wanted = task
    samples = {sample.id: sample for sample in job.samples()[0]}
    with job.options.in_force():
        made = [_example(samples[name], fault) for _, name, fault in wanted if name in samples]
    return [example for example in made if example]


def _example(sample: Sample, fault: Finding | None) -> Example | None:
    if sample.turns and (clips := clips_in(sample.turns)):  # its first clip, with all that is said
        said = (f"{role}: {''.join(part or '' for part in parts)}" for role, parts in script_of(sample.turns))
        sample = clips[0].replace(id=sample.id, origin=sample.origin, text="\n".join(said))
    if sample.source is None:
        return None
    try:
        recording = as_stated(open_recording(sample.source), sample)
        frames, rate = span_of(sample, recording), recording.sample_rate
        excerpt = read_frames(recording, crop(frames, to_frames(_EXCERPT_SECONDS, rate), 0))
        shown = preview(excerpt, rate, _EXCERPT_SECONDS)
    except DataError:
        return None
    finding = fault or Finding.at(sample, "", is_fault=False)
    return Example(finding, sample.text, sample.language, frames.length / rate, shown)

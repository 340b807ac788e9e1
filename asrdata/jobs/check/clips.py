"""Examining one sample: its header, its audio and its text."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from asrdata.audio.decode import Frames, locate, open_recording, read_frames, select_channel
from asrdata.audio.recording import Floats, Recording, check_size
from asrdata.errors import DataError
from asrdata.jobs.check.extras import Widths, examine_extras
from asrdata.jobs.check.rules import Faults, Levels, Rules
from asrdata.model.account import Finding
from asrdata.model.conversation import check_roles, clips_in, name_clip, script_of, total_seconds
from asrdata.model.sample import LazySample, Sample
from asrdata.model.segment_fields import refuse_unfollowed
from asrdata.model.segments import text_of
from asrdata.model.timed import own_segments
from asrdata.randomness import keyed
from asrdata.stages.codec.frames import shape_of
from asrdata.stages.decode import OWN_CHANNEL, Decode
from asrdata.stages.edits import as_stated, clips_of, combination_of, transform_of

_CHUNK_SAMPLES = 1 << 24
_TASK_FIELDS = "channel", OWN_CHANNEL, "source_lang", "target_lang", "task", "taskname", "pnc"
"""Rows that differ in one of these use the same audio on purpose."""


@dataclass
class Examined:
    """What was learnt of a sample."""

    seconds: float | None
    sample_rate: int | None = None
    channels: int | None = None
    digest: int | None = None
    """The same for duplicates. None if there is no audio to go by."""
    widths: Widths = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def examine(sample: Sample, rules: Rules, labelled: bool, may_be_cut: bool = False) -> Examined:
    """Find a sample's faults.

    `labelled`: other samples of its shard have text, so this one should too.
    `may_be_cut`: a later stage shortens clips, so no length is too long.
    """
    if sample.turns:
        return _examine_conversation(sample, rules, may_be_cut)
    has_codes = shape_of(sample) is not None
    clip = Examined(sample.duration)
    faults: list[tuple[str, str]] = []
    try:
        if sample.source is not None and not has_codes:
            faults.extend(_on_source(sample, rules, clip, may_be_cut))
        elif combination_of(sample):
            _examine_combined(sample, rules)
        elif isinstance(sample, LazySample) and not rules.quick:
            sample._load()  # not kept, or a shard's arrays would pile up
            Decode().with_extras(sample)
        faults.extend(rules.on_segments(own_segments(sample) or (), clip.seconds))
    except DataError as error:
        faults.append((error.reason or "read error", str(error)))
        clip.seconds = clip.digest = None
    if labelled and not has_codes:  # the text beside codes may be lyrics or tags
        faults += rules.on_text(sample.text or text_of(sample.segments) or "", clip.seconds)
    clip.findings += [Finding.at(sample, *fault) for fault in faults]
    return clip


def span_of(sample: Sample, recording: Recording) -> Frames:
    """The frames that a row stands for. Without an offset that is the whole file, whatever duration it claims."""
    return locate(recording, sample.offset, None if sample.offset is None else sample.duration)


def _examine_conversation(sample: Sample, rules: Rules, may_be_cut: bool) -> Examined:
    """Its turns and each of its clips. It is a duplicate only if both its texts and its audio are."""
    result, digests = Examined(0.0), []
    try:
        check_roles([turn.role for turn in sample.turns])
    except DataError as error:
        result.findings.append(Finding.at(sample, error.reason or "malformed row", str(error)))
    for number, each in enumerate(clips_in(sample.turns), 1):
        clip = examine(each, rules, each.text is not None, may_be_cut)
        where = "" if each.origin == sample.origin else f"{name_clip(each, number)}: "
        result.findings += [Finding.at(sample, f.kind, where + f.message, is_fault=f.is_fault) for f in clip.findings]
        result.seconds = total_seconds([result.seconds, clip.seconds])
        result.sample_rate, result.channels = result.sample_rate or clip.sample_rate, result.channels or clip.channels
        digests.append(clip.digest)
    if digests and None not in digests:
        result.digest = keyed(script_of(sample.turns), digests)
    return result


def _examine_combined(sample: Sample, rules: Rules) -> None:
    if not rules.quick:
        Decode().apply(sample)
        return
    for source in filter(None, (clip.source for clip in clips_of(sample))):
        open_recording(source)


def _on_source(sample: Sample, rules: Rules, clip: Examined, may_be_cut: bool) -> Faults:
    assert sample.source is not None
    recording = as_stated(open_recording(sample.source, whole=not rules.quick and not sample.offset), sample)
    frames, rate = span_of(sample, recording), recording.sample_rate
    clip.seconds, clip.sample_rate, clip.channels = frames.length / rate, rate, recording.channels
    if sample.sample_rate not in (None, rate):  # no fault: tools disagree on Opus, and some rows name a target
        message = f"the row says {sample.sample_rate} Hz, and the audio {rate} Hz"
        clip.findings.append(Finding.at(sample, "other sample rate", message, is_fault=False))
    if sample.offset is None:
        refuse_unfollowed(sample, recording.frames / rate, rate)
    yield from rules.on_length(sample, recording)
    if not may_be_cut:
        check_size(frames.length * recording.channels)

    clip.widths = examine_extras(sample, recording, rules.quick)

    content: object
    if rules.quick:
        content = (sample.origin and sample.origin.member) or sample.id, recording.frames, frames[:2], sample.text
    else:
        digest, levels = hashlib.sha1(usedforsecurity=False), Levels()
        for samples in _chunks(recording, frames, Decode()._channel(sample)):
            digest.update(np.ascontiguousarray(samples).data)
            levels.add(samples)
        content = digest.hexdigest()
        yield from rules.on_audio(levels)
    clip.digest = keyed(content, transform_of(sample), sample.language, *map(sample.fields.get, _TASK_FIELDS))


def _chunks(recording: Recording, frames: Frames, channel: int | str) -> Iterator[Floats]:
    """Read in equal chunks. A header may claim a few frames too many, so a short last chunk could be empty."""
    count = -(-frames.length * recording.channels // _CHUNK_SAMPLES)
    for start, end in itertools.pairwise(frames.length * number // count for number in range(count + 1)):
        samples = read_frames(recording, Frames(frames.start + start, end - start))
        yield select_channel(samples, channel)[:, None] if isinstance(channel, int) else samples

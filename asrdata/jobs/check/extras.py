"""Examining a sample's extras."""

from __future__ import annotations

from asrdata.audio.decode import locate
from asrdata.audio.recording import Recording
from asrdata.model.sample import Sample
from asrdata.model.tensors import ExtraArray
from asrdata.stages.decode import Decode
from asrdata.stages.edits import edited, edits_of
from asrdata.stages.edits.steps import Cut
from asrdata.stages.extras import Clip

_QUICK_SECONDS, _PIECE_SECONDS = 0.05, 600


def examine_extras(sample: Sample, recording: Recording, quick: bool) -> None:
    """Raise the error that loading them would. A long clip's are read in pieces, and by a quick check only the first.

    A reference to another row is left to that row's own check.
    """
    own = tuple(
        extra
        for extra in sample._attached
        if isinstance(extra, ExtraArray) or (isinstance(extra.source, Sample) and not extra.source.origin)
    )
    if not own:
        return
    frames, rate = locate(recording, *edits_of(sample).whole), recording.sample_rate
    clip, step = Clip(frames.start / rate, frames.length / rate, recording.frames / rate), _PIECE_SECONDS
    seconds = min(sample.duration or clip.seconds, clip.seconds)
    sample = sample if sample.duration else sample.replace(duration=seconds)
    for start in range(0, 1 if quick else max(int(seconds), 1), step):
        piece = sample.replace(_attached=tuple(extra for extra in own if extra.is_timed or not start), sample_rate=rate)
        Decode().with_extras(edited(piece, Cut(_QUICK_SECONDS if quick else step, skip=start)), clip)

"""Examining a sample's extras."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from asrdata.audio.decode import locate
from asrdata.audio.recording import Recording
from asrdata.jobs.check.rules import Faults
from asrdata.model.sample import Sample
from asrdata.model.tensors import ExtraArray
from asrdata.stages.decode import Decode
from asrdata.stages.edits import edited, edits_of
from asrdata.stages.edits.steps import Cut
from asrdata.stages.extras import Extent

_QUICK_SECONDS, _PIECE_SECONDS = 0.05, 600

Widths = dict[str, tuple[int, ...]]
"""The shape of each array, without its first axis."""


def examine_extras(sample: Sample, recording: Recording, quick: bool) -> Widths:
    """Raise the error that loading them would, or return the arrays' widths.

    A long clip's are read in pieces, and by a quick check only the first. A reference to another row is left to that
    row's own check.
    """
    own = tuple(
        extra
        for extra in sample._attached
        if isinstance(extra, ExtraArray) or (isinstance(extra.source, Sample) and not extra.source.origin)
    )
    if not own:
        return {}
    frames, rate = locate(recording, *edits_of(sample).whole), recording.sample_rate
    clip, step = Extent(frames.start / rate, frames.length / rate, recording.frames / rate), _PIECE_SECONDS
    seconds = min(sample.duration or clip.seconds, clip.seconds)
    sample = sample if sample.duration else sample.replace(duration=seconds)
    widths: Widths = {}
    for start in range(0, 1 if quick else max(int(seconds), 1), step):
        piece = sample.replace(_attached=tuple(extra for extra in own if extra.is_timed or not start), sample_rate=rate)
        loaded = Decode().with_extras(edited(piece, Cut(_QUICK_SECONDS if quick else step, skip=start)), clip).extras
        arrays = (extra.name for extra in own if isinstance(extra, ExtraArray) and extra.name in loaded)
        widths |= {name: tuple(loaded[name].shape[1:]) for name in arrays}
    return widths


def usual_widths(found: Iterable[Widths]) -> Widths:
    """For each array, the width that most samples have."""
    counts = Counter(item for widths in found for item in widths.items())
    return dict(item for item, _ in reversed(counts.most_common()))


def on_widths(widths: Widths, usual: Widths) -> Faults:
    """Arrays that differ in more than length cannot share a batch."""
    for name, width in widths.items():
        if width != usual[name]:
            yield "extras differ", f"its extra {name!r} has rows of shape {width}, and most others {usual[name]}"

"""Taking a sample's segments and extras along through an edit."""

from __future__ import annotations

from collections.abc import Sequence
from types import NoneType

import torch
from msgspec.structs import replace

from asrdata.audio.decode import to_frames
from asrdata.model.compact import held_fields
from asrdata.model.sample import Sample
from asrdata.model.segments import LazySegments, Segment, Untimed
from asrdata.model.tensors import Extra, ExtraArray
from asrdata.model.timeline import Placed, TimeMap, frames_of
from asrdata.stages.edits.steps import Edit, Fit, Pad, time_map


class EditedSegments(LazySegments):
    """The segments of a clip that is `seconds` long, after some edits. `Decode` replays those on the true length."""

    __slots__ = ("base", "edits")

    def __init__(self, base: Sequence[Segment], edits: tuple[Edit, ...], seconds: float) -> None:
        super().__init__(_moved, base, edits, seconds)
        self.base, self.edits = base, edits

    def then(self, edit: Edit) -> EditedSegments:
        return EditedSegments(self.base, (*self.edits, edit), self.made_by.args[-1])


def _moved(segments: Sequence[Segment], edits: tuple[Edit, ...], seconds: float) -> tuple[Segment, ...]:
    return time_map(edits, seconds).segments(segments)


def spoken(sample: Sample, seconds: float) -> Sequence[Segment]:
    """Its segments, with its speaker where they name none. A sample that was given none counts as one, of its text."""
    speaker = held_fields(sample).get("speaker")
    speaker = speaker if isinstance(speaker, (str, int, NoneType)) else str(speaker)
    if type(sample.segments) is Untimed:
        return (Segment(*_unpadded(sample, seconds), sample.text, speaker),)
    if speaker is None:
        return tuple(sample.segments)
    return [replace(each, speaker=speaker) if each.speaker is None else each for each in sample.segments]


def _unpadded(sample: Sample, seconds: float) -> tuple[float, float]:
    """Where a sample that is that long has its own audio, and no silence that an edit has added."""
    edits = sample._edits
    if not (edits and edits.whole[1] and any(isinstance(step, Pad | Fit) for step in edits.steps)):
        return 0.0, seconds
    moved = time_map((step for step in edits.steps if isinstance(step, Edit)), edits.whole[1])
    return min(moved.at, seconds), min(moved.until, seconds)


def follow(sample: Sample, edit: Edit, seconds: float) -> Sample:
    """Finish, in place, a copy that has been given an edit. `seconds` is how long it was before."""
    if type(segments := sample.segments) is not Untimed:
        if sample.audio is not None:  # its length is exact
            sample.segments = edit.time_map(seconds).then(TimeMap.whole(sample.duration or 0)).segments(segments)
        elif type(segments) is EditedSegments:
            sample.segments = segments.then(edit)
        else:
            sample.segments = EditedSegments(segments, (edit,), seconds)
    if sample.extras and sample._attached:
        sample.extras = dict(sample.extras)
        sample._attached = tuple(_follow(sample, extra, edit, seconds) for extra in sample._attached)
    return sample


def _follow(sample: Sample, extra: Extra, edit: Edit, seconds: float) -> Extra:
    if not extra.is_timed or (tensor := sample.extras.get(extra.name)) is None:
        return extra
    if isinstance(extra, ExtraArray):
        moved = edit.time_map(seconds)
        return with_parts(sample, extra, [part.then(moved) for part in parts_of(extra, tensor, seconds)])
    assert sample.sample_rate
    sample.extras[extra.name] = as_long_as(sample, edit.apply(tensor, sample.sample_rate))
    return extra


def parts_of(extra: ExtraArray, tensor: torch.Tensor, seconds: float) -> Sequence[Placed]:
    """What a loaded array is made of. One that a stage has made or changed is its own only part."""
    if extra.parts and extra.frame_rate:
        made = frames_of(extra.parts, extra.frame_rate, extra.pad_value)
        if (made.dtype, made.device) == (tensor.dtype, tensor.device) and torch.equal(made, tensor):
            return extra.parts
    return [Placed(tensor, seconds, TimeMap.whole(seconds))]


def with_parts(sample: Sample, extra: ExtraArray, parts: Sequence[Placed]) -> ExtraArray:
    """Put the array that these parts make into the sample's `extras`, and return its new row of the table."""
    assert extra.frame_rate
    sample.extras[extra.name] = frames_of(parts, extra.frame_rate, extra.pad_value)
    return extra._replace(parts=tuple(parts))


def as_long_as(sample: Sample, audio: torch.Tensor) -> torch.Tensor:
    """Aligned audio, cut or padded by the few samples in which rounding makes it differ from the sample's own."""
    own = sample._tensors().get("audio")
    length = to_frames(sample.duration or 0, sample.sample_rate or 0) if own is None else own.shape[-1]
    return audio if audio.shape[-1] == length else torch.constant_pad_nd(audio, (0, length - audio.shape[-1]))

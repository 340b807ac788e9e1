"""Edits that change a clip's length.

They are planned on metadata, so that batching sees their effect, and `Decode` carries them out. `steps` has the edits
of one clip, `combinations` those that make one clip of several, and `following` takes segments and extras along.

A corpus may state a `Transform` of its files. That is then the first edit, and all spans count in its result.
"""

from __future__ import annotations

from collections.abc import Sequence

from asrdata.audio.recording import Recording
from asrdata.audio.transform import Transform, Transformed
from asrdata.errors import ConfigError
from asrdata.model.sample import Edits, Sample, place
from asrdata.model.segments import Segment
from asrdata.model.tensors import common_frame_rate
from asrdata.model.timeline import MovedSegments, RowSegments, TimeMap
from asrdata.stages.edits.combinations import Combination
from asrdata.stages.edits.following import EditedSegments, follow
from asrdata.stages.edits.steps import Cut, Edit
from asrdata.stages.inputs import audio_of


def edited(sample: Sample, edit: Edit, *, on_frames: bool = True) -> Sample:
    """Record the edit in a copy of the sample, and apply it to what is loaded. It needs a duration, or audio.

    With `on_frames`, a cut is moved to the edges of the frames of the sample's arrays.
    """
    whole, steps, _ = edits_of(sample)
    audio, rate = (None, 0) if sample.audio is None else audio_of(sample, "changing the length of audio")
    seconds = sample.duration if audio is None else audio.shape[-1] / rate
    assert seconds is not None
    if sample._attached and on_frames and isinstance(edit, Cut) and (frame_rate := common_frame_rate(sample._attached)):
        edit = edit._replace(frame_rate=frame_rate)
        edit = edit if audio is None else edit.exact(seconds)
    offset, duration = edit.span(sample.offset, seconds)
    if audio is not None:
        audio = edit.apply(audio, rate)
        duration = audio.shape[-1] / rate
    if whole[1] is None and sample.source is None:  # audio in memory
        whole = whole[0], seconds
    edits = Edits(whole, (*steps, edit), (offset, duration))
    return follow(sample.replace(audio=audio, offset=offset, duration=duration, _edits=edits), edit, seconds)


def with_segments(sample: Sample, segments: Sequence[Segment], *, are_transformed: bool = False) -> Sample:
    """A copy with the segments of its recording, moved to its own part of that, and through its edits so far.

    It needs a duration, and must not be a combination. `are_transformed`: their times are not those of the file, but
    those after its change of speed.
    """
    (offset, seconds), edits = edits_of(sample).whole, tuple(own_edits(sample))
    assert seconds is not None
    speed = transform.speed if (transform := transform_of(sample)) and not are_transformed else 1
    if offset is not None or speed != 1:
        start = (offset or 0) * speed
        moved = TimeMap(start, start + seconds * speed, seconds, scale=1 / speed)
        segments = MovedSegments(moved, segments) if offset is None else RowSegments(moved, segments)
    return sample.replace(segments=EditedSegments(segments, edits, seconds) if edits else segments)


def edits_of(sample: Sample) -> Edits:
    """Return the edits planned for a sample.

    If a stage has since set the offset or duration, that replaces planned cuts. After other edits it is an error.
    """
    edits, span = sample._edits, (sample.offset, sample.duration)
    if edits and edits.result == span:
        return edits
    if edits and sample.audio is None and not all(isinstance(step, Cut | Transform) for step in edits.steps):
        raise ConfigError(
            f"a stage changed the offset or duration of {place(sample)} after SpeedPerturb, PadAudio, JoinClips or "
            "ChatTemplate had planned with them: move that stage before those, or use Truncate"
        )
    transform = transform_of(sample)
    return Edits(span, (transform,) if transform else (), span)


def with_transform(sample: Sample, transform: Transform) -> Sample:
    """Give a sample that has just been read its transform, and return it."""
    span = sample.offset, sample.duration
    sample._edits = Edits(span, (transform,), span)
    return sample


def transform_of(sample: Sample) -> Transform | None:
    first = sample._edits.steps[0] if sample._edits and sample._edits.steps else None
    return first if isinstance(first, Transform) else None


def as_stated(recording: Recording, sample: Sample) -> Recording:
    """The recording in which a sample's offset and duration count, given that of its source."""
    return Transformed(recording, transform) if (transform := transform_of(sample)) else recording


def own_edits(sample: Sample) -> list[Edit]:
    """The edits of a sample, after any transform or combination."""
    return [step for step in edits_of(sample).steps if isinstance(step, Edit)]


def combination_of(sample: Sample) -> Combination | None:
    first = sample._edits.steps[0] if sample._edits and sample._edits.steps else None
    return first if isinstance(first, Combination) else None


def clips_of(sample: Sample) -> list[Sample]:
    """The samples whose sources make up this one's audio: itself, or those that it combines."""
    combination = combination_of(sample)
    return [sample] if combination is None else [clip for each in combination.clips for clip in clips_of(each)]


def has_source(sample: Sample) -> bool:
    """Whether there is audio to decode: the sample's own, or that of the clips that it combines."""
    return all(clip.source is not None for clip in clips_of(sample))

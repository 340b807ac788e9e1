"""Targets for diarization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from msgspec import Meta

from asrdata.errors import DataError, listing
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample, attached
from asrdata.model.segments import by_start
from asrdata.model.stage import SampleStage
from asrdata.model.tensors import ExtraArray
from asrdata.model.timeline import frame_count, nearest_frame
from asrdata.stages.duration import with_duration
from asrdata.stages.edits.following import spoken

_NAME = "activity"
_EDGE_FRAMES = 2
"""How many frames a front end may add or drop at the ends of a clip."""


@dataclass(frozen=True)
class SpeakerActivity(SampleStage, in_recipes=True):
    """Fill `extras["activity"]` with targets for diarization: who speaks in each frame.

    The array is float32, of shape `(frames, speakers)`. A value is 1 if the middle of the frame lies in a segment of
    that speaker, and 0 otherwise. The speakers are in the order of their first segment.

    It is a load stage. After a feature stage of the same frame rate, the array has as many frames as the features. It
    is a timed extra, so it follows later edits.

    If no segment names a speaker, they all count as one speaker. If only some do, the others are left out and noted in
    the report.

    Args:
        frame_rate: The number of frames in a second.
        speakers: The number of columns. A sample with more speakers is a bad row, with the reason `too many speakers`.

    Examples:
        ```python
        talk = [ad.Segment(0.0, 2.0, speaker="A"), ad.Segment(1.0, 3.0, speaker="B")]
        (sample,) = ad.Pipeline([ad.Sample("call", duration=4, segments=talk)]).then(ad.SpeakerActivity(1, speakers=2))
        assert sample.extras["activity"].tolist() == [[1, 0], [1, 1], [0, 1], [0, 0]]
        ```
    """

    frame_rate: Annotated[float, Meta(ge=0.01, le=48_000)]
    speakers: Annotated[int, Meta(ge=1, le=1000)]

    scope = Scope.LOAD
    on_clips = True
    traits = Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        sample, seconds = with_duration(sample)
        segments = sorted(spoken(sample, seconds), key=by_start)
        if 0 < len(known := [each for each in segments if each.speaker is not None]) < len(segments):
            current().account.note("segment without a speaker left out of the activity", sample)
            segments = known
        columns = {speaker: column for column, speaker in enumerate(dict.fromkeys(each.speaker for each in segments))}
        if len(columns) > self.speakers:
            message = (
                f"it has {len(columns)} speakers, {listing(columns)}, but {self.label} has room for {self.speakers}"
            )
            raise DataError(message, reason="too many speakers")
        activity = np.zeros((self._frames(sample, seconds), self.speakers), np.float32)
        for segment in segments:
            first, last = (max(nearest_frame(time, self.frame_rate), 0) for time in (segment.start, segment.end))
            activity[first:last, columns[segment.speaker]] = 1
        sample = attached(sample, ExtraArray(_NAME, frame_rate=self.frame_rate))
        return sample.replace(extras=sample.extras | {_NAME: torch.from_numpy(activity)})

    def _frames(self, sample: Sample, seconds: float) -> int:
        """As many as the features have, if those have this frame rate."""
        count = frame_count(seconds, self.frame_rate)
        own = count if sample.features is None else len(sample.features)
        return own if abs(own - count) <= _EDGE_FRAMES else count

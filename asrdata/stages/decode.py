"""Decoding audio."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from asrdata.audio.decode import crop, locate, open_recording, read_frames, resample, select_channel, to_frames
from asrdata.checks import check_integer, check_text
from asrdata.context import current
from asrdata.errors import DataError
from asrdata.sample import Sample
from asrdata.stage import SampleStage, Scope
from asrdata.storage.sources import as_blob


@dataclass(frozen=True)
class Decode(SampleStage):
    """Fill `audio` from `source`, at `sample_rate` or else at the file's own rate.

    `channel` is "mean", an index from 0, "all" for `(C, T)`, or the name of a field that holds one of those.
    """

    sample_rate: int | None = None
    channel: int | str = "mean"

    scope = Scope.LOAD

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            check_integer("sample_rate", self.sample_rate, least=1_000, most=768_000)
        if isinstance(self.channel, str):
            check_text("channel", self.channel)
        else:
            check_integer("channel", self.channel, least=0)

    def apply(self, sample: Sample) -> Sample:
        if sample.source is None:
            raise DataError("it has no source to decode", reason="no audio")
        channel, crops = self._channel(sample), sample._pending_crops()
        offset, duration = crops[0].whole if crops else (sample.offset, sample.duration)
        recording = open_recording(as_blob(sample.source), whole=not offset)
        frames = located = locate(recording, offset, duration)
        for cut in crops:
            frames = crop(frames, to_frames(cut.seconds, recording.sample_rate), cut.position)
        if frames != located:
            offset = frames.start / recording.sample_rate

        samples = read_frames(recording, frames)
        if channel != "all":
            samples = select_channel(samples, channel if isinstance(channel, int) else None)
        rate = self.sample_rate or recording.sample_rate
        audio = torch.from_numpy(np.ascontiguousarray(resample(samples, recording.sample_rate, rate).T))
        if frames.clamped:
            current().report.notes["clamped segment"] += 1
        return sample.replace(audio=audio, sample_rate=rate, offset=offset, duration=audio.shape[-1] / rate, _crops=())

    def _channel(self, sample: Sample) -> int | str:
        value = self.channel
        if isinstance(value, str) and value not in ("mean", "all"):
            value = sample.fields.get(value, value)
        if (text := str(value).lower()).isdecimal():
            return int(text)
        if text in ("mean", "average", "all"):
            return text
        found = f"holds {value!r}" if self.channel in sample.fields else "is missing"
        raise DataError(
            f'a channel is "mean", "all", an index or a field, and the field {self.channel!r} {found}',
            reason="no such channel",
        )

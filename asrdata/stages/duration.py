"""Durations: finding those that are missing, and cutting those that are too long."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from asrdata.audio.decode import WHOLE_FILE_SLACK, Frames, crop, locate, open_recording, to_frames
from asrdata.checks import check_choice, check_number
from asrdata.context import current
from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.sample import Crop, Sample
from asrdata.stage import SampleStage
from asrdata.storage.blob import Blob
from asrdata.storage.sources import as_blob


def with_duration(sample: Sample) -> tuple[Sample, float]:
    """The sample with its duration filled in, from the audio's header if need be, and that duration."""
    if sample.duration is not None:
        return sample, sample.duration
    if sample.audio is not None and sample.sample_rate:
        seconds = sample.audio.shape[-1] / sample.sample_rate
    elif sample.source is not None:
        recording = open_recording(as_blob(sample.source))
        seconds = locate(recording, sample.offset, None).length / recording.sample_rate
    else:
        raise DataError("it has no duration, and no audio to take one from", reason="no audio")
    return sample.replace(duration=seconds), seconds


def probe(source: Blob) -> tuple[float | None, int | None]:
    """The duration and sample rate in a header, for an index. Bad audio has none, and is reported when it is used."""
    try:
        recording = open_recording(source)
    except StorageError:
        raise
    except (DataError, ConfigError):
        return None, None
    return recording.frames / recording.sample_rate, recording.sample_rate


@dataclass(frozen=True)
class FindDuration(SampleStage):
    def apply(self, sample: Sample) -> Sample:
        return with_duration(sample)[0]


@dataclass(frozen=True)
class Truncate(SampleStage):
    """Cut audio down to `max_seconds`, keeping its start, its end or a random part. Text is not cut.

    It keeps the same span before and after `Decode`. Before, it also saves decoding the rest, and lets
    `BatchByDuration` plan with the shorter length.
    """

    max_seconds: float
    keep: Literal["start", "end", "random"] = "start"

    def __post_init__(self) -> None:
        check_number("max_seconds", self.max_seconds, least=0.001, most=1e9)
        check_choice("keep", self.keep, ("start", "end", "random"))

    def apply(self, sample: Sample) -> Sample:
        if sample.features is not None:
            raise ConfigError("Truncate cuts audio, not features: move it before the feature stage")
        return self._plan(sample) if sample.audio is None else self._cut(sample)

    def _plan(self, sample: Sample) -> Sample:
        sample, seconds = with_duration(sample)
        if seconds <= self.max_seconds - WHOLE_FILE_SLACK:  # short enough, even if Decode takes the whole file
            return sample
        position = self._position(sample)
        whole = offset, duration = sample.offset, seconds
        if seconds > self.max_seconds:
            offset, duration = (offset or 0) + (seconds - self.max_seconds) * position, self.max_seconds
        earlier = sample._pending_crops()
        crops = (*earlier, Crop(self.max_seconds, position, whole, (offset, duration)))
        return sample.replace(offset=offset, duration=duration, _crops=crops)

    def _cut(self, sample: Sample) -> Sample:
        audio, rate = sample.audio, sample.sample_rate
        if audio is None or not rate:
            raise ConfigError(f"Truncate needs the sample_rate of {sample.id!r}")
        kept = crop(Frames(0, audio.shape[-1]), to_frames(self.max_seconds, rate), self._position(sample))
        if kept.length == audio.shape[-1]:
            return sample
        return sample.replace(
            audio=audio.narrow(-1, kept.start, kept.length).clone(),
            offset=(sample.offset or 0) + kept.start / rate,
            duration=kept.length / rate,
        )

    def _position(self, sample: Sample) -> float:
        return current().sample_key(sample) / 2**64 if self.keep == "random" else float(self.keep == "end")

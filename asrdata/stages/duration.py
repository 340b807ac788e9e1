"""Durations: finding those that are missing, and cutting those that are too long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from asrdata.audio.decode import WHOLE_FILE_SLACK, locate, open_recording
from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.model.component import Trait
from asrdata.model.context import current
from asrdata.model.conversation import on_each_clip
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage
from asrdata.stages.codec.frames import cut_frames, shape_of
from asrdata.stages.edits import as_stated, edited
from asrdata.stages.edits.steps import Cut
from asrdata.stages.inputs import check_not_tokenized
from asrdata.stages.spans import At, Speech, whole_clip
from asrdata.storage.blob import Blob
from asrdata.storage.folders import local_size
from asrdata.storage.index import Store, open_index
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.sources import as_blob
from asrdata.storage.tasks import concurrently

Keep = Literal["start", "end", "random"]
KEEP = get_args(Keep)


def with_duration(sample: Sample) -> tuple[Sample, float]:
    """Return the sample and its duration. A missing duration is filled in from the audio or its header."""
    if sample.duration is not None:
        return sample, sample.duration
    if sample.turns:
        sample = on_each_clip(lambda clip: with_duration(clip)[0], sample) or sample
        return sample, sample.duration or 0
    if shape_of(sample) and "audio" not in sample._tensors():
        raise ConfigError("these codes have no duration: give codec_files a frame_rate, or plan by tokens")
    if sample.audio is not None and sample.sample_rate:
        seconds = sample.audio.shape[-1] / sample.sample_rate
    elif sample.source is not None:
        recording = as_stated(open_recording(as_blob(sample.source)), sample)
        seconds = locate(recording, sample.offset, None).length / recording.sample_rate
    else:
        raise DataError("it has no duration, and no audio to take one from", reason="no audio")
    return sample.replace(duration=seconds), seconds


def probe(source: Blob) -> tuple[float | None, int | None]:
    """Read the duration and sample rate from a header. Bad audio gives None, and is reported when it is used."""
    try:
        recording = open_recording(source)
    except StorageError:
        raise
    except (DataError, ConfigError):
        return None, None
    return recording.frames / recording.sample_rate, recording.sample_rate


def measure(location: str, offset: float | None = None) -> tuple[float | None, int | None]:
    """Read the duration from `offset` on, and the sample rate. A command is not run, since it may not be allowed."""
    seconds, rate = (None, None) if is_pipe(location) else probe(as_blob(location))
    return seconds - (offset or 0) if seconds and seconds > (offset or 0) else None, rate


def measure_once(
    key: object, watched: Sequence[str], locations: Sequence[str]
) -> list[tuple[float | None, int | None]]:
    """`measure` many files, and store the results. They are reused until a `watched` file or a file's size changes."""

    def build(store: Store, work: Path) -> dict[str, Any]:
        headers = (map if all(map(is_local, locations)) else concurrently)(measure, locations)
        return {"headers": [(local_size(each), *header) for each, header in zip(locations, headers, strict=True)]}

    stored = zip(locations, open_index(key, (), watched, build).summary["headers"], strict=True)
    return [(seconds, rate) if size == local_size(each) else measure(each) for each, (size, seconds, rate) in stored]


@dataclass(frozen=True)
class FindDuration(SampleStage):
    stored_name = "FindDuration"
    traits = Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        return with_duration(sample)[0]


@dataclass(frozen=True)
class Truncate(SampleStage, in_recipes=True):
    """Cut the audio and the codes of long samples down to a length.

    It can go anywhere before features are made. Before `Decode` it is faster, since only the part is decoded, and
    batching plans with the shorter length. It keeps the same span on either side of `Decode`, even where the corpus
    states a wrong duration, and the same audio samples unless they are resampled.

    Segments follow the cut. **The text stays whole, unless `at` is given.** With `at`, the part is cut as `CutWindows`
    cuts a window, and the text becomes what is said in it. A sample with no such part is filtered.

    Args:
        max_seconds: The longest duration of the result.
        keep: The part to keep: "start", "end" or "random". A random part changes with each epoch.
        at: "segments" or "words" cuts only between those. None cuts anywhere.

    Examples:
        ```python
        crops = ad.corpus(".").then(ad.Truncate(0.5, keep="random"), ad.Decode(sample_rate=16_000))
        assert len(next(iter(crops)).audio) == 8_000
        ```
    """

    max_seconds: Annotated[float, Meta(ge=0.001, le=1e9)]
    keep: Keep = "start"
    at: At | None = field(default=None, kw_only=True)

    on_clips = True

    @property
    def traits(self) -> Trait:
        return Trait.SHORTENS | Trait.MAY_USE_AUDIO | (Trait.NONE if self.at else Trait.ONE_TO_ONE)

    def apply(self, sample: Sample) -> Sample | None:
        if self.at:
            return self._cut_at(sample, self.at)
        return self._cut(sample)

    def _cut(self, sample: Sample) -> Sample:
        if shape := shape_of(sample):
            sample, seconds = self._measured(sample)
            most = max(math.floor(round(self.max_seconds * shape[1] / seconds, 6)), 1) if seconds else shape[1]
            return keep_frames(sample, shape[1], most, self.keep)
        sample, seconds = self._measured(sample)
        if sample.audio is None and seconds <= self.max_seconds - WHOLE_FILE_SLACK and not sample._edits:
            return sample  # short enough, even if Decode takes the whole file
        return edited(sample, Cut(self.max_seconds, _position(self.keep, sample)))

    def _cut_at(self, sample: Sample, at: At) -> Sample | None:
        (sample, seconds), most = self._measured(sample), self.max_seconds
        if round(seconds - most, 6) <= 0:
            return (whole := whole_clip(sample, seconds)) and self._cut(whole)
        frame_rate = shape[1] / seconds if (shape := shape_of(sample)) else None
        speech = Speech(sample, seconds, frame_rate)
        if not (spans := speech.uncuttable(at, most)):
            return None
        latest = speech.latest_start(spans, most)
        span = next(speech.windows(spans[min(int(_position(self.keep, sample) * (latest + 1)), latest) :], most))
        if frame_rate is None:
            return speech.cut(span)
        first, last = (round(time * frame_rate) for time in speech.edges(span.start, span.end))
        return speech.described(cut_frames(sample, first, last - first), span)

    def _measured(self, sample: Sample) -> tuple[Sample, float]:
        if shape_of(sample):
            check_not_tokenized(sample, self.label)
        elif sample.features is not None:
            raise ConfigError("Truncate cuts audio, not features: move it before the feature stage")
        elif sample.audio is not None and sample.sample_rate:
            return sample, sample.audio.shape[-1] / sample.sample_rate
        return with_duration(sample)


def keep_frames(sample: Sample, frames: int, most: int, keep: Keep) -> Sample:
    """Cut codes that have `frames` frames down to at most `most`."""
    return cut_frames(sample, round((frames - most) * _position(keep, sample)), most) if most < frames else sample


def _position(keep: Keep, sample: Sample) -> float:
    """Where the part to keep lies: 0 is the start and 1 the end."""
    if keep == "random":
        return current().sample_key(sample) / 2**64
    return 1.0 if keep == "end" else 0.0

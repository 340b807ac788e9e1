"""Edits that change a clip's length.

They are planned on metadata, so that batching sees their effect, and `Decode` carries them out. Each holds a rule
and no number of samples, as only `Decode` knows the audio's true length.

A corpus may state a `Transform` of its files. That is then the first edit, and all spans count in its result.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch

from asrdata.audio.decode import Frames, crop, resample, to_frames
from asrdata.audio.recording import Floats, Recording, check_size, empty
from asrdata.audio.transform import Transform, Transformed
from asrdata.errors import ConfigError, DataError
from asrdata.model.sample import Edits, Sample, Span, place
from asrdata.stages.inputs import audio_of


class Cut(NamedTuple):
    """Pass over `skip` seconds, and keep at most `seconds` of the rest."""

    seconds: float
    position: float = 0.0
    """0 keeps the start and 1 the end."""
    skip: float = 0.0

    def span(self, offset: float | None, duration: float) -> Span:
        spare = max(duration - self.skip - self.seconds, 0)
        if not spare and not self.skip:
            return offset, duration
        return (offset or 0) + self.skip + spare * self.position, min(duration - self.skip, self.seconds)

    def kept(self, frames: Frames, rate: int, speed: float = 1) -> Frames:
        skip = to_frames(self.skip * speed, rate)
        if skip and skip >= frames.length:
            raise DataError(
                f"a window starts at {self.skip:g} s, but the audio ends at {frames.length / rate / speed:g} s, "
                "sooner than its duration says",
                reason="offset out of range",
            )
        rest = Frames(frames.start + skip, frames.length - skip, frames.clamped)
        return crop(rest, to_frames(self.seconds * speed, rate), self.position)

    def apply(self, audio: torch.Tensor, rate: int) -> torch.Tensor:
        kept = self.kept(Frames(0, audio.shape[-1]), rate)
        return audio if kept.length == audio.shape[-1] else audio.narrow(-1, kept.start, kept.length).clone()


class Speed(NamedTuple):
    factor: float

    def span(self, offset: float | None, duration: float) -> Span:
        return offset and offset / self.factor, duration / self.factor

    def apply(self, audio: torch.Tensor, rate: int) -> torch.Tensor:
        return resampled(audio.numpy(force=True).T, rate, rate, self.factor)


class Pad(NamedTuple):
    """Add silence up to `seconds`."""

    seconds: float
    before: float
    """The share of it that goes in front."""

    def span(self, offset: float | None, duration: float) -> Span:
        return offset, max(duration, self.seconds)

    def apply(self, audio: torch.Tensor, rate: int) -> torch.Tensor:
        if (missing := to_frames(self.seconds, rate) - audio.shape[-1]) <= 0:
            return audio
        check_size(missing)
        before = math.floor(missing * self.before)
        return torch.constant_pad_nd(audio, (before, missing - before))


class Join(NamedTuple):
    """Join clips, with silence between them. It is the first edit of the joined sample, which has no source."""

    clips: tuple[Sample, ...]
    gap_seconds: float

    def audio(self, decoded: list[Sample]) -> tuple[torch.Tensor, int]:
        """Join the decoded clips, at the sample rate of the first."""
        first, target = audio_of(decoded[0], "JoinClips")
        parts, gap = [first], first.new_zeros(*first.shape[:-1], to_frames(self.gap_seconds, target))
        for clip in decoded[1:]:
            audio, rate = audio_of(clip, "JoinClips")
            if audio.shape[:-1] != first.shape[:-1]:
                raise DataError(f"joined with {place(clip)}, which has other channels", reason="channels differ")
            parts += [gap, resampled(audio.numpy(force=True).T, rate, target)]
        return torch.cat(parts, -1), target


Edit = Cut | Speed | Pad


def edited(sample: Sample, edit: Edit) -> Sample:
    """Record the edit in a copy of the sample, and apply it if there is audio. It needs a duration, or audio."""
    whole, steps, _ = edits_of(sample)
    audio = sample.audio
    if audio is None:
        assert sample.duration is not None
        offset, duration = edit.span(sample.offset, sample.duration)
    else:
        audio, rate = audio_of(sample, "changing the length of audio")
        offset = edit.span(sample.offset, audio.shape[-1] / rate)[0]
        audio = edit.apply(audio, rate)
        duration = audio.shape[-1] / rate
    edits = Edits(whole, (*steps, edit), (offset, duration))
    return sample.replace(audio=audio, offset=offset, duration=duration, _edits=edits)


def edits_of(sample: Sample) -> Edits:
    """Return the edits planned for a sample.

    If a stage has since set the offset or duration, that replaces planned cuts. After other edits it is an error.
    """
    edits, span = sample._edits, (sample.offset, sample.duration)
    if edits and edits.result == span:
        return edits
    if edits and sample.audio is None and not all(isinstance(step, Cut | Transform) for step in edits.steps):
        raise ConfigError(
            f"a stage changed the offset or duration of {place(sample)} after SpeedPerturb, PadAudio or JoinClips "
            "had planned with them: move that stage before those, or use Truncate"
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


def clips_of(sample: Sample) -> list[Sample]:
    """The samples whose sources make up this one's audio: itself, or those that it joins."""
    first = sample._edits.steps[0] if sample._edits and sample._edits.steps else None
    return [clip for each in first.clips for clip in clips_of(each)] if isinstance(first, Join) else [sample]


def has_source(sample: Sample) -> bool:
    """Whether there is audio to decode: the sample's own, or that of the clips that it joins."""
    return clips_of(sample)[0].source is not None


def resampled(samples: Floats, source_rate: int, target_rate: int, speed: float = 1) -> torch.Tensor:
    """Change the rate and speed of `(T,)` or `(T, C)` samples, and return them in the shape of `Sample.audio`."""
    if speed == 1:
        return torch.from_numpy(np.ascontiguousarray(resample(samples, source_rate, target_rate).T))
    # Rounded down, or a full batch could exceed its budget.
    if not (length := math.floor(round(len(samples) * target_rate / source_rate / speed, 6))):
        raise empty(f"no sample is left at a speed of {speed:g}")
    return torch.from_numpy(np.ascontiguousarray(resample(samples, source_rate * speed, target_rate)[:length].T))

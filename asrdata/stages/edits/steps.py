"""The edits of one clip. Each holds a rule and no number of samples, as only `Decode` knows the true length.

An edit says what becomes of the `span` in the recording, of any other time, and of the audio.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from asrdata.audio.decode import Frames, crop, resample, to_frames
from asrdata.audio.recording import Floats, check_size, empty
from asrdata.errors import DataError
from asrdata.model.sample import Span
from asrdata.model.timeline import TimeMap, edge_after, edge_before, nearest_frame


class Cut(NamedTuple):
    """Pass over `skip` seconds, and keep at most `seconds` of the rest."""

    seconds: float
    position: float = 0.0
    """0 keeps the start and 1 the end."""
    skip: float = 0.0
    frame_rate: float = 0.0
    """If it is set, the cut moves to the edges of such frames, once the clip's length is known."""

    def __repr__(self) -> str:
        """It is part of the hash of stored results, so a plain cut prints as it was released."""
        return f"Cut(seconds={self.seconds!r}, position={self.position!r}, skip={self.skip!r})" + (
            f" at {self.frame_rate!r}" if self.frame_rate else ""
        )

    def keeps_all(self, seconds: float) -> bool:
        return not self.skip and seconds <= self.seconds

    def exact(self, seconds: float) -> Cut:
        """For a clip that long, the same cut with no frame rate."""
        if not self.frame_rate or self.keeps_all(seconds):
            return Cut(self.seconds, self.position, self.skip)
        length = edge_before(self.seconds, self.frame_rate) or self.seconds
        spare = max(edge_after(seconds - self.skip - length, self.frame_rate), 0)
        return Cut(length, skip=nearest_frame(self.skip + spare * self.position, self.frame_rate) / self.frame_rate)

    def span(self, offset: float | None, duration: float) -> Span:
        if self.frame_rate:
            return self.exact(duration).span(offset, duration)
        spare = max(duration - self.skip - self.seconds, 0)
        if not spare and not self.skip:
            return offset, duration
        return (offset or 0) + self.skip + spare * self.position, min(duration - self.skip, self.seconds)

    def time_map(self, seconds: float) -> TimeMap:
        start, length = self.span(0.0, seconds)
        return TimeMap.cut(start or 0.0, length or 0.0)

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

    def time_map(self, seconds: float) -> TimeMap:
        return TimeMap(0.0, seconds, seconds / self.factor, scale=1 / self.factor)

    def apply(self, audio: torch.Tensor, rate: int) -> torch.Tensor:
        return resampled(audio.numpy(force=True).T, rate, rate, self.factor)


class Pad(NamedTuple):
    """Add silence up to `seconds`."""

    seconds: float
    before: float
    """The share of it that goes in front."""

    def span(self, offset: float | None, duration: float) -> Span:
        return offset, max(duration, self.seconds)

    def time_map(self, seconds: float) -> TimeMap:
        return TimeMap(0.0, seconds, max(seconds, self.seconds), at=max(self.seconds - seconds, 0) * self.before)

    def apply(self, audio: torch.Tensor, rate: int) -> torch.Tensor:
        if (missing := to_frames(self.seconds, rate) - audio.shape[-1]) <= 0:
            return audio
        check_size(missing)
        before = math.floor(missing * self.before)
        return torch.constant_pad_nd(audio, (before, missing - before))


class Fit(NamedTuple):
    """Trim the end, or add silence there, so that the clip lasts `seconds` and not a part of a sample more."""

    seconds: float

    def span(self, offset: float | None, duration: float) -> Span:
        return offset, self.seconds

    def time_map(self, seconds: float) -> TimeMap:
        return TimeMap(0.0, min(seconds, self.seconds), self.seconds)

    def apply(self, audio: torch.Tensor, rate: int) -> torch.Tensor:
        check_size(length := math.floor(round(self.seconds * rate, 6)))
        return torch.constant_pad_nd(audio, (0, length - audio.shape[-1]))


Edit = Cut | Speed | Pad | Fit


def time_map(edits: Iterable[Edit], seconds: float) -> TimeMap:
    """Where some edits put the times of a clip that is that long."""
    result = TimeMap.whole(seconds)
    for edit in edits:
        result = result.then(edit.time_map(result.seconds))
    return result


def exact_edits(edits: list[Edit], seconds: float) -> list[Edit]:
    """The edits of a clip that is that long, with each cut on frames made exact. Only those can be carried out."""
    return [
        edit.exact(time_map(edits[:number], seconds).seconds) if isinstance(edit, Cut) and edit.frame_rate else edit
        for number, edit in enumerate(edits)
    ]


def resampled(samples: Floats, source_rate: int, target_rate: int, speed: float = 1) -> torch.Tensor:
    """Change the rate and speed of `(T,)` or `(T, C)` samples, and return them in the shape of `Sample.audio`."""
    if speed == 1:
        return torch.from_numpy(np.ascontiguousarray(resample(samples, source_rate, target_rate).T))
    # Rounded down, or a full batch could exceed its budget.
    if not (length := math.floor(round(len(samples) * target_rate / source_rate / speed, 6))):
        raise empty(f"no sample is left at a speed of {speed:g}")
    return torch.from_numpy(np.ascontiguousarray(resample(samples, source_rate * speed, target_rate)[:length].T))

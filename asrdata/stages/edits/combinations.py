"""The edits that make one clip of several. One is the first edit of its sample, which has no source."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from asrdata.audio.decode import to_frames
from asrdata.audio.recording import check_size
from asrdata.errors import DataError
from asrdata.model.context import current
from asrdata.model.sample import Edits, Sample, place
from asrdata.model.segments import LazySegments, Segment, by_start
from asrdata.model.tensors import Extra, ExtraArray
from asrdata.model.timeline import TimeMap
from asrdata.stages.edits.following import as_long_as, parts_of, spoken, with_parts
from asrdata.stages.edits.steps import resampled
from asrdata.stages.inputs import audio_of

MUTED = math.inf
"""The SNR of a clip that is in a mix only as the reference for the others."""

_Waves = Sequence[torch.Tensor]
_MOST_MISSING_SECONDS = 0.5


class Join(NamedTuple):
    """Clips one after another, with silence between them."""

    clips: tuple[Sample, ...]
    gap_seconds: float

    @property
    def verb(self) -> str:
        return "joined"

    @property
    def starts(self) -> Sequence[float]:
        steps = ((clip.duration or 0) + self.gap_seconds for clip in self.clips[:-1])
        return list(itertools.accumulate(steps, initial=0.0))

    @property
    def seconds(self) -> float:
        return sum(clip.duration or 0 for clip in self.clips) + self.gap_seconds * (len(self.clips) - 1)

    def audio(self, waves: _Waves, rate: int, like: _Waves) -> torch.Tensor:
        gap = waves[0].new_zeros(*waves[0].shape[:-1], to_frames(self.gap_seconds, rate))
        for clip, wave in zip(self.clips, waves, strict=True):
            if wave.shape[:-1] != gap.shape[:-1]:
                raise DataError(f"joined with {place(clip)}, which has other channels", reason="channels differ")
        return torch.cat([part for wave in waves for part in (gap, wave)][1:], -1)


class Mix(NamedTuple):
    """Clips that are added up, each from its own start."""

    clips: tuple[Sample, ...]
    starts: Sequence[float]
    snrs: Sequence[float | None]
    """By how many decibels each clip's power lies below that of the reference. None leaves its level alone."""
    seconds: float
    """Silence is added up to this length."""
    reference: int = 0
    sample_rate: int | None = None
    """Set for a mix that a corpus states. It is made at this rate, of all its clips' channels, to its exact length.

    `Decode` then takes a channel and a rate from the result, as from a file.
    """

    @property
    def verb(self) -> str:
        return "mixed"

    def audio(self, waves: _Waves, rate: int, like: _Waves) -> torch.Tensor:
        """`like` are the clips' own waveforms. They set the gains, so that aligned audio gets the same."""
        heard = [number for number, snr in enumerate(self.snrs) if snr != MUTED]
        firsts, length = [to_frames(start, rate) for start in self.starts], to_frames(self.seconds, rate)
        end = max((firsts[number] + waves[number].shape[-1] for number in heard), default=length)
        channels = max((waves[number].shape[:-1] for number in heard), default=torch.Size())
        check_size(channels.numel() * max(length, end))
        mixed, gains = torch.zeros(*channels, end if self.sample_rate else max(length, end)), self._gains(like)
        for number in heard:
            clip, first, wave = self.clips[number], firsts[number], waves[number]
            if wave.shape[:-1] not in ((), (1,), channels):
                raise DataError(f"mixed with {place(clip)}, which has other channels", reason="channels differ")
            mixed[..., first : first + wave.shape[-1]] += gains[number] * wave
        return exactly(mixed, self.seconds, rate) if self.sample_rate else mixed

    def _gains(self, waves: _Waves) -> list[float]:
        powers = [float(wave.square().mean()) for wave in waves]
        return [
            math.sqrt(powers[self.reference] / power / 10 ** (snr / 10))
            if snr is not None and power and powers[self.reference]
            else 1.0
            for power, snr in zip(powers, self.snrs, strict=True)
        ]


Combination = Join | Mix


def exactly(audio: torch.Tensor, seconds: float, rate: int) -> torch.Tensor:
    """Audio at the length that a corpus states. As in Lhotse, a little that is missing mirrors the end."""
    if (missing := to_frames(seconds, rate) - audio.shape[-1]) <= 0:
        return audio[..., : audio.shape[-1] + missing]
    if missing > _MOST_MISSING_SECONDS * rate or not audio.shape[-1]:
        message = f"it should last {seconds:g} s, but its audio ends after {audio.shape[-1] / rate:g} s"
        raise DataError(message, reason="wrong duration")
    return torch.from_numpy(np.pad(audio.numpy(), [(0, 0)] * (audio.ndim - 1) + [(0, missing)], "reflect"))


class CombinedSegments(LazySegments):
    """The segments of all the clips. `Decode` works them out again from the decoded ones."""

    __slots__ = ()

    def __init__(self, combination: Combination) -> None:
        super().__init__(segments_of, combination)


def segments_of(combination: Combination) -> list[Segment]:
    segments = [each for clip, moved in _places(combination) for each in moved.segments(spoken(clip, moved.end))]
    return sorted(segments, key=by_start)


def combined(sample: Sample, combination: Combination) -> Sample:
    """Make a new sample, in place, the combination of some clips. Those that are decoded are combined now."""
    sample.offset, sample.duration = span = None, combination.seconds
    sample._edits, sample.segments = Edits(span, (combination,), span), CombinedSegments(combination)
    if clips := combination.clips:
        sample._attached = tuple(extra._replace(source=None) for extra in clips[0]._attached)
        sample._corpus = clips[0]._corpus
        if clips[0].audio is not None:
            add_sound(sample, combination, audio_of(clips[0], "combining clips")[1])
    return sample


def add_sound(sample: Sample, combination: Combination, rate: int) -> None:
    """Give a sample, in place, the audio and the extras of its decoded clips, at that rate."""
    clips = combination.clips
    waves = [_at_rate(*audio_of(clip, "combining clips"), rate) for clip in clips]
    sample.audio, sample.sample_rate = combination.audio(waves, rate, waves), rate
    if odd := next(((clip, name) for clip in clips[1:] for name in clip.extras if name not in clips[0].extras), None):
        message = f"{combination.verb} with {place(odd[0])}, whose extra {odd[1]!r} it lacks"
        raise DataError(message, reason="extras differ")
    if not clips or not clips[0].extras:
        return
    sample.extras = sample.extras | clips[0].extras
    table = {extra.name: extra for extra in sample._attached}
    for name in clips[0].extras:
        if (extra := table.get(name)) and extra.is_timed:
            table[name] = _combine(sample, extra, combination, waves)
        elif len(clips) > 1:
            current().account.note(f"untimed extra {name!r} taken from the first of the {combination.verb} clips")
    sample._attached = tuple(table.values())


def _combine(sample: Sample, extra: Extra, combination: Combination, like: _Waves) -> Extra:
    assert sample.audio is not None
    assert sample.sample_rate
    rate, first, parts, waves = sample.sample_rate, combination.clips[0].extras[extra.name], [], []
    for clip, moved in _places(combination):
        tensor, own = clip.extras.get(extra.name), next((e for e in clip._attached if e.name == extra.name), None)
        if isinstance(extra, ExtraArray):
            if not isinstance(own, ExtraArray) or tensor is None or tensor.shape[1:] != first.shape[1:]:
                raise _unlike(clip, extra, combination)
            if own.frame_rate != extra.frame_rate:
                raise _unlike(clip, extra, combination)
            moved = moved._replace(seconds=sample.audio.shape[-1] / rate)
            parts += [part.then(moved) for part in parts_of(own, tensor, moved.end)]
        elif tensor is None or not (own and own.is_timed):
            raise _unlike(clip, extra, combination)
        else:
            waves.append(_at_rate(tensor, clip.sample_rate or rate, rate))
    if isinstance(extra, ExtraArray):
        return with_parts(sample, extra, parts)
    sample.extras[extra.name] = as_long_as(sample, combination.audio(waves, rate, like))
    return extra


def _unlike(clip: Sample, extra: Extra, combination: Combination) -> DataError:
    message = f"{combination.verb} with {place(clip)}, whose extra {extra.name!r} is missing or of another kind"
    return DataError(message, reason="extras differ")


def _places(combination: Combination) -> list[tuple[Sample, TimeMap]]:
    starts, seconds = zip(combination.clips, combination.starts, strict=True), combination.seconds
    return [(clip, TimeMap(0.0, clip.duration or 0, seconds, at=start)) for clip, start in starts]


def _at_rate(audio: torch.Tensor, own_rate: int, rate: int) -> torch.Tensor:
    return audio if own_rate == rate else resampled(audio.numpy(force=True).T, own_rate, rate)

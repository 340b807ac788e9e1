"""Changing how a clip sounds. Its length and timing stay as they are, and nothing is clipped."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from asrdata.errors import ConfigError
from asrdata.model.component import FILES
from asrdata.model.sample import Sample
from asrdata.model.source import Survey
from asrdata.stages.augment.base import Range, SoundAugmentation, checked_decibels, random_between, random_integer
from asrdata.stages.augment.sounds import Sound, Sounds
from asrdata.storage.ranges import Read
from asrdata.validation import NonNegative, check_number

_LONGEST_RESPONSE = 30
"""Seconds. No room rings for longer."""
_LEAST_BLOCK = 2048
_FILTER_SECONDS, _KAISER_BETA = 0.02, 6.0
"""With these, the telephone filter gives 60 dB of rejection from 100 Hz outside the band."""


@dataclass(frozen=True)
class Gain(SoundAugmentation, in_recipes=True):
    """Change the level by a number of decibels drawn from `db`."""

    db: Range = (-6, 6)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "db", checked_decibels("db", self.db))

    def change(self, audio: torch.Tensor, rate: int, key: int) -> torch.Tensor:
        return audio * 10 ** (self._decibels(key) / 20)

    def explain_change(self, length: int, rate: int, key: int) -> str:
        return f"{self._decibels(key):+.2f} dB"

    def _decibels(self, key: int) -> float:
        return random_between(self.db, key)


@dataclass(frozen=True)
class Telephone(SoundAugmentation, in_recipes=True):
    """Keep only the band that a telephone line carries."""

    low_hz: NonNegative = 300
    high_hz: float = 3400

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("high_hz", self.high_hz, above=self.low_hz)

    def change(self, audio: torch.Tensor, rate: int, key: int) -> torch.Tensor:
        if self.low_hz >= rate / 2:
            raise ConfigError(f"Telephone's band starts at {self.low_hz:g} Hz, above all that audio at {rate} Hz holds")
        taps = _band_pass(*self._band(rate), rate)
        return _convolved(audio, taps, len(taps) // 2)

    def explain_change(self, length: int, rate: int, key: int) -> str:
        return "{:g} to {:g} Hz".format(*self._band(rate))

    def _band(self, rate: int) -> tuple[float, float]:
        return self.low_hz, min(self.high_hz, rate / 2)


@dataclass(frozen=True)
class _DrawsSounds(SoundAugmentation):
    _sounds: Sounds = field(init=False, repr=False, compare=False, metadata=FILES)

    def _set_sounds(self, argument: str, channel: int | str) -> None:
        """Replace the pipeline in a field with its `Sounds`. Workers do not need the pipeline's epoch and report."""
        given = getattr(self, argument)
        sounds = given if isinstance(given, Sounds) else Sounds(argument, given, channel)
        for name in (argument, "_sounds"):
            object.__setattr__(self, name, sounds)

    @property
    def identity(self) -> str:
        return self._sounds.identity

    @property
    def draws_from(self) -> Sequence[Sample]:
        return self._sounds.clips

    def prepare(self, survey: Survey) -> None:
        _ = self._sounds.clips

    def _remote_draw(self, sample: Sample, seconds: float | None, *, anywhere: bool) -> list[Read]:
        if not (self._sounds.is_remote and seconds and self._chooses(sample)):
            return []
        return [self._sounds.remote_read(self._key(sample), seconds, anywhere=anywhere)]


@dataclass(frozen=True)
class AddNoise(_DrawsSounds, in_recipes=True):
    """Add a random part of a random clip of the pipeline `noise`, at a signal-to-noise ratio drawn from `snr_db`.

    A noise that is too short is looped. Every channel gets the same noise, each at that ratio.
    """

    noise: Any = field(metadata=FILES)
    snr_db: Range = (10, 20)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "snr_db", checked_decibels("snr_db", self.snr_db))
        self._set_sounds("noise", "mean")

    def remote_reads(self, sample: Sample) -> list[Read]:
        return self._remote_draw(sample, sample.duration, anywhere=True)

    def change(self, audio: torch.Tensor, rate: int, key: int) -> torch.Tensor:
        from torchaudio.functional import add_noise

        length = audio.shape[-1]
        (_, noise), snr_db = self._draw(length, rate, key)
        if len(noise) < length:
            noise = noise.roll(random_integer(len(noise), key, "phase")).repeat(-(-length // len(noise)))
        snr = torch.full(audio.shape[:-1], snr_db)
        noisy: torch.Tensor = add_noise(audio, noise[:length].expand_as(audio), snr)
        return noisy

    def explain_change(self, length: int, rate: int, key: int) -> str:
        (clip, noise), snr_db = self._draw(length, rate, key)
        part = "looped" if len(noise) < length else f"from {clip.offset or 0:.3f} s"
        return f"{clip.id!r} {part}, at an SNR of {snr_db:.2f} dB"

    def _draw(self, length: int, rate: int, key: int) -> tuple[Sound, float]:
        return self._sounds.draw(key, rate, length, anywhere=True), random_between(self.snr_db, key)


@dataclass(frozen=True)
class Reverberate(_DrawsSounds, in_recipes=True):
    """Convolve with a random clip of the pipeline `impulse_responses`, keeping the timing and the power."""

    impulse_responses: Any = field(metadata=FILES)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_sounds("impulse_responses", 0)  # channel 0, since a mean of microphones is not a real response

    def remote_reads(self, sample: Sample) -> list[Read]:
        return self._remote_draw(sample, _LONGEST_RESPONSE, anywhere=False)

    def change(self, audio: torch.Tensor, rate: int, key: int) -> torch.Tensor:
        response = self._draw(rate, key).audio
        direct = int(response.abs().argmax())
        wet = _convolved(audio, response[: direct + audio.shape[-1]], direct)
        level = float(torch.linalg.vector_norm(wet))
        return wet * (float(torch.linalg.vector_norm(audio)) / level) if level else audio

    def explain_change(self, length: int, rate: int, key: int) -> str:
        return repr(self._draw(rate, key).clip.id)

    def _draw(self, rate: int, key: int) -> Sound:
        return self._sounds.draw(key, rate, _LONGEST_RESPONSE * rate, anywhere=False)


def _convolved(audio: torch.Tensor, taps: torch.Tensor, delay: int) -> torch.Tensor:
    """Convolve `audio` with `taps`. The result has the same length, and is moved `delay` samples earlier.

    It uses overlap-save: torchaudio's `fftconvolve` takes one transform of the whole clip, and is many times slower.
    """
    size, overlap = max(1 << (2 * len(taps)).bit_length(), _LEAST_BLOCK), len(taps) - 1
    step = size - overlap
    blocks = torch.constant_pad_nd(audio, (overlap - delay, delay + -audio.shape[-1] % step)).unfold(-1, size, step)
    filtered: torch.Tensor = torch.fft.irfft(torch.fft.rfft(blocks) * torch.fft.rfft(taps, size))
    return filtered[..., overlap:].flatten(-2)[..., : audio.shape[-1]].contiguous()


@functools.lru_cache(32)
def _band_pass(low_hz: float, high_hz: float, rate: int) -> torch.Tensor:
    """The taps of a band-pass filter with linear phase: a windowed sinc."""
    half = round(_FILTER_SECONDS * rate / 2)
    low, high = (2 * hz / rate * torch.sinc(2 * hz / rate * torch.arange(-half, half + 1)) for hz in (low_hz, high_hz))
    return (high - low) * torch.kaiser_window(2 * half + 1, periodic=False, beta=_KAISER_BETA)

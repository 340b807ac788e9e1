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
    """Change the level of the audio by a random number of decibels.

    It goes after `Decode`.

    Args:
        db: The change in decibels. A number, or a range to draw from.
        probability: The chance that a sample is changed.
    """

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
    """Keep only the band that a telephone line carries.

    It goes after `Decode`. The filter has no delay. It halves the amplitude at the band's edges, and takes off 60 dB
    from 100 Hz outside them.

    Args:
        low_hz: The lower edge of the band.
        high_hz: The upper edge of the band.
        probability: The chance that a sample is changed.
    """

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
    """Add noise from another corpus, at a random signal-to-noise ratio.

    It goes after `Decode`, and imports torchaudio. It decodes only a random span of a long noise, and loops a short
    one. It takes the mean of the noise's channels, and adds the same noise to every channel of the speech, each at that
    ratio.

    The pipeline of noises:

    - It may filter and cut, and may end in a `Decode` to choose a channel. It may be `a + b`, but not a mix. Options
      for storage and errors that it lacks come from the main pipeline.
    - Each process lists it once, whole, and keeps its metadata. A stream cannot seek, so it is held with its audio.
    - Every clip is as likely as any other. It is decoded when it is drawn, at the speech's rate.
    - A silent draw is replaced by another. So is a bad file under `on_error="skip"`, which is noted in the report and
      costs no speech. Ten such draws in a row are an error.
    - A saved state is refused once the pipeline's ids or durations change.

    Args:
        noise: A `Pipeline` of noises, such as MUSAN. In a recipe it is a source, a source with stages of its own, or a
            path for `corpus`.
        snr_db: The ratio of the energies over the whole clip, with its pauses and padding, in decibels. A number, or a
            range to draw from.
        probability: The chance that a sample is changed.

    Examples:
        ```python
        babble = ad.nemo_tarred("sharded_manifests/manifest_3.json", "audio_3.tar")
        noisy = ad.corpus(".").then(ad.Decode(sample_rate=16_000), ad.AddNoise(babble, snr_db=(5, 20), probability=0.5))
        sample = next(iter(noisy))
        ```

        Among the stages of a recipe:

        ```yaml
        - add_noise:
            noise:
              source: {corpus: musan/}
              stages: [{filter_duration: {min_seconds: 1}}]
            snr_db: [5, 20]
        ```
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
    """Convolve the audio with a random impulse response from another corpus.

    It goes after `Decode`. It takes a response's first channel, up to 30 s. It lines the response's peak up with the
    clip, so the words stay where they were. The clip keeps its length and its energy.

    Args:
        impulse_responses: A `Pipeline` of responses. All that `AddNoise` says of its `noise` holds for it too.
        probability: The chance that a sample is changed.

    Examples:
        ```py
        in_rooms = speech.then(ad.Decode(sample_rate=16_000), ad.Reverberate(ad.corpus("rirs/"), probability=0.3))
        ```
    """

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

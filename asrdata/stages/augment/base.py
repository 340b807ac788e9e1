"""What the augmentations have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from asrdata.errors import ConfigError
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage
from asrdata.randomness import keyed
from asrdata.stages.codec.frames import shape_of
from asrdata.stages.inputs import audio_of
from asrdata.validation import Share, check_number

_MOST_DECIBELS = 200

Range = float | Sequence[float]
"""One value, or the least and the most."""


@dataclass(frozen=True)
class Augmentation(SampleStage):
    """Changes each sample with `probability`, and passes on the others as they are."""

    probability: Share = field(default=1.0, kw_only=True)

    traits = Trait.AUGMENTS | Trait.ONE_TO_ONE
    on_clips = True

    def augment(self, sample: Sample, key: int) -> Sample:
        """Return the changed sample. `key` is a random 64-bit number, drawn for this sample."""
        raise NotImplementedError

    def explain(self, sample: Sample, key: int) -> str:
        """Say what `augment` draws for the same arguments. Those that change the length leave it to their edits."""
        return "chosen"

    def apply(self, sample: Sample) -> Sample:
        return self.augment(sample, self._key(sample)) if self._chooses(sample) else sample

    def drawn(self, sample: Sample) -> str:
        """Say what `apply` draws for a sample."""
        return self.explain(sample, self._key(sample)) if self._chooses(sample) else "not chosen"

    def _chooses(self, sample: Sample) -> bool:
        return self.probability == 1 or random_fraction(self._key(sample), "chosen") < self.probability

    def _key(self, sample: Sample) -> int:
        context = current()
        return context.sample_key(sample, salt=context.stage or self.label)


@dataclass(frozen=True)
class SoundAugmentation(Augmentation):
    """Changes how decoded audio sounds, and not its length."""

    scope = Scope.LOAD
    traits = Trait.AUGMENTS | Trait.ONE_TO_ONE | Trait.CHANGES_SOUND

    def change(self, audio: torch.Tensor, rate: int, key: int) -> torch.Tensor:
        raise NotImplementedError

    def explain_change(self, length: int, rate: int, key: int) -> str:
        """Say what `change` draws for audio of so many samples."""
        raise NotImplementedError

    def augment(self, sample: Sample, key: int) -> Sample:
        check_is_audio(sample, self.label)
        audio, rate = audio_of(sample, self.label)
        return sample.replace(audio=self.change(audio, rate, key)) if audio.numel() else sample

    def explain(self, sample: Sample, key: int) -> str:
        check_is_audio(sample, self.label)
        audio, rate = audio_of(sample, self.label)
        return self.explain_change(audio.shape[-1], rate, key) if audio.numel() else "no audio to change"


def check_is_audio(sample: Sample, label: str) -> None:
    if shape_of(sample) or sample.features is not None:
        raise ConfigError(f"{label} changes audio: move it before the stage that makes features or codes")


def random_fraction(*key: object) -> float:
    """A number that is at least 0 and below 1. The same key gives the same number."""
    return (keyed(*key) >> 11) / 2**53


def checked_decibels(name: str, value: Range) -> tuple[float, float]:
    return checked_range(name, value, -_MOST_DECIBELS, _MOST_DECIBELS)


def checked_range(name: str, value: Range, least: float, most: float) -> tuple[float, float]:
    ends: list[Any] = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value, value]
    if len(ends) != 2:
        raise ConfigError(f"{name} must be a number, or the least and the most, not {value!r}")
    check_number(name, ends[0], least=least, most=most)
    check_number(f"the upper end of {name}", ends[1], least=ends[0], most=most)
    return ends[0], ends[1]


def random_between(ends: Range, *key: object) -> float:
    least, most = ends if isinstance(ends, Sequence) else (ends, ends)
    return least + (most - least) * random_fraction(*key)


def random_integer(most: int, *key: object) -> int:
    """A number from 0 to `most`, both included."""
    return keyed(*key) % (most + 1)

"""Masking features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from msgspec import Meta

from asrdata.audio.recording import Floats
from asrdata.errors import ConfigError
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.sample import Sample
from asrdata.stages.augment.base import Augmentation, random_integer
from asrdata.stages.inputs import features_of
from asrdata.validation import Number, Share


@dataclass(frozen=True)
class SpecAugment(Augmentation, in_recipes=True):
    """Mask random bands and stretches of `features`, within the clip's own frames, with `value` or their mean.

    A band is up to `max_bins` wide, by default a third of them. A stretch is up to `max_frames` long, and up to
    `max_fraction` of the clip.
    """

    frequency_masks: Annotated[int, Meta(ge=0, le=1000)] = 2
    max_bins: Annotated[int, Meta(ge=0)] | None = None
    time_masks: Annotated[int, Meta(ge=0, le=1000)] = 2
    max_frames: Annotated[int, Meta(ge=0)] = 100
    max_fraction: Share = 0.2
    value: Number | None = None

    scope = Scope.LOAD

    def check_after(self, earlier: Component) -> None:
        if Trait.STACKS_CONTEXT in earlier.traits:
            raise ConfigError("after StackContext, a frame's neighbours give away its mask: move SpecAugment before it")

    def augment(self, sample: Sample, key: int) -> Sample:
        features = features_of(sample, self.label).numpy(force=True).copy()
        own = _unpadded(features[sample._context : len(features) - sample._context])
        if not own.size:
            return sample
        frames, bins = own.shape
        value = own.mean() if self.value is None else self.value
        widest = round(bins / 3) if self.max_bins is None else min(self.max_bins, bins)
        longest = min(self.max_frames, int(self.max_fraction * frames))
        for number in range(self.frequency_masks):
            own[:, _mask(bins, widest, key, "band", number)] = value
        for number in range(self.time_masks):
            own[_mask(frames, longest, key, "stretch", number)] = value
        return sample.replace(features=torch.from_numpy(features))


def _unpadded(features: Floats) -> Floats:
    """A view without the runs of equal frames at its ends, which is what padding the audio gives."""
    if len(features) < 2 or ((features[0] != features[1]).any() and (features[-1] != features[-2]).any()):
        return features
    changes = np.flatnonzero((features[1:] != features[:-1]).any(axis=1))
    if not len(changes):
        return features
    first, last = changes[0] + 1, changes[-1] + 1
    return features[first if first > 1 else 0 : last if last < len(features) - 1 else None]


def _mask(size: int, most: int, *key: object) -> slice:
    width = random_integer(most, *key, "width")
    start = random_integer(size - width, *key, "start")
    return slice(start, start + width)

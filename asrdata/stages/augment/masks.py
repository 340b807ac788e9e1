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
    """Mask random bands of frequency and stretches of time in `features`.

    It goes after a feature stage, and before `StackContext`. The width of each mask is drawn evenly from 0 to its
    limit. There is no time warping.

    Masks lie within the clip's own frames. They are never in a batch's padding, in that of `PadContext`, or in the run
    of equal frames that padded audio gives at either end.

    Args:
        frequency_masks: The number of bands.
        max_bins: The widest band. None is a third of the bins, so 27 of 80.
        time_masks: The number of stretches.
        max_frames: The longest stretch, in frames.
        max_fraction: The longest stretch, as a share of the clip. The lower of the two limits holds.
        value: What a mask holds. None is the mean of the clip's features.
        probability: The chance that a sample is changed.

    Examples:
        ```python
        train = ad.corpus(".").then(ad.Decode(sample_rate=16_000), ad.Fbank(), ad.SpecAugment(time_masks=10))
        ```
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
        own = features[_own_frames(features, sample._context)]
        if not own.size:
            return sample
        value = own.mean() if self.value is None else self.value
        bands, stretches = self._masks(own, key)
        for band in bands:
            own[:, band] = value
        for stretch in stretches:
            own[stretch] = value
        return sample.replace(features=torch.from_numpy(features))

    def explain(self, sample: Sample, key: int) -> str:
        features = features_of(sample, self.label).numpy(force=True)
        own = _own_frames(features, sample._context)
        bands, stretches = self._masks(features[own], key) if features[own].size else ([], [])
        return f"bins {_listed(bands, 0)}; frames {_listed(stretches, own.start)}"

    def _masks(self, own: Floats, key: int) -> tuple[list[slice], list[slice]]:
        """Draw the bands and the stretches."""
        frames, bins = own.shape
        widest = round(bins / 3) if self.max_bins is None else min(self.max_bins, bins)
        longest = min(self.max_frames, int(self.max_fraction * frames))
        bands = [_mask(bins, widest, key, "band", number) for number in range(self.frequency_masks)]
        return bands, [_mask(frames, longest, key, "stretch", number) for number in range(self.time_masks)]


def _own_frames(features: Floats, context: int) -> slice:
    """The frames without the context, and without runs of equal frames at the ends, which padding the audio gives."""
    whole = slice(context, len(features) - context)
    own = features[whole]
    if len(own) < 2 or ((own[0] != own[1]).any() and (own[-1] != own[-2]).any()):
        return whole
    changes = np.flatnonzero((own[1:] != own[:-1]).any(axis=1))
    if not len(changes):
        return whole
    first, last = changes[0] + 1, changes[-1] + 1
    return slice(context + (first if first > 1 else 0), context + (last if last < len(own) - 1 else len(own)))


def _listed(masks: list[slice], start: int) -> str:
    return ", ".join(f"{start + mask.start}:{start + mask.stop}" for mask in masks if mask.stop > mask.start) or "none"


def _mask(size: int, most: int, key: int, kind: str, number: int) -> slice:
    width = random_integer(most, key, kind, number, "width")
    start = random_integer(size - width, key, kind, number, "start")
    return slice(start, start + width)

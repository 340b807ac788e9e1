"""Stages that work on the frames of any features: deltas, stacking and normalisation."""

from __future__ import annotations

import functools
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor

from asrdata.errors import ConfigError, DataError
from asrdata.features.batched import on_device
from asrdata.features.frames import deltas, inverse_deviation, padded, stacked, standardized
from asrdata.features.statistics import Statistics, read_statistics
from asrdata.model.component import FILES
from asrdata.model.sample import Sample
from asrdata.stages.features import FeatureBatch, OnFrames
from asrdata.stages.inputs import features_of
from asrdata.validation import Flag


class FrameStage(OnFrames):
    """A stage that transforms frames. Those that `PadContext` added are removed first, and added again after."""

    def transform(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new features and lengths of a padded batch."""
        raise NotImplementedError

    def on_batch(self, batch: FeatureBatch) -> FeatureBatch:
        features, lengths, context = batch
        own = features[:, context : features.shape[1] - context]
        result = FeatureBatch(*self.transform(own, lengths - 2 * context))
        return result.with_context(context) if context else result

    def apply(self, sample: Sample) -> Sample:
        own = own_frames(sample, self.label)
        if not len(own):
            raise DataError("its features have no frames", reason="too short")
        features = self.transform(own[None].float(), torch.full((1,), len(own), device=own.device))[0][0]
        return sample.replace(features=padded(features, sample._context) if sample._context else features)


def own_frames(sample: Sample, label: str) -> Tensor:
    """The features without their context padding."""
    features = features_of(sample, label)
    return features[sample._context : len(features) - sample._context]


@dataclass(frozen=True)
class Deltas(FrameStage, in_recipes=True):
    """Append the slope over `n` frames a side, then the slope of that, up to `order`: `(T, (order + 1) * dim)`."""

    order: Annotated[int, Meta(ge=1, le=10)] = 2
    n: Annotated[int, Meta(ge=1, le=100)] = 2

    def transform(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        parts = [features]
        for _ in range(self.order):
            parts.append(deltas(parts[-1], lengths, self.n))
        return torch.cat(parts, -1), lengths


@dataclass(frozen=True)
class StackFrames(FrameStage, in_recipes=True):
    """Join the `size` frames around every `stride`-th one: `(ceil(T / stride), size * dim)`.

    This is the low frame rate of FunASR and WeNet, whose `lfr_m` and `lfr_n` these are.
    """

    size: Annotated[int, Meta(ge=1, le=1000)]
    stride: Annotated[int, Meta(ge=1, le=1000)]

    def transform(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return stacked(features, lengths, self.size, self.stride), (lengths + self.stride - 1) // self.stride


@dataclass(frozen=True)
class Normalize(FrameStage, in_recipes=True):
    """Give each dimension a mean of 0 and, with `variance`, a variance of 1.

    The statistics are the clip's own, or those in `path`: a file from `asrdata stats`, or WeNet's `global_cmvn`.
    """

    path: str | os.PathLike[str] | None = field(default=None, metadata=FILES)
    variance: Flag = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.path, str | os.PathLike | None):
            raise ConfigError(f"path must name a file of statistics, not {self.path!r}")
        self._statistics  # noqa: B018  # a wrong file fails here, and workers inherit the loaded one

    @property
    def identity(self) -> str:
        if (known := self._statistics) is None:
            return ""
        return hashlib.blake2b(known.mean.tobytes() + known.variance.tobytes(), digest_size=8).hexdigest()

    def transform(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self._statistics is None:
            return standardized(features, lengths, self.variance), lengths
        mean, scale = _mean_and_scale(self._statistics, features.device)
        if len(mean) != features.shape[-1]:
            raise ConfigError(f"{self.path} is for features of {len(mean)} dimensions, not {features.shape[-1]}")
        return (features - mean) * scale if self.variance else features - mean, lengths

    @functools.cached_property
    def _statistics(self) -> Statistics | None:
        return None if self.path is None else read_statistics(Path(self.path).expanduser())


@functools.lru_cache
def _mean_and_scale(statistics: Statistics, device: torch.device) -> tuple[Tensor, Tensor]:
    scale = inverse_deviation(torch.from_numpy(statistics.variance)).numpy()
    return on_device(statistics.mean, device), on_device(scale, device)

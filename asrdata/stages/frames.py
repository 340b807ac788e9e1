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
    """Append the slope of the features over time, then the slope of that, and so on.

    The result has the shape `(frames, (order + 1) * dim)`. The first and the last frame are repeated beyond the clip's
    ends. Each order is `torchaudio.functional.compute_deltas` of the one before. Kaldi's `add-deltas` differs from that
    at the ends, in the second order.

    Args:
        order: The number of slopes to append: 1 for deltas, and 2 for their deltas too.
        n: The number of frames on each side that a slope is taken over.
    """

    order: Annotated[int, Meta(ge=1, le=10)] = 2
    n: Annotated[int, Meta(ge=1, le=100)] = 2

    def transform(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        parts = [features]
        for _ in range(self.order):
            parts.append(deltas(parts[-1], lengths, self.n))
        return torch.cat(parts, -1), lengths


@dataclass(frozen=True)
class StackFrames(FrameStage, in_recipes=True):
    """Lower the frame rate by joining neighbouring frames, as FunASR and WeNet do.

    The result has the shape `(ceil(frames / stride), size * dim)`. The first and the last frame are repeated beyond the
    clip's ends.

    Args:
        size: The number of frames that are joined around each frame that is kept. It is their `lfr_m`.
        stride: Keeps one frame in so many. It is their `lfr_n`.

    Examples:
        ```python
        speech = ad.corpus(".").then(ad.Decode(sample_rate=16_000), ad.Fbank(), ad.StackFrames(7, 6))
        assert next(iter(speech)).features.shape[1] == 7 * 80
        ```
    """

    size: Annotated[int, Meta(ge=1, le=1000)]
    stride: Annotated[int, Meta(ge=1, le=1000)]

    def transform(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return stacked(features, lengths, self.size, self.stride), (lengths + self.stride - 1) // self.stride


@dataclass(frozen=True)
class Normalize(FrameStage, in_recipes=True):
    """Give each dimension of the features a mean of 0 and a variance of 1.

    It divides by the population's deviation. A dimension with a variance under 1e-10 is only centred.

    To get the statistics of a corpus, end a recipe's stages with `normalize: {path: stats.json}`, and run:

    ```sh
    asrdata stats recipe.yaml stats.json --workers 8
    ```

    That measures the features that reach the recipe's last `normalize`, or its end if there is none, without context
    padding. Any augmentation before that point is included. It makes one pass over the corpus. `--samples N` takes only
    the first N samples that the recipe delivers, which suits a large shuffled corpus, and which a mix needs.

    Saved states and feature caches know the file by its values. So it may move, and other statistics are noticed.

    Args:
        path: A local file of statistics: one from `asrdata stats`, or WeNet's `global_cmvn` in JSON. None uses each
            clip's own statistics.
        variance: Whether to scale the variance too. False only subtracts the mean.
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

"""The feature stages as a module of a model."""

from __future__ import annotations

import torch
from torch import Tensor

from asrdata.errors import ConfigError
from asrdata.features.batched import batch_spectra
from asrdata.features.frames import masked
from asrdata.features.spectrum import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, spectrum_of
from asrdata.stages.features import FeatureBatch, FeatureStage, OnFrames
from asrdata.validation import check_integer


class BatchFeatures(torch.nn.Module):
    """What a feature stage and the frame stages after it would give, for a padded batch on any device.

    It computes in float32, and returns the type that the module was last cast to.
    """

    _like: Tensor

    def __init__(self, *stages: FeatureStage | OnFrames, sample_rate: int = 16_000) -> None:
        super().__init__()
        check_integer("sample_rate", sample_rate, least=MIN_SAMPLE_RATE, most=MAX_SAMPLE_RATE)
        if not stages or not isinstance(stages[0], FeatureStage):
            raise ConfigError(
                "BatchFeatures starts with one of Fbank(), KaldiMfcc(), LogMel(preset), Mfcc() and WhisperLogMel()"
            )
        self._front_end, self._later = stages[0], list(map(_frame_stage, stages[1:]))
        self._spectrum = spectrum_of(self._front_end, sample_rate)
        self._sample_rate = sample_rate
        # Windows and filters are not kept as buffers, since `half` would round them and `to_empty` would lose them.
        self.register_buffer("_like", torch.empty(0, dtype=torch.float32), persistent=False)

    def extra_repr(self) -> str:
        return ", ".join([*map(repr, (self._front_end, *self._later)), f"sample_rate={self._sample_rate}"])

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """From `(clips, samples)` to `(clips, frames, dim)`, with zeros beyond the lengths."""
        _check_batch(audio, lengths)
        # Autocast refuses a device that it does not know.
        with torch.autocast("cpu" if audio.is_meta else audio.device.type, enabled=False):
            lengths = lengths.to(audio.device, torch.int64, non_blocking=lengths.is_cpu).clamp(max=audio.shape[1])
            features, lengths = batch_spectra(self._spectrum, audio.float(), lengths)
            batch = FeatureBatch(self._front_end.finish_batch(features, lengths), lengths)
            for stage in self._later:
                batch = stage.on_batch(batch)
            lengths = batch.lengths * (lengths > 0)
            return masked(batch.features, lengths).to(self._like.dtype), lengths


def _frame_stage(stage: object) -> OnFrames:
    if not isinstance(stage, OnFrames):
        raise ConfigError(
            "after its first stage, BatchFeatures takes Deltas, StackFrames, Normalize, PadContext and StackContext, "
            f"not {stage!r:.100}"
        )
    return stage


def _check_batch(audio: Tensor, lengths: Tensor) -> None:
    if not isinstance(audio, Tensor) or not isinstance(lengths, Tensor):
        raise ConfigError(
            "BatchFeatures takes batch.audio and batch.audio_lengths: end the pipeline with Decode, not with features"
        )
    if audio.ndim != 2 or not audio.is_floating_point():
        raise ConfigError(f"audio must be floats of shape (clips, samples), not {audio.dtype} of {tuple(audio.shape)}")
    if lengths.shape != audio.shape[:1] or lengths.is_floating_point():
        raise ConfigError(
            f"lengths must be {len(audio)} whole numbers of samples, not {lengths.dtype} of {tuple(lengths.shape)}"
        )

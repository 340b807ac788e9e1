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
    """Compute features inside a model, for a padded batch of audio on any device.

    It is a `torch.nn.Module` made of one feature stage and any frame stages, so that workers only decode. **It has been
    tested on the CPU and on torch's meta device, and has not been run on a GPU.**

    - Valid frames agree with those of the stages, whatever the audio's padding holds: within 0.005 on real speech,
      outside the empty bands that `LogMel` describes.
    - It runs on the audio's device, with no loop over clips. It never reads a tensor's values on the host, and copies
      its filters to a device once. So a clip that is too short for one frame gets a length of 0 and no error, and
      Whisper's limit applies to the width of the batch.
    - It computes in float32, also under autocast. After `.half()` or `.bfloat16()` of its model, only the result is
      rounded to that type. Keep the audio in float32. Its matrix products follow `torch.set_float32_matmul_precision`.
    - It adds nothing to a `state_dict`, so keep any file of statistics with the checkpoint.
    - Gradients reach the audio.

    Args:
        *stages: One feature stage, such as `Fbank()`. Then any of `Deltas`, `StackFrames`, `Normalize`, `PadContext`
            and `StackContext`.
        sample_rate: The rate of the audio in Hz. Give `Decode` the same.

    Examples:
        ```python
        import torch

        device = "cuda" if torch.cuda.is_available() else "cpu"
        front_end = ad.BatchFeatures(ad.Fbank(), ad.Deltas(), ad.Normalize())
        for batch in ad.corpus(".").then(ad.BatchByDuration(60), ad.Decode(sample_rate=16_000)):
            batch = batch.to(device)
            features, lengths = front_end(batch.audio, batch.audio_lengths)
        ```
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
        """Compute the features of a batch.

        Args:
            audio: Floats of shape `(clips, samples)`, such as `batch.audio`.
            lengths: The number of samples in each clip, such as `batch.audio_lengths`.

        Returns:
            The features, of shape `(clips, frames, dim)`, and each clip's number of frames. Later frames are zero.
        """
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

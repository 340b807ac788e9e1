"""Spectral features, and context around their frames."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta

from asrdata.audio.recording import empty
from asrdata.features.frames import masked, neighbours, padded, studentized
from asrdata.features.log_mel import DEVIATION_OFFSET, LogMelSettings
from asrdata.features.mel import FbankSettings, KaldiMfccSettings, MfccSettings
from asrdata.features.spectrum import FrontEnd, load_kernel
from asrdata.features.whisper import WhisperSettings, compressed
from asrdata.model.component import Scope, Trait
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage
from asrdata.stages.inputs import audio_of, check_mono, features_of
from asrdata.validation import Flag


@dataclass(frozen=True)
class FeatureStage(SampleStage, FrontEnd):
    """Fills `features` from mono `audio`, which it drops unless asked to keep it."""

    keep_audio: Flag = field(default=False, kw_only=True)

    scope = Scope.LOAD
    on_clips = True

    def __post_init__(self) -> None:
        super().__post_init__()
        load_kernel()

    def keeping_audio(self) -> FeatureStage:
        return replace(self, keep_audio=True)

    def finish_batch(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """Turn a padded batch of spectra into the final features, for `BatchFeatures`."""
        return features

    def apply(self, sample: Sample) -> Sample:
        audio, rate = audio_of(sample, self.label)
        check_mono(audio, self.label)
        if not audio.numel():
            raise empty("the audio has no samples")
        features = torch.from_numpy(self.compute(audio.numpy(force=True).ravel(), rate))
        return sample.replace(features=features, _context=0, audio=sample.audio if self.keep_audio else None)


@dataclass(frozen=True)
class Fbank(FeatureStage, FbankSettings, in_recipes=True):
    """Kaldi's log-mel filterbank without dither: `torchaudio.compliance.kaldi.fbank` on audio in ±1."""


@dataclass(frozen=True)
class KaldiMfcc(FeatureStage, KaldiMfccSettings, in_recipes=True):
    """Kaldi's MFCC without dither: `torchaudio.compliance.kaldi.mfcc` on audio in ±1."""


@dataclass(frozen=True)
class Mfcc(FeatureStage, MfccSettings, in_recipes=True):
    """DeepSpeech's MFCC: those of release 0.4, or with `variant="0.2"` those of 0.2 and 0.3."""


@dataclass(frozen=True)
class WhisperLogMel(FeatureStage, WhisperSettings, in_recipes=True):
    """Whisper's input, as `(frames, num_bins)`: the model takes its transpose.

    The model attends to the silence that pads a clip to 30 s, so those frames count in `feature_lengths`.
    `duration` stays that of the clip.
    """

    def finish_batch(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        peaks = masked(features, lengths, -math.inf).amax((1, 2), keepdim=True)
        return torch.as_tensor(compressed(features, peaks))


@dataclass(frozen=True)
class LogMel(FeatureStage, LogMelSettings, in_recipes=True):
    """The log-mel spectrogram of "nemo" (Parakeet's, without dither), "hifigan" or "vocos", as `(frames, num_bins)`.

    Every other argument overrides a setting of the preset. The toolkits' models take the transpose.
    """

    def finish_batch(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return studentized(features, lengths, DEVIATION_OFFSET) if self.normalize else features


class FeatureBatch(NamedTuple):
    """A padded batch of features, each clip with `context` frames of zeros at both ends."""

    features: torch.Tensor
    lengths: torch.Tensor
    context: int = 0

    def with_context(self, n: int) -> FeatureBatch:
        return FeatureBatch(padded(masked(self.features, self.lengths), n), self.lengths + 2 * n, self.context + n)


class OnFrames(SampleStage):
    """A stage on the frames of any features, which `BatchFeatures` can run too."""

    scope = Scope.LOAD
    on_clips = True

    def on_batch(self, batch: FeatureBatch) -> FeatureBatch:
        raise NotImplementedError


@dataclass(frozen=True)
class PadContext(OnFrames, in_recipes=True):
    """Add `n` frames of zeros at each end: `(T + 2n, dim)`."""

    n: Annotated[int, Meta(ge=0, le=1000)]

    traits = Trait.IGNORES_CONTEXT

    @property
    def context_frames(self) -> int:
        return self.n

    def on_batch(self, batch: FeatureBatch) -> FeatureBatch:
        return batch.with_context(self.n)

    def apply(self, sample: Sample) -> Sample:
        features = padded(features_of(sample, self.label), self.n)
        return sample.replace(features=features, _context=sample._context + self.n)


@dataclass(frozen=True)
class StackContext(PadContext, in_recipes=True):
    """Join each frame with its `n` neighbours on either side, oldest first: `(T, (2n + 1) * dim)`.

    Until it is collated the result is a view whose rows overlap, so a later stage must not write into it.
    """

    traits = Trait.IGNORES_CONTEXT | Trait.STACKS_CONTEXT

    def on_batch(self, batch: FeatureBatch) -> FeatureBatch:
        return batch._replace(features=neighbours(batch.with_context(self.n).features, 2 * self.n + 1))

    def apply(self, sample: Sample) -> Sample:
        return sample.replace(features=neighbours(padded(features_of(sample, self.label), self.n), 2 * self.n + 1))

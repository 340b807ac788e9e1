"""Spectral features, and context around their frames."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from asrdata.audio.recording import empty
from asrdata.errors import ConfigError
from asrdata.features.fbank import FbankSettings, KaldiMfccSettings
from asrdata.features.frames import neighbours, padded
from asrdata.features.mfcc import MfccSettings
from asrdata.features.spectrum import FrontEnd, load_kernel
from asrdata.features.whisper import WhisperSettings
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage, Scope
from asrdata.validation import check_flag, check_integer


@dataclass(frozen=True)
class FeatureStage(SampleStage, FrontEnd):
    """Fills `features` from mono `audio`, which it drops unless asked to keep it."""

    keep_audio: bool = field(default=False, kw_only=True)

    scope = Scope.LOAD

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[misc]  # the checks of the settings class
        check_flag("keep_audio", self.keep_audio)
        load_kernel()

    def apply(self, sample: Sample) -> Sample:
        if sample.audio is None or not sample.sample_rate:
            raise ConfigError(
                f"{self.label} needs audio and its sample rate: put Decode before it, "
                "and give any earlier feature stage keep_audio=True"
            )
        audio = torch.as_tensor(sample.audio).numpy(force=True)
        if audio.ndim != 1 and audio.shape[:-1] != (1,):
            raise ConfigError(
                f'{self.label} takes one channel, not audio of shape {audio.shape}: use Decode(channel="mean")'
            )
        if not audio.size:
            raise empty("the audio has no samples")
        features = torch.from_numpy(self.compute(audio.ravel(), sample.sample_rate))
        return sample.replace(features=features, _context=0, audio=sample.audio if self.keep_audio else None)


@dataclass(frozen=True)
class Fbank(FeatureStage, FbankSettings):
    """Kaldi's log-mel filterbank without dither: `torchaudio.compliance.kaldi.fbank` on audio in ±1."""


@dataclass(frozen=True)
class KaldiMfcc(FeatureStage, KaldiMfccSettings):
    """Kaldi's MFCC without dither: `torchaudio.compliance.kaldi.mfcc` on audio in ±1."""


@dataclass(frozen=True)
class Mfcc(FeatureStage, MfccSettings):
    """DeepSpeech's MFCC: those of release 0.4, or with `variant="0.2"` those of 0.2 and 0.3."""


@dataclass(frozen=True)
class WhisperLogMel(FeatureStage, WhisperSettings):
    """Whisper's input, as `(frames, num_bins)`: the model takes its transpose.

    The model attends to the silence that pads a clip to 30 s, so those frames count in `feature_lengths`.
    `duration` stays that of the clip.
    """


@dataclass(frozen=True)
class PadContext(SampleStage):
    """Add `n` frames of zeros at each end: `(T + 2n, dim)`."""

    n: int

    scope = Scope.LOAD

    def __post_init__(self) -> None:
        check_integer("n", self.n, least=0, most=1000)

    def apply(self, sample: Sample) -> Sample:
        return sample.replace(
            features=padded(features_of(sample, self.label), self.n), _context=sample._context + self.n
        )


@dataclass(frozen=True)
class StackContext(PadContext):
    """Join each frame with its `n` neighbours on either side, oldest first: `(T, (2n + 1) * dim)`.

    Until it is collated the result is a view whose rows overlap, so a later stage must not write into it.
    """

    def apply(self, sample: Sample) -> Sample:
        return sample.replace(features=neighbours(padded(features_of(sample, self.label), self.n), 2 * self.n + 1))


def features_of(sample: Sample, user: str) -> torch.Tensor:
    if sample.features is None:
        raise ConfigError(f"{user} needs features: put Mfcc or Fbank before it")
    if sample.features.ndim != 2:
        raise ConfigError(f"{user} takes features of shape (frames, dim), not {tuple(sample.features.shape)}")
    return torch.as_tensor(sample.features)

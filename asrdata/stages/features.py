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
    """Compute Kaldi's log-mel filterbank.

    It equals `torchaudio.compliance.kaldi.fbank` without dither, within 0.004 on real speech. A clip too short for
    one frame is bad input.

    Args:
        num_bins: The number of mel filters.
        window_ms: The length of a frame.
        step_ms: The time from one frame to the next.
        window: "povey", "hamming", "hann", "blackman" or "rectangular". All are symmetric.
        preemphasis: The coefficient of pre-emphasis, or 0 for none.
        remove_dc: Whether to subtract each frame's mean.
        low_hz: The lower end of the filters.
        high_hz: The upper end of the filters. Zero or less counts down from half the sample rate.
        snip_edges: Whether frames lie wholly inside the clip. False gives one frame for each step, by mirroring the
            audio at its ends.
        scale: What the audio, which is in ±1, is multiplied by. 32768 gives the values of Kaldi and WeNet.
        keep_audio: Whether the sample keeps its `audio`.

    Examples:
        ```python
        speech = ad.corpus(".").then(ad.BatchByDuration(60), ad.Decode(sample_rate=16_000), ad.Fbank())
        assert next(iter(speech)).features.shape[2] == 80
        ```
    """


@dataclass(frozen=True)
class KaldiMfcc(FeatureStage, KaldiMfccSettings, in_recipes=True):
    """Compute Kaldi's MFCC.

    It equals `torchaudio.compliance.kaldi.mfcc` without dither and at Kaldi's `energy_floor=0`, within 0.003 on real
    speech. A clip too short for one frame is bad input.

    Args:
        num_bins: The number of mel filters.
        window_ms: The length of a frame.
        step_ms: The time from one frame to the next.
        window: "povey", "hamming", "hann", "blackman" or "rectangular". All are symmetric.
        preemphasis: The coefficient of pre-emphasis, or 0 for none.
        remove_dc: Whether to subtract each frame's mean.
        low_hz: The lower end of the filters.
        high_hz: The upper end of the filters. Zero or less counts down from half the sample rate.
        snip_edges: Whether frames lie wholly inside the clip. False gives one frame for each step, by mirroring the
            audio at its ends.
        scale: What the audio, which is in ±1, is multiplied by. 32768 gives the values of Kaldi and WeNet.
        num_coefficients: The number of coefficients, at most `num_bins`.
        lifter: The coefficient of the lifter, or 0 for none.
        use_energy: Whether the frame's log energy, before pre-emphasis and the window, replaces coefficient 0.
        keep_audio: Whether the sample keeps its `audio`.
    """


@dataclass(frozen=True)
class Mfcc(FeatureStage, MfccSettings, in_recipes=True):
    """Compute DeepSpeech's MFCC.

    It equals `python_speech_features.mfcc` as DeepSpeech calls it, within 0.02 on real speech. `variant` fills in the
    settings that are left at None:

    | `variant` | `window_ms` | `step_ms` | `window` | `stride` |
    |---|---|---|---|---|
    | "0.4" | 32 | 20 | "hamming" | 1 |
    | "0.2" | 25 | 10 | "rectangular" | 2 |

    Args:
        variant: The release of DeepSpeech: "0.4", or "0.2" for 0.2 and 0.3.
        num_coefficients: The number of coefficients, at most `num_bins`.
        num_bins: The number of mel filters.
        window_ms: The length of a frame.
        step_ms: The time from one frame to the next.
        window: Any of the windows of `Fbank`.
        stride: Keeps one frame in so many.
        fft_size: The size of the FFT. A longer frame is cut to this many samples, so raise it above 16 kHz.
        preemphasis: The coefficient of pre-emphasis, or 0 for none.
        low_hz: The lower end of the filters.
        high_hz: The upper end of the filters. Zero or less counts down from half the sample rate.
        lifter: The coefficient of the lifter, or 0 for none.
        use_energy: Whether the frame's log energy replaces coefficient 0.
        scale: What the audio, which is in ±1, is multiplied by. DeepSpeech reads 16-bit values.
        keep_audio: Whether the sample keeps its `audio`.
    """


@dataclass(frozen=True)
class WhisperLogMel(FeatureStage, WhisperSettings, in_recipes=True):
    """Compute Whisper's log-mel spectrogram, from audio at 16 kHz.

    It equals the transpose of what `transformers.WhisperFeatureExtractor` gives, within 0.0001 on real speech. Give the
    model `batch.features.transpose(1, 2)`.

    Each clip is padded with silence to 30 s. The model attends to those frames, so **`feature_lengths` is 3,000 for
    every clip**, and later stages count them too. `batch.durations` keeps the true lengths, at 100 frames a second.

    A longer clip is bad input, since cutting it would leave its text too long. `FilterDuration(max_seconds=30)` after
    `Decode` leaves such clips out, and `Truncate(30)` cuts them.

    Args:
        num_bins: The number of mel filters. Use 128 for large-v3 and later.
        pad_seconds: The length that each clip is padded to. None takes any clip of over 200 samples as it is, and gives
            `samples // 160` frames.
        keep_audio: Whether the sample keeps its `audio`.

    Examples:
        ```python
        speech = ad.corpus(".").then(ad.BatchBySize(2), ad.Decode(sample_rate=16_000), ad.WhisperLogMel())
        assert next(iter(speech)).features.transpose(1, 2).shape == (2, 80, 3000)
        ```
    """

    def finish_batch(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        peaks = masked(features, lengths, -math.inf).amax((1, 2), keepdim=True)
        return torch.as_tensor(compressed(features, peaks))


@dataclass(frozen=True)
class LogMel(FeatureStage, LogMelSettings, in_recipes=True):
    """Compute the log-mel spectrogram of NeMo, HiFi-GAN or Vocos.

    It gives the same number of frames as the toolkit. Give the model `batch.features.transpose(1, 2)`. A clip that
    gives no frame, or that has one sample, is bad input.

    | `preset` | Equals | On real speech, within |
    |---|---|---|
    | "nemo" | NeMo 3.0's `FilterbankFeatures` as Parakeet sets it, without dither | 0.0006 |
    | "nemo" | `transformers.ParakeetFeatureExtractor` | 0.0006 |
    | "hifigan" | HiFi-GAN's `mel_spectrogram`, as BigVGAN 2.4 has it | 0.001 |
    | "vocos" | Vocos 0.1's `MelSpectrogramFeatures` | 0.004, outside empty bands |

    Every other argument overrides a setting of the preset. None stands for the preset's value, so turn a setting off
    with 0 or False.

    | Setting | "nemo" | "hifigan" | "vocos" |
    |---|---|---|---|
    | `sample_rate` | 16000 | 22050 | 24000 |
    | `num_bins` | 80 | 80 | 100 |
    | `fft_size` | 512 | 1024 | 1024 |
    | `window_ms` or `window_samples` | 25 ms | `fft_size` | `fft_size` |
    | `step_ms` or `step_samples` | 10 ms | 256 samples | 256 samples |
    | `window` | "hann" | "hann" | "hann" |
    | `periodic` | False | True | True |
    | `padding` | "center" | "same" | "center" |
    | `pad_mode` | "constant" | "reflect" | "reflect" |
    | `drop_last_frame` | True | False | False |
    | `preemphasis` | 0.97 | 0 | 0 |
    | `power` | 2 | 1 | 1 |
    | `root_offset` | 0 | 1e-9 | 0 |
    | `low_hz`, `high_hz` | 0, 0 | 0, 8000 | 0, 0 |
    | `mel_scale` | "slaney" | "slaney" | "htk" |
    | `unit_area` | True | True | False |
    | `log_offset`, `log_floor` | `2**-24`, 0 | 0, 1e-5 | 0, 1e-7 |
    | `normalize` | True | False | False |
    | Frames of `n` samples | `n // 160` | `n // 256` | `n // 256 + 1` |

    It differs from the toolkits in these ways:

    - A clip that is shorter than its padding, which `torch.stft` refuses, is reflected as often as it takes.
    - HiFi-GAN's training set scales each clip to a peak of 0.95 first. `LogMel` leaves the level alone.
    - NeMo's dither, `exact_pad`, frame splicing and `all_features` have no setting.

    **Empty bands.** Upsampled audio has only rounding errors above its old band, and the floor of "vocos" is too low to
    hide them. On speech upsampled from 16 kHz, those bins differ from Vocos's by up to 1.1, and `BatchFeatures` differs
    from this stage as much. Vocos's own differ by up to 1.6 from the same computation in float64. For a model that you
    train yourself, `log_floor=1e-3` hides them. `normalize` likewise magnifies the rounding errors of a bin that hardly
    varies.

    Args:
        preset: "nemo", "hifigan" or "vocos". In a recipe, write `log_mel: nemo`, or
            `log_mel: {preset: nemo, num_bins: 128}`.
        sample_rate: The rate of the audio. Any other is a `ConfigError`, so give `Decode` and `BatchFeatures` the same.
        num_bins: The number of mel filters.
        fft_size: The size of the FFT. For "nemo", None is the least power of two that holds the window.
        window_ms: The length of a frame, rounded down to samples. It must fit in `fft_size`.
        window_samples: The same in samples, in place of `window_ms`.
        step_ms: The time from one frame to the next, rounded down to samples. It must fit in `fft_size`. At another
            `sample_rate`, a preset keeps the unit of its window and its step.
        step_samples: The same in samples, in place of `step_ms`.
        window: Any of the windows of `Fbank`.
        periodic: Whether the window is periodic. False makes it symmetric.
        padding: With "center", each end of the clip gets `fft_size // 2` samples. With "same", it gets
            `(fft_size - step) // 2`.
        pad_mode: "constant" pads with zeros, and "reflect" with the mirrored audio.
        drop_last_frame: Whether to leave out the last frame.
        preemphasis: The coefficient of pre-emphasis, which acts on the whole clip, before padding.
        power: 1 for magnitudes, or 2 for their squares.
        root_offset: With `power=1`, a magnitude is `sqrt(re**2 + im**2 + root_offset)`.
        low_hz: The lower end of the filters.
        high_hz: The upper end of the filters. Zero or less counts down from half the sample rate.
        mel_scale: "slaney" or "htk".
        unit_area: Whether each filter has an area of 1, which is librosa's `norm="slaney"`. False gives it a peak of 1.
        log_offset: A filter's output `x` becomes `log(max(x + log_offset, log_floor))`.
        log_floor: The least value whose log is taken.
        normalize: Whether to apply NeMo's `per_feature`: subtract each bin's mean over the clip, and divide by its
            sample deviation plus 1e-5.
        keep_audio: Whether the sample keeps its `audio`.

    Examples:
        ```python
        speech = ad.corpus(".").then(ad.BatchByDuration(60), ad.Decode(sample_rate=24_000), ad.LogMel("vocos"))
        assert next(iter(speech)).features.shape[2] == 100

        # NeMo 2.0 reflects the ends, and counts one more frame.
        ad.LogMel("nemo", pad_mode="reflect", drop_last_frame=False)
        # BigVGAN at 24 kHz with 100 bins, and at 44.1 kHz with a hop of 512.
        ad.LogMel("hifigan", sample_rate=24_000, num_bins=100, high_hz=0)
        ad.LogMel("hifigan", sample_rate=44_100, num_bins=128, high_hz=0, fft_size=2048, step_samples=512)
        ```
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
    """Add frames of zeros at both ends of the features.

    The result has the shape `(frames + 2 * n, dim)`. A later `Deltas`, `StackFrames` or `Normalize` works on the clip's
    own frames, and its result gets `n` frames of zeros again.

    Args:
        n: The number of frames at each end.
    """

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
    """Join each frame with its neighbours on both sides.

    The result has the shape `(frames, (2 * n + 1) * dim)`, with the oldest frame first, and zeros beyond the clip's
    ends. Until the batch is padded it is a view whose rows overlap, so a later stage must not write into it.

    Args:
        n: The number of neighbours on each side.
    """

    traits = Trait.IGNORES_CONTEXT | Trait.STACKS_CONTEXT

    def on_batch(self, batch: FeatureBatch) -> FeatureBatch:
        return batch._replace(features=neighbours(batch.with_context(self.n).features, 2 * self.n + 1))

    def apply(self, sample: Sample) -> Sample:
        return sample.replace(features=neighbours(padded(features_of(sample, self.label), self.n), 2 * self.n + 1))

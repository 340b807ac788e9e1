"""Taking a stage's input from a sample. If it is not there, the error says how to change the pipeline."""

from __future__ import annotations

import torch

from asrdata.errors import ConfigError
from asrdata.model.component import Component, Trait
from asrdata.model.sample import Sample


def audio_of(sample: Sample, label: str) -> tuple[torch.Tensor, int]:
    """Return the audio and its sample rate."""
    if sample.audio is None or not sample.sample_rate:
        hint = "" if sample.features is None else ", and give any earlier feature stage keep_audio=True"
        raise ConfigError(f"{label} needs audio and its sample rate: put Decode before it{hint}")
    return torch.as_tensor(sample.audio), sample.sample_rate


def check_mono(audio: torch.Tensor, label: str) -> None:
    if len(shape := tuple(audio.shape)) != 1 and shape[:-1] != (1,):
        raise ConfigError(f'{label} takes one channel, not audio of shape {shape}: use Decode(channel="mean")')


def features_of(sample: Sample, label: str) -> torch.Tensor:
    if sample.features is None:
        raise ConfigError(f"{label} needs features: put Mfcc or Fbank before it")
    if sample.features.ndim != 2:
        raise ConfigError(f"{label} takes features of shape (frames, dim), not {tuple(sample.features.shape)}")
    return torch.as_tensor(sample.features)


def codes_of(sample: Sample, label: str) -> torch.Tensor:
    if sample.codes is None:
        raise ConfigError(f"{label} needs codes: start from codec_files, or put CodecEncode before it")
    return sample.codes


def check_not_decoded(label: str, earlier: Component) -> None:
    if getattr(earlier, "decoding", None):
        raise ConfigError(f"{label} only plans what {earlier.label} then loads: move {label} before {earlier.label}")


def check_still_rows(label: str, earlier: Component) -> None:
    """For a stage that finds files by a row's own fields."""
    check_not_decoded(label, earlier)
    if Trait.COMBINES in earlier.traits:
        raise ConfigError(f"{label} reads each clip's own row: move it before {earlier.label}")


def check_not_tokenized(sample: Sample, label: str) -> None:
    if "tokens" in sample._tensors():
        raise ConfigError(f"{label} cuts codes, between frames: move it before the stage that makes tokens")

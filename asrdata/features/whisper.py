"""Whisper's log-mel spectrogram."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from asrdata.audio.decode import to_frames
from asrdata.audio.recording import Floats
from asrdata.checks import check_integer, check_number
from asrdata.errors import ConfigError, DataError
from asrdata.features.spectrum import Spectrum, triangles

_RATE, _LENGTH, _STEP = 16_000, 400, 160


@dataclass(frozen=True)
class WhisperSettings:
    num_bins: int = 80
    """128 from large-v3 on."""
    pad_seconds: float | None = 30.0
    """Silence is added up to this length, and a longer clip is bad input. None takes each clip as it is."""

    def __post_init__(self) -> None:
        check_integer("num_bins", self.num_bins, least=1, most=1024)
        if self.pad_seconds is not None:
            check_number("pad_seconds", self.pad_seconds, least=0.1, most=3600)


def whisper_log_mel(audio: Floats, sample_rate: int, settings: WhisperSettings) -> Floats:
    """`(frames, num_bins)`."""
    if sample_rate != _RATE:
        raise ConfigError(f"Whisper takes audio at {_RATE} Hz, not {sample_rate}: use Decode(sample_rate={_RATE})")
    size = to_frames(settings.pad_seconds, _RATE) if settings.pad_seconds else len(audio)
    if len(audio) > size:
        raise DataError(
            f"its {len(audio) / _RATE:g} s do not fit in {size / _RATE:g} s: filter or truncate it", reason="too long"
        )
    if size <= _LENGTH // 2:
        raise DataError(f"{size} samples are too few for one frame of {_LENGTH // 2 + 1}", reason="too short")
    signal = np.pad(np.pad(audio, (0, size - len(audio))), _LENGTH // 2, "reflect")
    logs = np.log10(np.maximum(_plan(settings.num_bins)(signal)[:-1], np.float32(1e-10)))
    features: Floats = np.maximum(logs, logs.max() - 8) / 4 + 1
    return features


@functools.lru_cache
def _plan(num_bins: int) -> Spectrum:
    # Slaney's scale is linear up to 1 kHz, which is 15 mels, and then grows by 6.4 times in 27 mels.
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), num_bins + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    filters = triangles(edges, np.linspace(0, _RATE / 2, _LENGTH // 2 + 1)) * 2 / (edges[2:] - edges[:-2])[:, None]
    return Spectrum(np.hanning(_LENGTH + 1)[:-1], _STEP, _LENGTH, filters)

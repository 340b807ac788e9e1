"""Whisper's log-mel spectrogram."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from asrdata.audio.decode import to_frames
from asrdata.audio.recording import Floats
from asrdata.errors import ConfigError
from asrdata.features.filters import mel_filters
from asrdata.features.framing import Ends, Framing
from asrdata.features.spectrum import Bins, FrontEnd, Spectrum, spectrum_of

_RATE, _LENGTH, _STEP = 16_000, 400, 160
_FLOOR = 1e-10
_DECADE = math.log(10)


@dataclass(frozen=True)
class WhisperSettings(FrontEnd):
    num_bins: Bins = 80
    pad_seconds: Annotated[float, Meta(ge=0.1, le=3600)] | None = 30.0

    def spectrum(self, sample_rate: int) -> Spectrum:
        if sample_rate != _RATE:
            raise ConfigError(f"Whisper takes audio at {_RATE} Hz, not {sample_rate}: use Decode(sample_rate={_RATE})")
        size, lead = to_frames(self.pad_seconds or 0, _RATE), _LENGTH // 2
        shortest, longest = (1, size) if size else (lead + 1, None)
        band, frequencies = np.array([0, _RATE / 2]), np.linspace(0, _RATE / 2, _LENGTH // 2 + 1)
        return Spectrum(
            framing=Framing(_LENGTH, _STEP, 0, lead, Ends.REFLECT, pad_to=size, shortest=shortest, longest=longest),
            window=np.hanning(_LENGTH + 1)[:-1],
            fft_size=_LENGTH,
            filters=mel_filters(self.num_bins, band, frequencies, "slaney", unit_area=True),
            floor=_FLOOR,
            silence=_FLOOR,
        )

    def compute(self, audio: Floats, sample_rate: int) -> Floats:
        spectrum = spectrum_of(self, sample_rate)
        frames = spectrum.framing.count(len(audio))
        logs = spectrum(audio, min(frames, -(-(len(audio) + spectrum.framing.lead) // _STEP)))  # the rest is silence
        features, peak = np.empty((frames, self.num_bins), np.float32), logs.max()
        features[: len(logs)] = compressed(logs, peak)
        features[len(logs) :].fill(compressed(np.float32(math.log(_FLOOR)), peak))
        return features


def compressed(logs: Any, peak: Any) -> Any:
    """Natural logs, in an array or a tensor, on Whisper's scale: it ends 80 dB below the clip's peak."""
    result = logs.clip(min=peak - 8 * _DECADE)
    result *= 1 / (4 * _DECADE)
    result += 1
    return result

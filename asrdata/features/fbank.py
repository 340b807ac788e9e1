"""Kaldi's log-mel filterbank and MFCC."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from asrdata.features.framing import Ends, Framing
from asrdata.features.spectrum import (
    WINDOWS,
    Doubles,
    FrontEnd,
    Spectrum,
    band_edges,
    cepstrum_matrix,
    check_cepstrum,
    triangles,
)
from asrdata.validation import Flag, Positive, Share, check_choice

_FLOOR = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class FbankSettings(FrontEnd):
    num_bins: Annotated[int, Meta(ge=1, le=1024)] = 80
    window_ms: Annotated[float, Meta(ge=1, le=1000)] = 25.0
    step_ms: Annotated[float, Meta(ge=1, le=1000)] = 10.0
    window: str = "povey"
    preemphasis: Share = 0.97
    remove_dc: Flag = True
    low_hz: Annotated[float, Meta(ge=0)] = 20.0
    high_hz: Annotated[float, Meta()] = 0.0
    """Zero or less counts down from half the sample rate."""
    snip_edges: Flag = True
    """False gives one frame per step, by mirroring the signal at its ends."""
    scale: Positive = 1.0
    """What audio in ±1 is multiplied by. Kaldi and WeNet use 32768."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("window", self.window, WINDOWS)

    def spectrum(self, sample_rate: int) -> Spectrum:
        low, high = _mel(band_edges(self.low_hz, self.high_hz, sample_rate))
        length, step = int(sample_rate * self.window_ms * 0.001), int(sample_rate * self.step_ms * 0.001)
        if self.snip_edges:
            framing = Framing(length, step, surplus=step - length, shortest=length)
        else:
            lead = length // 2 - step // 2
            framing = Framing(
                length, step, surplus=step // 2, lead=lead, ends=Ends.SYMMETRIC, shortest=step - step // 2
            )
        fft_size = 1 << (length - 1).bit_length()
        mels = _mel(np.arange(fft_size // 2 + 1, dtype=np.float64) * sample_rate / fft_size)
        return Spectrum(
            framing=framing,
            window=WINDOWS[self.window](length) * self.scale,
            center=self.remove_dc,
            emphasis=self.preemphasis,
            fft_size=fft_size,
            filters=triangles(np.linspace(low, high, self.num_bins + 2), mels),
            floor=_FLOOR,
            silence=_FLOOR,
        )


@dataclass(frozen=True)
class KaldiMfccSettings(FbankSettings):
    num_bins: int = 23
    num_coefficients: int = 13
    lifter: float = 22.0
    use_energy: bool = False
    """Put the log energy of the frame, before pre-emphasis and the window, in place of coefficient 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_cepstrum(self.num_bins, self.num_coefficients, self.lifter, self.use_energy)

    def spectrum(self, sample_rate: int) -> Spectrum:
        return replace(
            super().spectrum(sample_rate),
            frame_energy=self.use_energy * self.scale**2,
            cepstrum=cepstrum_matrix(self.num_bins, self.num_coefficients, self.lifter, self.use_energy),
        )


def _mel(hz: Doubles) -> Doubles:
    return 1127 * np.log1p(hz / 700)

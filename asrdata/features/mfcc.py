"""DeepSpeech's MFCC, which are those of python_speech_features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from asrdata.audio.decode import to_frames
from asrdata.features.framing import Framing
from asrdata.features.spectrum import (
    WINDOWS,
    FrontEnd,
    Spectrum,
    band_edges,
    cepstrum_matrix,
    check_cepstrum,
    triangles,
)
from asrdata.validation import Count, Positive, Share, check_choice

VARIANTS: dict[str, dict[str, object]] = {
    "0.4": {"window_ms": 32.0, "step_ms": 20.0, "window": "hamming", "stride": 1},
    "0.2": {"window_ms": 25.0, "step_ms": 10.0, "window": "rectangular", "stride": 2},
}
_IN_PLACE_OF_ZERO = 2.0**-52


@dataclass(frozen=True)
class MfccSettings(FrontEnd):
    """`variant` is the DeepSpeech release that fills in the four settings left at None."""

    variant: str = "0.4"
    num_coefficients: int = 26
    num_bins: Annotated[int, Meta(ge=1, le=1024)] = 26
    window_ms: Annotated[float, Meta(ge=1, le=1000)] = None  # type: ignore[assignment]
    step_ms: Annotated[float, Meta(ge=1, le=1000)] = None  # type: ignore[assignment]
    window: str = None  # type: ignore[assignment]
    stride: Count = None  # type: ignore[assignment]
    """Keep every `stride`-th frame."""
    fft_size: Annotated[int, Meta(ge=2, le=1 << 16)] = 512
    """A longer frame is cut to this many samples, as in the reference."""
    preemphasis: Share = 0.97
    low_hz: Annotated[float, Meta(ge=0)] = 0.0
    high_hz: Annotated[float, Meta()] = 0.0
    """Zero or less counts down from half the sample rate."""
    lifter: float = 22.0
    use_energy: bool = True
    """Put the frame's log energy in place of coefficient 0."""
    scale: Positive = 32768.0
    """What audio in ±1 is multiplied by. DeepSpeech reads 16-bit values."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "variant", str(self.variant))  # YAML reads 0.2 as a number
        check_choice("variant", self.variant, VARIANTS)
        for name, value in VARIANTS[self.variant].items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)
        super().__post_init__()
        check_cepstrum(self.num_bins, self.num_coefficients, self.lifter, self.use_energy)
        check_choice("window", self.window, WINDOWS)

    def spectrum(self, sample_rate: int) -> Spectrum:
        low, high = 2595 * np.log10(1 + band_edges(self.low_hz, self.high_hz, sample_rate) / 700)
        mels = np.linspace(low, high, self.num_bins + 2)
        edges = np.floor((self.fft_size + 1) * (700 * (10 ** (mels / 2595) - 1)) / sample_rate)
        bins = np.arange(self.fft_size // 2 + 1.0)
        filters = np.vstack([triangles(edges, bins), *[np.ones_like(bins)] * self.use_energy])
        length, step = to_frames(self.window_ms / 1000, sample_rate), to_frames(self.step_ms / 1000, sample_rate)
        surplus = step * self.stride - length + step - 1  # a last frame is filled up with zeros, before the stride
        return Spectrum(
            framing=Framing(length, step * self.stride, surplus, pad_to=length, emphasis=self.preemphasis),
            window=WINDOWS[self.window](length) * self.scale,
            fft_size=self.fft_size,
            filters=filters / self.fft_size,
            floor=float(np.finfo(np.float32).tiny),
            silence=_IN_PLACE_OF_ZERO,
            cepstrum=cepstrum_matrix(self.num_bins, self.num_coefficients, self.lifter, self.use_energy),
        )

"""Kaldi's log-mel filterbank and MFCC, and DeepSpeech's MFCC, which are those of python_speech_features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from asrdata.audio.decode import to_frames
from asrdata.errors import ConfigError, DataError
from asrdata.features.framing import Ends, Framing
from asrdata.features.spectrum import (
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    TINY,
    Bins,
    Doubles,
    FrontEnd,
    Spectrum,
    triangles,
)
from asrdata.validation import Count, Flag, NonNegative, Number, Positive, Share, check_choice

Milliseconds = Annotated[float, Meta(ge=1, le=1000)]
Window = Literal["blackman", "hamming", "hann", "povey", "rectangular"]

WINDOWS: dict[Window, Callable[[int], Doubles]] = {  # all symmetric
    "blackman": np.blackman,
    "hamming": np.hamming,
    "hann": np.hanning,
    "povey": lambda length: np.hanning(length) ** 0.85,
    "rectangular": np.ones,
}
_KALDI_FLOOR = float(np.finfo(np.float32).eps)
_VARIANTS: dict[str, dict[str, object]] = {
    "0.4": {"window_ms": 32.0, "step_ms": 20.0, "window": "hamming", "stride": 1},
    "0.2": {"window_ms": 25.0, "step_ms": 10.0, "window": "rectangular", "stride": 2},
}
_IN_PLACE_OF_ZERO = 2.0**-52


@dataclass(frozen=True)
class FbankSettings(FrontEnd):
    num_bins: Bins = 80
    window_ms: Milliseconds = 25.0
    step_ms: Milliseconds = 10.0
    window: Window = "povey"
    preemphasis: Share = 0.97
    remove_dc: Flag = True
    low_hz: NonNegative = 20.0
    high_hz: Number = 0.0
    snip_edges: Flag = True
    scale: Positive = 1.0

    def spectrum(self, sample_rate: int) -> Spectrum:
        low, high = _kaldi_mel(band_edges(self.low_hz, self.high_hz, sample_rate))
        length, step = int(sample_rate * self.window_ms * 0.001), int(sample_rate * self.step_ms * 0.001)
        if self.snip_edges:
            framing = Framing(length, step, surplus=step - length, shortest=length)
        else:
            lead, shortest = length // 2 - step // 2, step - step // 2
            framing = Framing(length, step, surplus=step // 2, lead=lead, ends=Ends.SYMMETRIC, shortest=shortest)
        fft_size = 1 << (length - 1).bit_length()
        mels = _kaldi_mel(np.arange(fft_size // 2 + 1, dtype=np.float64) * sample_rate / fft_size)
        return Spectrum(
            framing=framing,
            window=WINDOWS[self.window](length) * self.scale,
            center=self.remove_dc,
            emphasis=self.preemphasis,
            fft_size=fft_size,
            filters=triangles(np.linspace(low, high, self.num_bins + 2), mels),
            floor=_KALDI_FLOOR,
            silence=_KALDI_FLOOR,
        )


@dataclass(frozen=True)
class KaldiMfccSettings(FbankSettings):
    num_bins: Bins = 23
    num_coefficients: Count = 13
    lifter: NonNegative = 22.0
    use_energy: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_cepstrum(self.num_bins, self.num_coefficients)

    def spectrum(self, sample_rate: int) -> Spectrum:
        return replace(
            super().spectrum(sample_rate),
            frame_energy=self.scale**2 if self.use_energy else 0.0,
            cepstrum=_cepstrum_matrix(self.num_bins, self.num_coefficients, self.lifter, self.use_energy),
        )


@dataclass(frozen=True)
class MfccSettings(FrontEnd):
    """`variant` is the DeepSpeech release that fills in the four settings left at None."""

    variant: str = "0.4"
    num_coefficients: Count = 26
    num_bins: Bins = 26
    window_ms: Milliseconds = None  # type: ignore[assignment]
    step_ms: Milliseconds = None  # type: ignore[assignment]
    window: Window = None  # type: ignore[assignment]
    stride: Count = None  # type: ignore[assignment]
    fft_size: Annotated[int, Meta(ge=2, le=1 << 16)] = 512
    preemphasis: Share = 0.97
    low_hz: NonNegative = 0.0
    high_hz: Number = 0.0
    lifter: NonNegative = 22.0
    use_energy: Flag = True
    scale: Positive = 32768.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "variant", str(self.variant))  # YAML reads 0.2 as a number
        check_choice("variant", self.variant, _VARIANTS)
        for name, value in _VARIANTS[self.variant].items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)
        super().__post_init__()
        _check_cepstrum(self.num_bins, self.num_coefficients)

    def spectrum(self, sample_rate: int) -> Spectrum:
        low, high = 2595 * np.log10(1 + band_edges(self.low_hz, self.high_hz, sample_rate) / 700)
        mels = np.linspace(low, high, self.num_bins + 2)
        edges = np.floor((self.fft_size + 1) * (700 * (10 ** (mels / 2595) - 1)) / sample_rate)
        bins = np.arange(self.fft_size // 2 + 1.0)
        filters = triangles(edges, bins)
        if self.use_energy:
            filters = np.vstack([filters, np.ones_like(bins)])
        length, step = to_frames(self.window_ms / 1000, sample_rate), to_frames(self.step_ms / 1000, sample_rate)
        surplus = step * self.stride - length + step - 1  # a last frame is filled up with zeros, before the stride
        return Spectrum(
            framing=Framing(length, step * self.stride, surplus, pad_to=length, emphasis=self.preemphasis),
            window=WINDOWS[self.window](length) * self.scale,
            fft_size=self.fft_size,
            filters=filters / self.fft_size,
            floor=TINY,
            silence=_IN_PLACE_OF_ZERO,
            cepstrum=_cepstrum_matrix(self.num_bins, self.num_coefficients, self.lifter, self.use_energy),
        )


def _kaldi_mel(hz: Doubles) -> Doubles:
    return 1127 * np.log1p(hz / 700)


def band_edges(low_hz: float, high_hz: float, sample_rate: int) -> Doubles:
    """The two ends of a filterbank. A `high_hz` of zero or less counts down from half the sample rate."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise DataError(
            f"features need a sample rate from {MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,} Hz, not {sample_rate:,}",
            reason="implausible sample rate",
        )
    high_hz = high_hz if high_hz > 0 else sample_rate / 2 + high_hz
    if not low_hz < high_hz <= sample_rate / 2:
        raise ConfigError(f"filters from {low_hz} to {high_hz} Hz do not fit audio at {sample_rate} Hz")
    return np.array([low_hz, high_hz])


def _cepstrum_matrix(bins: int, coefficients: int, lifter: float, use_energy: bool) -> Doubles:
    """The orthonormal DCT-II and the lifter. With `use_energy`, one more row takes the place of coefficient 0."""
    orders = np.arange(coefficients)
    dct: Doubles = np.cos(np.pi * (np.arange(bins)[:, None] + 0.5) * orders / bins)
    dct *= np.sqrt(np.where(orders, 2, 1) / bins)
    if lifter:
        dct *= 1 + lifter / 2 * np.sin(np.pi * orders / lifter)
    return np.vstack([dct * (orders > 0), orders == 0]) if use_energy else dct


def _check_cepstrum(bins: int, coefficients: int) -> None:
    if coefficients > bins:
        raise ConfigError(f"{bins} bins cannot give {coefficients} coefficients; raise num_bins")

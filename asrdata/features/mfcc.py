"""DeepSpeech's MFCC, which are those of python_speech_features."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import torch

from asrdata.audio.decode import to_frames
from asrdata.audio.recording import Floats
from asrdata.checks import check_choice, check_flag, check_integer, check_number
from asrdata.errors import ConfigError
from asrdata.features.spectrum import WINDOWS, Spectrum, band_edges, triangles

VARIANTS: dict[str, dict[str, object]] = {
    "0.4": {"window_ms": 32.0, "step_ms": 20.0, "window": "hamming", "stride": 1},
    "0.2": {"window_ms": 25.0, "step_ms": 10.0, "window": "rectangular", "stride": 2},
}
_IN_PLACE_OF_ZERO = 2.0**-52


@dataclass(frozen=True)
class MfccSettings:
    """`variant` is the DeepSpeech release that fills in the four settings left at None."""

    variant: str = "0.4"
    num_coefficients: int = 26
    num_bins: int = 26
    window_ms: float = None  # type: ignore[assignment]
    step_ms: float = None  # type: ignore[assignment]
    window: str = None  # type: ignore[assignment]
    stride: int = None  # type: ignore[assignment]
    """Keep every `stride`-th frame."""
    fft_size: int = 512
    """A longer frame is cut to this many samples, as in the reference."""
    preemphasis: float = 0.97
    low_hz: float = 0.0
    high_hz: float = 0.0
    """Zero or less counts down from half the sample rate."""
    lifter: float = 22.0
    use_energy: bool = True
    """Put the frame's log energy in place of coefficient 0."""
    scale: float = 32768.0
    """What audio in ±1 is multiplied by. DeepSpeech reads 16-bit values."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "variant", str(self.variant))  # YAML reads 0.2 as a number
        check_choice("variant", self.variant, VARIANTS)
        for name, value in VARIANTS[self.variant].items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)
        check_integer("num_bins", self.num_bins, least=1, most=1024)
        check_integer("num_coefficients", self.num_coefficients, least=1)
        if self.num_coefficients > self.num_bins:
            raise ConfigError(f"{self.num_bins} bins cannot give {self.num_coefficients} coefficients; raise num_bins")
        check_number("window_ms", self.window_ms, least=1, most=1000)
        check_number("step_ms", self.step_ms, least=1, most=1000)
        check_choice("window", self.window, WINDOWS)
        check_integer("stride", self.stride, least=1)
        check_integer("fft_size", self.fft_size, least=2, most=1 << 16)
        check_number("preemphasis", self.preemphasis, least=0, most=1)
        check_number("low_hz", self.low_hz, least=0)
        check_number("high_hz", self.high_hz)
        check_number("lifter", self.lifter, least=0)
        check_flag("use_energy", self.use_energy)
        check_number("scale", self.scale, above=0)


def mfcc(audio: Floats, sample_rate: int, settings: MfccSettings) -> Floats:
    """`(frames, num_coefficients)`."""
    spectrum, to_cepstrum, length, step = _plan(settings, sample_rate)
    frames = 1 + max(-(-(len(audio) - length) // step), 0)
    signal = np.zeros((frames - 1) * step + length, np.float32)
    np.multiply(audio[:-1], np.float32(-settings.preemphasis), out=signal[1 : len(audio)])
    signal[: len(audio)] += audio
    energies = spectrum(signal)
    energies[energies == 0] = _IN_PLACE_OF_ZERO
    return (torch.from_numpy(np.log(energies, out=energies)) @ to_cepstrum).numpy()


@functools.lru_cache
def _plan(settings: MfccSettings, rate: int) -> tuple[Spectrum, torch.Tensor, int, int]:
    length, step = to_frames(settings.window_ms / 1000, rate), to_frames(settings.step_ms / 1000, rate)
    band = band_edges(settings.low_hz, settings.high_hz, rate)
    low, high = 2595 * np.log10(1 + band / 700)
    mels = np.linspace(low, high, settings.num_bins + 2)
    edges = np.floor((settings.fft_size + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate)
    bins = np.arange(settings.fft_size // 2 + 1.0)
    filters = np.vstack([triangles(edges, bins), np.ones_like(bins)])  # the last one gives the energy
    window = WINDOWS[settings.window](length) * settings.scale
    spectrum = Spectrum(window, step * settings.stride, settings.fft_size, filters / settings.fft_size)
    return spectrum, _to_cepstrum(settings), length, step


def _to_cepstrum(settings: MfccSettings) -> torch.Tensor:
    """The orthonormal DCT-II, the lifter and the energy term, as one matrix."""
    bins, orders = np.arange(settings.num_bins)[:, None], np.arange(settings.num_coefficients)
    dct = np.cos(np.pi * (bins + 0.5) * orders / len(bins)) * np.sqrt(np.where(orders, 2, 1) / len(bins))
    if settings.lifter:
        dct *= 1 + settings.lifter / 2 * np.sin(np.pi * orders / settings.lifter)
    matrix = np.vstack([dct, np.zeros(len(orders))])
    if settings.use_energy:
        matrix[:, 0] = np.arange(len(matrix)) == len(bins)
    return torch.from_numpy(matrix).float()

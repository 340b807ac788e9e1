"""Kaldi's log-mel filterbank."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from asrdata.audio.recording import Floats
from asrdata.checks import check_choice, check_flag, check_integer, check_number
from asrdata.errors import DataError
from asrdata.features.spectrum import WINDOWS, Doubles, Spectrum, band_edges, triangles

_FLOOR = np.finfo(np.float32).eps


@dataclass(frozen=True)
class FbankSettings:
    num_bins: int = 80
    window_ms: float = 25.0
    step_ms: float = 10.0
    window: str = "povey"
    preemphasis: float = 0.97
    remove_dc: bool = True
    low_hz: float = 20.0
    high_hz: float = 0.0
    """Zero or less counts down from half the sample rate."""
    snip_edges: bool = True
    """False gives one frame per step, by mirroring the signal at its ends."""
    scale: float = 1.0
    """What audio in ±1 is multiplied by. Kaldi and WeNet use 32768."""

    def __post_init__(self) -> None:
        check_integer("num_bins", self.num_bins, least=1, most=1024)
        check_number("window_ms", self.window_ms, least=1, most=1000)
        check_number("step_ms", self.step_ms, least=1, most=1000)
        check_choice("window", self.window, WINDOWS)
        check_number("preemphasis", self.preemphasis, least=0, most=1)
        check_flag("remove_dc", self.remove_dc)
        check_number("low_hz", self.low_hz, least=0)
        check_number("high_hz", self.high_hz)
        check_flag("snip_edges", self.snip_edges)
        check_number("scale", self.scale, above=0)


def fbank(audio: Floats, sample_rate: int, settings: FbankSettings) -> Floats:
    """`(frames, num_bins)`."""
    spectrum, length, step = _plan(settings, sample_rate)
    needed = length if settings.snip_edges else step - step // 2
    if len(audio) < needed:
        raise DataError(f"{len(audio)} samples are too few for one frame of {needed}", reason="too short")
    energies = spectrum(audio if settings.snip_edges else _mirrored(audio, length, step))
    np.maximum(energies, _FLOOR, out=energies)
    return np.log(energies, out=energies)


@functools.lru_cache
def _plan(settings: FbankSettings, rate: int) -> tuple[Spectrum, int, int]:
    length, step = int(rate * settings.window_ms * 0.001), int(rate * settings.step_ms * 0.001)
    low, high = _mel(band_edges(settings.low_hz, settings.high_hz, rate))
    fft_size = 1 << (length - 1).bit_length()
    edges = np.linspace(low, high, settings.num_bins + 2)
    filters = triangles(edges, _mel(np.arange(fft_size // 2 + 1, dtype=np.float64) * rate / fft_size))
    window = WINDOWS[settings.window](length) * settings.scale
    spectrum = Spectrum(window, step, fft_size, filters, center=settings.remove_dc, emphasis=settings.preemphasis)
    return spectrum, length, step


def _mel(hz: Doubles) -> Doubles:
    return 1127 * np.log1p(hz / 700)


def _mirrored(audio: Floats, length: int, step: int) -> Floats:
    frames, lead = (len(audio) + step // 2) // step, length // 2 - step // 2
    padded = np.pad(audio, (max(lead, 0), length), "symmetric")[max(-lead, 0) :]
    return padded[: (frames - 1) * step + length]

"""The log-mel spectrograms of NeMo, HiFi-GAN and Vocos, which are one computation with different settings.

Clip by clip, on one thread of an AMD EPYC with AVX-512, it is 10 times as fast as NeMo's and HiFi-GAN's own code, and
8.6 times as fast as Vocos's.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from asrdata.audio.recording import Floats
from asrdata.errors import ConfigError
from asrdata.features.filters import MelScale, mel_filters
from asrdata.features.framing import Ends, Framing
from asrdata.features.mel import WINDOWS, Milliseconds, Window, band_edges
from asrdata.features.spectrum import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, TINY, Bins, FrontEnd, Spectrum
from asrdata.validation import Flag, NonNegative, Number, Share, check_choice

DEVIATION_OFFSET = 1e-5
"""What NeMo adds to a deviation before it divides by it."""

_Samples = Annotated[int, Meta(ge=2, le=1 << 16)]
_FROM_PRESET: Any = None

_PRESETS = ("nemo", "hifigan", "vocos")
_VALUES: dict[str, tuple[object, object, object]] = {
    "sample_rate": (16_000, 22_050, 24_000),
    "num_bins": (80, 80, 100),
    "fft_size": (None, 1024, 1024),
    "window_ms": (25.0, None, None),
    "step_ms": (10.0, None, None),
    "step_samples": (None, 256, 256),
    "window": ("hann", "hann", "hann"),
    "periodic": (False, True, True),
    "padding": ("center", "same", "center"),
    "pad_mode": ("constant", "reflect", "reflect"),
    "drop_last_frame": (True, False, False),
    "preemphasis": (0.97, 0.0, 0.0),
    "power": (2.0, 1.0, 1.0),
    "root_offset": (0.0, 1e-9, 0.0),
    "low_hz": (0.0, 0.0, 0.0),
    "high_hz": (0.0, 8000.0, 0.0),
    "mel_scale": ("slaney", "slaney", "htk"),
    "unit_area": (True, True, False),
    "log_offset": (2.0**-24, 0.0, 0.0),
    "log_floor": (0.0, 1e-5, 1e-7),
    "normalize": (True, False, False),
}
_TWO_UNITS = (("window_ms", "window_samples"), ("step_ms", "step_samples"))


@dataclass(frozen=True)
class LogMelSettings(FrontEnd):
    """`preset` fills in the settings left at None."""

    preset: Literal["nemo", "hifigan", "vocos"]
    _: KW_ONLY
    sample_rate: Annotated[int, Meta(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)] = _FROM_PRESET
    num_bins: Bins = _FROM_PRESET
    fft_size: _Samples | None = None
    window_ms: Milliseconds | None = None
    window_samples: _Samples | None = None
    step_ms: Milliseconds | None = None
    step_samples: _Samples | None = None
    window: Window = _FROM_PRESET
    periodic: Flag = _FROM_PRESET
    padding: Literal["center", "same"] = _FROM_PRESET
    pad_mode: Literal["constant", "reflect"] = _FROM_PRESET
    drop_last_frame: Flag = _FROM_PRESET
    preemphasis: Share = _FROM_PRESET
    power: Number = _FROM_PRESET
    root_offset: Share = _FROM_PRESET
    low_hz: NonNegative = _FROM_PRESET
    high_hz: Number = _FROM_PRESET
    mel_scale: MelScale = _FROM_PRESET
    unit_area: Flag = _FROM_PRESET
    log_offset: Share = _FROM_PRESET
    log_floor: Share = _FROM_PRESET
    normalize: Flag = _FROM_PRESET

    def __post_init__(self) -> None:
        self._fill_in()
        super().__post_init__()
        if self.power not in (1, 2):
            raise ConfigError(f"power must be 1 for magnitudes or 2 for their squares, not {self.power}")
        band_edges(self.low_hz, self.high_hz, self.sample_rate)
        length, step, fft_size = self._sizes()
        if max(length, step) > fft_size:
            raise ConfigError(
                f"the window has {length} samples and the step {step}: raise fft_size from {fft_size} to hold both"
            )

    def _fill_in(self) -> None:
        check_choice("preset", self.preset, _PRESETS)
        given = {name for name, value in vars(self).items() if value is not None}
        for names in _TWO_UNITS:
            if given.issuperset(names):
                raise ConfigError(f"give {names[0]} or {names[1]}, not both")
            if given.intersection(names):
                given.update(names)
        for name, values in _VALUES.items():
            if name not in given:
                object.__setattr__(self, name, values[_PRESETS.index(self.preset)])

    def _sizes(self) -> tuple[int, int, int]:
        """The samples in the window, the step and the FFT."""
        length = self.window_samples or self._samples_in(self.window_ms) or self.fft_size or 0
        step = self.step_samples or self._samples_in(self.step_ms)
        return int(length), int(step), int(self.fft_size or 1 << (int(length) - 1).bit_length())

    def _samples_in(self, milliseconds: float | None) -> int:
        """Rounded down, as in NeMo, but not for an error in the last digits of a quotient such as `256 / 22.05`."""
        return int((milliseconds or 0) * self.sample_rate / 1000 + 1e-6)

    def spectrum(self, sample_rate: int) -> Spectrum:
        if sample_rate != self.sample_rate:
            raise ConfigError(
                f"LogMel({self.preset!r}) takes audio at {self.sample_rate} Hz, not {sample_rate}: use "
                f"Decode(sample_rate={self.sample_rate}), and tell any BatchFeatures that sample_rate too. "
                f"For a model that is trained at {sample_rate} Hz, give LogMel sample_rate={sample_rate}"
            )
        length, step, fft_size = self._sizes()
        band = band_edges(self.low_hz, self.high_hz, sample_rate)
        frequencies = np.arange(fft_size // 2 + 1, dtype=np.float64) * sample_rate / fft_size
        floor = max(self.log_floor, TINY)
        return Spectrum(
            framing=self._framing(length, step, fft_size),
            window=WINDOWS[self.window](length + self.periodic)[:length],
            fft_size=fft_size,
            root_offset=max(self.root_offset, TINY) if self.power == 1 else 0.0,
            filters=mel_filters(self.num_bins, band, frequencies, self.mel_scale, self.unit_area),
            offset=self.log_offset,
            floor=floor,
            silence=floor,
        )

    def _framing(self, length: int, step: int, fft_size: int) -> Framing:
        """That of `torch.stft`, less the zeros around a window shorter than the FFT, which change no magnitude."""
        pad = fft_size // 2 if self.padding == "center" else (fft_size - step) // 2
        surplus = 2 * pad - fft_size + (0 if self.drop_last_frame else step)
        return Framing(
            length,
            step,
            surplus,
            lead=pad - (fft_size - length) // 2,
            ends=Ends[self.pad_mode.upper()],
            emphasis=self.preemphasis,
            shortest=max(step - surplus, 2),  # one sample has no reflection
        )

    def compute(self, audio: Floats, sample_rate: int) -> Floats:
        logs = super().compute(audio, sample_rate)
        if self.normalize:
            logs -= logs[0].copy()  # so that a constant gives exactly zero
            logs -= logs.mean(0, np.float64).astype(np.float32)
            variance = np.square(logs).sum(0, np.float64) / max(len(logs) - 1, 1)
            logs /= (np.sqrt(variance) + DEVIATION_OFFSET).astype(np.float32)
        return logs

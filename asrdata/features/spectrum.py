"""The spectral core: what all features have in common, and the kernel that computes it on the CPU."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from asrdata.audio.recording import Floats
from asrdata.errors import ConfigError
from asrdata.features.framing import Framing
from asrdata.native import load_kernels
from asrdata.validation import Checked

Doubles = NDArray[np.float64]

Bins = Annotated[int, Meta(ge=1, le=1024)]
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True, eq=False, kw_only=True)
class Spectrum:
    """The log filter energies of a clip's frames, or their cepstra. The kernel and the batched path both follow it."""

    framing: Framing
    window: Doubles
    """One that is longer than the FFT is cut to it."""
    center: bool = False
    emphasis: float = 0.0
    """Like `center`, it acts within each frame, as in Kaldi."""
    fft_size: int
    root_offset: float = 0.0
    """If not zero, the filters take magnitudes: the root of each power plus this, which keeps its slope finite."""
    filters: Doubles
    """`(count, fft_size // 2 + 1)`."""
    frame_energy: float = 0.0
    """If not zero, one more energy follows the filters': this times that of the centred frame."""
    offset: float = 0.0
    """It is added to each energy."""
    floor: float
    silence: float
    """What stands for an energy below `floor`."""
    cepstrum: Doubles | None = None
    """A matrix for the logs to be multiplied by: `(energies, coefficients)`."""

    def __call__(self, audio: Floats, frames: int) -> Floats:
        """The first `frames` of a clip."""
        features: Floats = load_kernel()(np.require(audio, np.float32, ["C", "W"]), frames, *self._arguments)
        return features

    @functools.cached_property
    def _arguments(self) -> tuple[Any, ...]:
        size, filters, framing = self.fft_size, self.filters, self.framing
        window = (self.window[:size] / 2).astype(np.float32)  # the kernel's power is four times too high
        if size % 2:  # its bins are the even ones of an FFT twice as long
            size, filters = 2 * size, np.kron(filters, [1, 0]).astype(np.float64)
        if self.frame_energy:
            filters = np.pad(filters, (0, 1))
            filters[-1, -1] = self.frame_energy
        transform = _fft_table(size)
        cepstrum = np.empty((0, 0)) if self.cepstrum is None else self.cepstrum.T
        return (
            *(framing.step, framing.lead, framing.pad_to, int(framing.ends), float(framing.emphasis)),
            *(window, self.center, float(self.emphasis), bool(self.frame_energy), transform, float(self.root_offset)),
            _sparse_table(filters, np.append(transform[2], size)),
            *(float(self.offset), float(self.floor), float(np.log(self.silence))),
            _sparse_table(cepstrum, np.arange(cepstrum.shape[1])),
        )


class FrontEnd(Checked):
    """The base of the settings of each kind of features."""

    def spectrum(self, sample_rate: int) -> Spectrum:
        raise NotImplementedError

    def compute(self, audio: Floats, sample_rate: int) -> Floats:
        """`(frames, dim)`."""
        spectrum = spectrum_of(self, sample_rate)
        return spectrum(audio, spectrum.framing.count(len(audio)))


@functools.lru_cache
def spectrum_of(front_end: FrontEnd, sample_rate: int) -> Spectrum:
    return front_end.spectrum(sample_rate)


@functools.cache
def load_kernel() -> Any:
    """Call it before any fork, so that no worker has to import Numba. Programs without features never do."""
    if (kernels := load_kernels("asrdata.features.kernels")) is None:
        raise ConfigError("features are computed by a compiled kernel, so they need NUMBA_DISABLE_JIT to be unset")
    return kernels.features


def triangles(edges: Doubles, positions: Doubles) -> Doubles:
    """Filter `j` rises from `edges[j]` to 1 at `edges[j + 1]`, and falls to 0 at `edges[j + 2]`."""
    left, peak, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.where(positions < peak, (positions - left) / (peak - left), (right - positions) / (right - peak))
    return np.where((left <= positions) & (positions < right), slopes, 0.0)


def _fft_table(size: int) -> tuple[NDArray[Any], ...]:
    """For an even size: the roots of unity, the radices of half the size, and the slot in which each bin ends up."""
    radices = _radices(size // 2)
    slots = 2 * np.arange(size // 2).reshape(radices).T.ravel()  # an FFT in place reverses the digits of a bin
    roots = np.exp(-2j * np.pi * np.arange(size) / size)
    return roots.astype(np.complex64), np.array(radices, np.int64), np.append(slots, 1)


def _sparse_table(matrix: NDArray[Any], slots: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Where each row starts, and the slots and weights of its entries. Column `j` is in `slots[j]`."""
    rows, columns = np.nonzero(matrix)
    bounds = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return bounds.astype(np.uint64), slots[columns].astype(np.int64), matrix[rows, columns].astype(np.float32)


def _radices(size: int) -> list[int]:
    radices, factor = [], 2
    while size > 1:
        if size % (radix := 4 if size % 4 == 0 else factor):
            factor += 1
        else:
            radices.append(radix)
            size //= radix
    return radices

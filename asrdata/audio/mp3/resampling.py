"""From subband samples straight to audio at a lower rate.

The filterbank and soxr are both linear, so together they are one filter. Its taps come from soxr's own response to
impulses. The subbands that the lower rate cannot hold have next to no taps, which is what saves the time.

soxr takes silence to lie beyond a clip, where the subbands hold other sound. So a clip's two ends go the long way.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from asrdata.audio.mp3 import tables
from asrdata.audio.mp3.synthesis import synthesised
from asrdata.audio.mp3.tables import SUBBANDS
from asrdata.audio.recording import Floats
from asrdata.native.compiling import kernel
from asrdata.native.matrices import COLUMNS, multiply
from asrdata.native.simd import aligned_copy

_REACH = 128
"""How far soxr's response goes on each side, in samples at the lower rate."""
_LEAST_TAP = 1e-5
"""Leaving out smaller ones changes full-scale noise and tones by at most 3e-5, and saves two thirds of the work."""
_LONGEST_PERIOD = 5120
"""In samples at the lower rate. It admits 44.1 kHz to 16 kHz, whose taps take 5 MB."""


class _Filter(NamedTuple):
    """The taps for one period, after which slots and output line up as before. Each block gives 32 samples."""

    step: int
    """The subband samples in a period."""
    bounds: NDArray[np.int64]
    """Where each block's rows start in `places` and `taps`."""
    starts: NDArray[np.int64]
    """The first subband sample that each block reads."""
    places: NDArray[np.uint32]
    """Which one each row reads, counted from there."""
    taps: Floats


def suits(count: int, source_rate: int, target_rate: int) -> bool:
    """Whether `resample` can take so many samples at these rates."""
    up, down = _ratio(source_rate, target_rate)
    is_long = count > 4 * _end_samples(up, down)
    return is_long and up < down <= 6 * up and _period(up, down) <= _LONGEST_PERIOD


def resample(subbands: Floats, begin: int, count: int, source_rate: int, target_rate: int) -> Floats:
    """What soxr makes of `count` samples of one channel, from `begin` on."""
    up, down = _ratio(source_rate, target_rate)
    edge, head = _edge(up, down), _end_samples(up, down)
    tail = (count - head) // down * down
    ends = [synthesised(subbands, begin, head), synthesised(subbands, begin + tail, count - tail)]
    exact = soxr.resample(np.concatenate(ends), source_rate, target_rate)
    out = np.empty(len(exact) + (tail - head) // down * up, np.float32)

    # Go back to an output sample that falls on the start of a slot, or as near as any does. A period starts there.
    phase = begin % math.gcd(down, SUBBANDS)
    back = next(n for n in range(SUBBANDS) if (begin - n * down) % SUBBANDS == phase)
    first, last = (back * up + edge) // COLUMNS, -(-(back * up + len(out) - edge) // COLUMNS)
    middle = out[first * COLUMNS - back * up : last * COLUMNS - back * up]
    _apply(subbands, begin - back * down - phase, first, *_filter(source_rate, target_rate, phase), middle)
    out[:edge], out[-edge:] = exact[:edge], exact[-edge:]
    return out


def _ratio(source_rate: int, target_rate: int) -> tuple[int, int]:
    common = math.gcd(source_rate, target_rate)
    return target_rate // common, source_rate // common


def _period(up: int, down: int) -> int:
    return math.lcm(up * SUBBANDS // math.gcd(down, SUBBANDS), COLUMNS)


def _edge(up: int, down: int) -> int:
    """The output samples at each end whose block may read beyond the clip."""
    return _REACH + COLUMNS + -(-len(tables.WINDOW) * up // down)


def _end_samples(up: int, down: int) -> int:
    """The input samples that those depend on, as a multiple of `down`."""
    return -(-(_edge(up, down) + _REACH) // up) * down


def _soxr_response(source_rate: int, target_rate: int) -> NDArray[np.float64]:
    """The response to an impulse in its middle, at `up` times the source's rate."""
    up, down = _ratio(source_rate, target_rate)
    reach = _REACH * down
    gap = next(n for n in itertools.count(2 * reach // up + 2) if math.gcd(n, down) == 1)
    impulses = np.zeros((down + 1) * gap, np.float32)
    impulses[gap::gap] = 1  # each falls elsewhere between the output's samples
    heard = soxr.resample(impulses, source_rate, target_rate)
    times = np.arange(len(heard)) * down
    nearest = np.clip(np.round(times / (gap * up)), 1, down).astype(np.int64)
    lags = times - nearest * gap * up
    response, is_near = np.zeros(2 * reach + 1), abs(lags) <= reach
    response[lags[is_near] + reach] = heard[is_near]
    return response


def _subband_responses(source_rate: int, target_rate: int) -> NDArray[np.float32]:
    """The same for an impulse in each subband, as `(lags, subbands)`."""
    up, response = _ratio(source_rate, target_rate)[0], _soxr_response(source_rate, target_rate)
    bank = np.tile(tables.MODULATION, 8) * tables.WINDOW
    phases = np.pad(response, (0, -len(response) % up)).reshape(-1, up)
    size = 1 << (len(phases) + bank.shape[1]).bit_length()
    spectra = np.fft.rfft(phases.T, size)
    convolved = (np.fft.irfft(spectra * np.fft.rfft(band, size))[:, : len(phases) + bank.shape[1]] for band in bank)
    return np.stack([each.T.ravel().astype(np.float32) for each in convolved], axis=1)


@functools.lru_cache(16)
def _filter(source_rate: int, target_rate: int, phase: int) -> _Filter:
    """For output whose first sample lies `phase` samples into slot 0."""
    up, down = _ratio(source_rate, target_rate)
    responses = np.pad(_subband_responses(source_rate, target_rate), ((1, 1), (0, 0)))  # zeros for all other lags
    period, slot = _period(up, down), SUBBANDS * up
    starts, places, taps = [], [], []
    for block in np.arange(period).reshape(-1, COLUMNS) * down + phase * up + _REACH * down + 1:
        slots = np.arange((block[0] - len(responses)) // slot, block[-1] // slot + 1)
        rows = responses.take(block - slots[:, None] * slot, axis=0, mode="clip").swapaxes(1, 2).reshape(-1, COLUMNS)
        kept = np.flatnonzero(abs(rows).max(axis=1) >= _LEAST_TAP)
        starts.append(slots[0] * SUBBANDS + kept[0])
        places.append((kept - kept[0]).astype(np.uint32))
        taps.append(rows[kept].ravel())
    bounds = np.cumsum([0, *map(len, places)])
    taps_in_line = aligned_copy(np.concatenate(taps))
    return _Filter(period * down // up, bounds, np.array(starts), np.concatenate(places), taps_in_line)


@kernel("void(f4[::1], i8, i8, i8, i8[::1], i8[::1], u4[::1], f4[::1], f4[::1])")
def _apply(
    subbands: Any, origin: int, first: int, step: int, bounds: Any, starts: Any, places: Any, taps: Any, out: Any
) -> None:
    """Fill `out` with the blocks from number `first` on. Block 0 opens the period at `origin` in `subbands`."""
    blocks, count = len(starts), len(out) // COLUMNS
    for n in range(min(blocks, count)):  # each with all the later ones that have its taps
        period, block = divmod(first + n, blocks)
        start, rows = origin + period * step + starts[block], (count - 1 - n) // blocks + 1
        own = places[bounds[block] : bounds[block + 1]]
        if start < 0 or start + (rows - 1) * step + own[-1] >= len(subbands):
            raise IndexError
        multiply(
            subbands[start:], step, own, taps[bounds[block] * COLUMNS :], out[n * COLUMNS :], blocks * COLUMNS, rows
        )

"""The standard's constants, in the forms in which the kernels look them up.

A granule has 576 lines, 18 to each of 32 subbands. Its spectrum is 18 rows of 32, so that a vector spans subbands.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.mp3 import standard

SUBBANDS, SLOTS, LINES = 32, 18, 576
FIRST_BITS, SECOND_BITS = 10, 9
"""A code is looked up by its first bits. The few that are longer go on in a second table."""
HISTORY = 15
"""The slots before its own that a sample depends on."""
GAIN_OFFSET = 256

Array = NDArray[Any]


def _codes(text: str) -> Iterator[tuple[int, int]]:
    """Each code, and its length."""
    for marked in (int(word, 16) for word in text.split()):
        length = marked.bit_length() - 1
        yield marked - (1 << length), length


def _starting_with(code: int, length: int, bits: int) -> slice:
    return slice(code << (bits - length), (code + 1) << (bits - length))


def _pair_tables() -> tuple[Array, Array]:
    """An entry is `x << 12 | y << 8 | length`, with the sign bits in the length, or else `second table << 6`."""
    first = np.zeros((max(standard.PAIR_CODES) + 1, 1 << FIRST_BITS), np.uint16)
    second: list[Array] = []
    for table, text in standard.PAIR_CODES.items():
        side = math.isqrt(len(text.split()))
        for (x, y), (code, length) in zip(itertools.product(range(side), repeat=2), _codes(text), strict=True):
            entry = x << 12 | y << 8 | length + bool(x) + bool(y)
            if (rest := length - FIRST_BITS) <= 0:
                first[table, _starting_with(code, length, FIRST_BITS)] = entry
                continue
            if not first[table, code >> rest]:
                second.append(np.zeros(1 << SECOND_BITS, np.uint16))
                first[table, code >> rest] = len(second) << 6
            second[(first[table, code >> rest] >> 6) - 1][_starting_with(code % (1 << rest), rest, SECOND_BITS)] = entry
    return first, np.stack([np.zeros_like(second[0]), *second])


def _quad_table(text: str) -> Array:
    """An entry has four indexes into `VALUES` of two bits each, and below them eight bits for the length."""
    table = np.zeros(1 << FIRST_BITS, np.uint16)
    for values, (code, length) in zip(itertools.product((0, 1), repeat=4), _codes(text), strict=True):
        for signs in itertools.product(*(range(value + 1) for value in values)):
            signed, size, entry = code, length, 0
            for value, sign in zip(values, signs, strict=True):
                signed, size, entry = signed << value | sign, size + value, entry << 2 | 2 * value + sign
            table[_starting_with(signed, size, FIRST_BITS)] = entry << 8 | size
    return table


def _band_edges(widths: Any) -> Array:
    return np.pad(np.cumsum(widths), (1, 39 - len(widths)), constant_values=(0, LINES))


def _places(short_bands: tuple[int, ...] | None) -> Array:
    """Where each line goes in the spectrum. Short blocks come by band and then by window, and are interleaved."""
    lines = np.arange(LINES)
    if short_bands:
        bands = np.split(lines.reshape(-1, 3), np.cumsum(short_bands)[:-1])
        lines = np.concatenate([band.T.ravel() for band in bands])
    return lines % SLOTS * SUBBANDS + lines // SLOTS


def _butterflies() -> Array:
    """The cosine and sine of each rotation against aliasing, for every pair of subbands. The last lane has no pair."""
    angles = np.outer(np.arctan(standard.ALIAS_COEFFICIENTS), np.arange(SUBBANDS) < SUBBANDS - 1)
    return np.stack([np.cos(angles), np.sin(angles)])


def _imdct(size: int) -> Array:
    turns = np.outer(2 * np.arange(size) + 1 + size // 2, 2 * np.arange(size // 2) + 1)
    return np.asarray(np.cos(np.pi / (2 * size) * turns))


def _block_transforms() -> Array:
    """From 18 lines to 36 windowed slots, for a normal block, a start block, three short ones and a stop block."""
    long, short = (np.sin(np.pi / size * (np.arange(size) + 0.5))[:, None] for size in (36, 12))
    start = np.concatenate([long[:18], np.ones((6, 1)), short[6:], np.zeros((6, 1))])
    three = np.zeros((36, 18))
    for window in range(3):
        three[6 * window + 6 : 6 * window + 18, window::3] = short * _imdct(12)
    return np.stack([long * _imdct(36), start * _imdct(36), three, start[::-1] * _imdct(36)])


def _window() -> Array:
    half = np.array(standard.HALF_WINDOW.split(), float) / 65_536
    taps: Array = np.concatenate([half, half[-2:0:-1]]) * (-1) ** (np.arange(512) // 64)  # the sign of the cosines
    return taps


PAIRS, LONG_PAIRS = _pair_tables()
QUADS = np.stack([_quad_table(text) for text in standard.QUAD_CODES])
ESCAPE_BITS = np.array(standard.ESCAPE_BITS)
VALUES = np.outer(np.arange(15 + (1 << 13)) ** (4 / 3), [1, -1]).astype(np.float32).ravel()
"""By `2 * magnitude + sign bit`."""
GAINS = (2 ** ((np.arange(-GAIN_OFFSET, 256) - 210) / 4)).astype(np.float32)

RATES, KBITS = np.array(standard.RATES), np.array(standard.KBITS)
SCALE_BITS, SCALE_GROUPS = np.array(standard.SCALE_BITS), np.array(standard.SCALE_GROUPS)
PRE_EMPHASIS = np.array(standard.PRE_EMPHASIS)
BAND_EDGES = np.array(
    [
        [_band_edges(long), _band_edges(np.repeat(short, 3))]
        for long, short in zip(standard.LONG_BANDS, standard.SHORT_BANDS, strict=True)
    ],
    np.uint16,
)
"""By rate, and for long blocks or short ones. Each window of a short block counts as a band."""
PLACES = np.array([[_places(None), _places(short)] for short in standard.SHORT_BANDS], np.uint16)

COSINES, SINES = _butterflies().astype(np.float32)
BLOCK_TRANSFORMS = _block_transforms().reshape(4, -1).astype(np.float32)
INVERSION = ((-1) ** np.outer(np.arange(SLOTS), np.arange(SUBBANDS))).astype(np.float32)
MODULATION = np.cos(np.pi / 64 * np.outer(2 * np.arange(SUBBANDS) + 1, np.arange(64) + 16)).astype(np.float32)
WINDOW = _window().astype(np.float32)

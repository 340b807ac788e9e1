"""A Layer III decoder, up to the subband samples that the filterbank takes. A slot is one sample of every subband."""

from __future__ import annotations

from typing import Any

import numpy as np

from asrdata.audio.mp3 import tables
from asrdata.audio.mp3.granules import SHORT, read_spectrum, side_information
from asrdata.audio.mp3.tables import LINES, SLOTS, SUBBANDS
from asrdata.audio.recording import Floats, Unsupported
from asrdata.native.bits import BYTES, PADDING, number, padded
from asrdata.native.compiling import kernel, routine
from asrdata.native.matrices import multiply
from asrdata.native.simd import LANES, aligned_empty, load, splat, store

_ROW, _VECTORS = SUBBANDS // LANES, LINES // LANES
_JOINT_STEREO, _MONO = 1, 3
_START = 1
"""The type of a block that leads to short ones."""
_MOST_POWER = 4
"""A granule is 1 at full scale. Far beyond that it is damaged, and rounding errors grow with it."""
_IN_ORDER = np.arange(SLOTS, dtype=np.uint32)


@routine
def _frame_header(data: Any, start: int, rate: int, channels: int) -> tuple[int, int, bool]:
    """Return the bytes at which the side information starts and the frame ends, and whether it is mid and side."""
    header = number(data, 8 * start, 32)
    version, bit_rate, mode = (3, 2, 0)[rate // 3], header >> 12 & 15, header >> 6 & 3
    if header >> 21 != 0x7FF or header >> 19 & 3 != version or header >> 17 & 3 != 1 or header >> 10 & 3 != rate % 3:
        raise Unsupported
    if bit_rate == 0 or bit_rate == 15 or channels != (1 if mode == _MONO else 2):
        raise Unsupported
    if header >> 4 & 1:  # intensity stereo
        raise Unsupported
    bytes_per_kbit = 144_000 if rate < 3 else 72_000
    end = start + bytes_per_kbit * tables.KBITS[int(rate >= 3), bit_rate] // tables.RATES[rate] + (header >> 9 & 1)
    return start + (4 if header >> 16 & 1 else 6), end, mode == _JOINT_STEREO and header >> 5 & 1 == 1


@routine
def _side_layout(rate: int, channels: int) -> tuple[int, int, int]:
    """The bits of the side information: of the pointer to the frame's start, before the granules, and for each one."""
    return (9, 16 + 2 * channels, 59) if rate < 3 else (8, 8 + channels, 63)


@routine
def _to_left_and_right(mid: Any, side: Any) -> None:
    for n in range(_VECTORS):
        a, b = load(mid, n) * splat(0.5**0.5), load(side, n) * splat(0.5**0.5)
        store(mid, n, a + b)
        store(side, n, a - b)


@routine
def _cancel_aliases(spectrum: Any) -> None:
    """Rotate the 8 highest lines of each subband with the 8 lowest of the next."""
    next_subband = spectrum[1:]
    for line in range(8):
        for part in range(_ROW):
            high, low = (SLOTS - 1 - line) * _ROW + part, line * _ROW + part
            a, b = load(spectrum, high), load(next_subband, low)
            cosine, sine = load(tables.COSINES, low), load(tables.SINES, low)
            store(spectrum, high, a * cosine - b * sine)
            store(next_subband, low, b * cosine + a * sine)


@routine
def _to_slots(spectrum: Any, block_type: int, block: Any, overlap: Any, out: Any) -> None:
    """A spectrum gives two granules' worth of slots. The second half waits in `overlap`."""
    if block_type != SHORT:
        _cancel_aliases(spectrum)
    transform = tables.BLOCK_TRANSFORMS[block_type]
    multiply(transform, SLOTS, _IN_ORDER, spectrum, block, SUBBANDS, 2 * SLOTS)
    energies = splat(0)
    for n in range(_VECTORS):
        slot = load(block, n) + load(overlap, n)
        store(out, n, slot * load(tables.INVERSION, n))
        store(overlap, n, load(block, _VECTORS + n))
        energies = energies + slot * slot
    store(block, 0, energies)
    energy = 0.0
    for lane in range(LANES):
        energy += block[lane]
    if not energy <= _MOST_POWER * SLOTS:
        raise Unsupported


@routine
def _read_frame(
    data: Any, side: int, main: Any, at: int, end: int, rate: int, scales: Any, types: Any, lines: Any, spectra: Any
) -> int:
    """Read the spectra of a frame, whose bits start at `at` in `main`, and return where they end.

    `types` has the block types of the last frame's granules, and gets those of this one's. A frame that starts
    before `main` is silent.
    """
    granules, channels = types.shape
    pointer_bits, opening_bits, part_bits = _side_layout(rate, channels)
    is_silent = at < 0
    if number(data, side + pointer_bits, opening_bits - pointer_bits - (4 * channels if rate < 3 else 0)):
        raise Unsupported  # private bits, which dr_mp3 misreads
    for part in range(granules * channels):
        half, channel = divmod(part, channels)
        granule = side_information(data, side + opening_bits + part * part_bits, rate)
        before, reused = types[half - 1, channel], 0
        if half and granule.block_type != SHORT:
            reused = number(data, side + opening_bits - 4 * (channels - channel), 4)
        windows_fit = before < 0 or (_START <= before <= SHORT) == (granule.block_type >= SHORT)
        if at + granule.bits > end or (reused and before == SHORT) or not windows_fit:
            raise Unsupported
        if is_silent:
            for n in range(LINES):
                spectra[part * LINES + n] = 0
        else:
            read_spectrum(main, at, granule, rate, reused, scales[channel], lines, spectra[part * LINES :])
        at, types[half, channel] = at + granule.bits, granule.block_type
    return at


@kernel(f"void({BYTES}, i8, i8, u1[::1], i8[:, ::1], i8[:, ::1], f4[::1], f4[:, ::1])")
def _decode(data: Any, spare: int, rate: int, main: Any, scales: Any, types: Any, spectra: Any, out: Any) -> None:
    """`main` gets the frames without their headers, since a frame may start in those before it."""
    granules, channels = types.shape
    pointer_bits, opening_bits, part_bits = _side_layout(rate, channels)
    overlaps, block, lines = spectra[4 * LINES :], spectra[6 * LINES :], spectra[8 * LINES :]
    for n in range(2 * LINES):
        overlaps[n] = 0
    start = filled = used = np.int64(0)
    for frame in range(out.shape[1] // (granules * LINES)):
        side, end, is_mid_side = _frame_header(data, start, rate, channels)
        body = side + (opening_bits + granules * channels * part_bits) // 8
        if not body <= end <= len(data) - PADDING:
            raise Unsupported
        at = 8 * (filled - number(data, 8 * side, pointer_bits))
        if at < used and (used or frame >= spare):
            raise Unsupported
        for n in range(end - body):
            main[np.uint64(filled + n)] = data[np.uint64(body + n)]
        filled, start = filled + end - body, end
        used = _read_frame(data, 8 * side, main, at, 8 * filled, rate, scales, types, lines, spectra)
        used = 0 if at < 0 else used
        for half in range(granules):
            own, done = spectra[half * channels * LINES :], (frame * granules + half) * LINES
            if is_mid_side:
                if (types[half, 0] == SHORT) != (types[half, 1] == SHORT):
                    raise Unsupported
                _to_left_and_right(own, own[LINES:])
            for each in range(channels):
                _to_slots(own[each * LINES :], types[half, each], block, overlaps[each * LINES :], out[each, done:])


def decode(data: bytes, spare: int, sample_rate: int, out: Floats) -> bool:
    """Fill `(channels, slots * 32)` from whole frames. Return False if they are damaged or have a rare shape.

    The first `spare` frames may start in bytes that are not there, and are then silent.
    """
    channels, rate = len(out), tables.RATES.tolist().index(sample_rate)
    main, spectra = np.empty(len(data) + PADDING, np.uint8), aligned_empty(9 * LINES, np.float32)
    scales, types = np.zeros((channels, 39), np.int64), np.full((2 if rate < 3 else 1, channels), -1, np.int64)
    try:
        _decode(padded(data), spare, rate, main, scales, types, spectra, out)
    except Unsupported:
        return False
    return True

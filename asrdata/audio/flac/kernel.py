"""A FLAC decoder (RFC 9639) for up to 16 bits and two channels.

A predictor needs its own last output, so one subframe cannot be vectorised. But subframes do not depend on each other.
So the residuals of several are read into rows, and then all rows are predicted at once, one in each vector lane.

Rows hold numbers in Rice's folded form: 0, -1, 1, -2 are 0, 1, 2, 3.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from asrdata.audio.recording import Floats, Unsupported
from asrdata.native.bits import BYTES, PADDING, PEEK_BITS, leading_zeros, number, padded, peek, shift_down, top
from asrdata.native.compiling import kernel, routine
from asrdata.native.simd import LANES, aligned_empty, load, splat_integer, store, transpose

_LEFT_SIDE, _SIDE_RIGHT, _MID_SIDE = 8, 9, 10
_DEPTHS = np.array([0, 8, 12, -1, 16, 20, 24, 32])
_FIXED = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])
_MOST_ORDER = 32
_MOST_RICE_BITS = 20
_RING = 64
"""Vectors of recent samples: the longest predictor's history and a tile, as a power of two."""

# `settings` has a column for each lane. Its first rows are the coefficients, and these follow.
_ORDER, _SHIFT, _WASTED, _SIZE, _STEREO_MODE, _SETTINGS = range(_MOST_ORDER, _MOST_ORDER + 6)


@routine
def _frame_header(data: Any, at: int, channels: int, depth: int) -> tuple[int, int, int]:
    """Return the place of the first subframe, the number of samples, and the stereo mode."""
    word = number(data, at, 32)
    size_code, rate_code, mode, depth_code = word >> 12 & 15, word >> 8 & 15, word >> 4 & 15, word >> 1 & 7
    if word >> 17 != 0x7FFC or word & 1 or not size_code or rate_code == 15:
        raise Unsupported
    if channels != (2 if _LEFT_SIDE <= mode <= _MID_SIDE else mode + 1) or (
        depth_code and _DEPTHS[depth_code] != depth
    ):
        raise Unsupported
    number_bytes = leading_zeros(~peek(data, at + 32))  # it is coded as in UTF-8
    if number_bytes == 1 or number_bytes > 7:
        raise Unsupported
    end = at + 32 + 8 * max(number_bytes, 1)
    if size_code == 1:
        size = 192
    elif size_code < 6:
        size = 144 << size_code
    elif size_code < 8:
        size = number(data, end, 8 * (size_code - 5)) + 1
        end += 8 * (size_code - 5)
    else:
        size = 1 << size_code
    end += 8 if rate_code < 12 else 16 if rate_code == 12 else 24  # any rate, and the checksum
    crc = 0
    for bit in range(at, end):
        crc = ((crc << 1) | number(data, bit, 1)) ^ (0x107 if crc >> 7 else 0)
    if crc:
        raise Unsupported
    return end, size, mode


@routine
def _plain_numbers(data: Any, at: int, row: Any, start: int, end: int, bits: int) -> int:
    for n in range(start, end):
        value = peek(data, at) >> (64 - bits) if bits else 0
        row[n] = (value << 1) ^ (value >> 63)
        at += bits
    return at


@routine
def _rice_codes(data: Any, at: int, row: Any, n: int, end: int, bits: int) -> int:
    """Read codes of some zeros, a one and `bits` more. Four are taken from one word, unless they run over it."""
    while n < end:
        word = peek(data, at)
        while n + 4 <= end:
            following, used = peek(data, at + PEEK_BITS), 4 * (bits + 1)
            for i in range(4):
                zeros = leading_zeros(word)
                row[np.uint64(n + i)] = ((zeros - 1) << bits) + shift_down(word, 63 - bits - zeros)
                word = (word << (bits + 1)) << (zeros & 63)
                used += zeros
            if used > PEEK_BITS:
                break
            word |= shift_down(following, PEEK_BITS - used)
            at, n = at + used, n + 4
        if n < end:  # one code, of any length
            start = at
            while not number(data, at, PEEK_BITS):
                at += PEEK_BITS
                if (at - start) << bits >= 1 << 30 or at > 8 * len(data):
                    raise Unsupported
            at += leading_zeros(peek(data, at)) + 1
            row[np.uint64(n)] = ((at - 1 - start) << bits) + number(data, at, bits)
            at, n = at + bits, n + 1
    return at


@routine
def _residual(data: Any, at: int, row: Any, size: int, order: int) -> int:
    header = number(data, at, 6)
    width, partitions = 4 + (header >> 4), 1 << (header & 15)
    length = size >> (header & 15)
    if width > 5 or length * partitions != size or length < order:
        raise Unsupported
    at, start = at + 6, order
    for end in range(length, size + 1, length):
        bits = number(data, at, width)
        if bits == (1 << width) - 1:
            at = _plain_numbers(data, at + width + 5, row, start, end, number(data, at + width, 5))
        elif bits <= _MOST_RICE_BITS:
            at = _rice_codes(data, at + width, row, start, end, bits)
        else:
            raise Unsupported
        start = end
    return at


@routine
def _subframe(data: Any, at: int, row: Any, size: int, bits: int, settings: Any, lane: int) -> int:
    """Read the numbers into `row` and the predictor into a column of `settings`."""
    kind, wasted, order, shift = number(data, at, 7), 0, 0, 0
    if number(data, at + 7, 1):
        wasted = leading_zeros(peek(data, at + 8)) + 1
    at, bits = at + 8 + wasted, bits - wasted
    if 8 <= kind <= 12:
        order = kind - 8
    elif 32 <= kind < 64:
        order = kind - 31
    elif kind > 1:
        raise Unsupported
    if bits < 1 or order > size:
        raise Unsupported
    for j in range(_MOST_ORDER):
        settings[j, lane] = _FIXED[order, j] if kind < 32 and j < order else 0
    at = _plain_numbers(data, at, row, np.int64(0), 1 if kind == 0 else size if kind == 1 else order, bits)
    if kind == 0:  # a constant
        for n in range(size):
            row[n] = row[0]
    if kind >= 32:
        precision, shift = number(data, at, 4) + 1, peek(data, at + 4) >> 59
        if precision > 15 or shift < 0:
            raise Unsupported
        for j in range(order):
            settings[j, lane] = peek(data, at + 9 + j * precision) >> (64 - precision)
        at += 9 + order * precision
    settings[_ORDER, lane], settings[_SHIFT, lane], settings[_WASTED, lane] = order, shift, wasted
    return _residual(data, at, row, size, order) if kind > 1 else at


@routine
def _check_frame(data: Any, start: int, end: int) -> None:
    """Check the CRC-16 a word at a time.

    Its polynomial is (x + 1)(x^15 + x + 1), and each factor must divide the frame. The first does if the number of ones
    is even. Modulo the second, x^64 is x^8 + x^4.
    """
    parity = rest = 0
    for at in range(start, end, 64):
        word = peek(data, at) if at + 64 <= end else number(data, at, end - at) << (64 - (end - at))
        spilled = top(rest, 8) ^ top(rest, 4)
        rest = word ^ (rest << 8) ^ (rest << 4) ^ (spilled << 8) ^ (spilled << 4)
        parity ^= word
    for _ in range(4):  # each takes 14 bits off, since x^15 is x + 1
        high = shift_down(rest, 15)
        rest = (rest & 0x7FFF) ^ (high << 1) ^ high
    for half in (32, 16, 8, 4, 2, 1):
        parity ^= parity >> half
    if rest or parity & 1 or end > 8 * (len(data) - PADDING):
        raise Unsupported


@routine
def _predict(rows: Any, settings: Any, lanes: int, ring: Any) -> None:
    """Turn the residuals in the first rows into samples.

    A sum that wraps around gives a sample that is wrong by at least 2^17, which `_write` then finds out of range.
    """
    order, size, stride = 1, 0, rows.shape[1]
    for lane in range(lanes):
        order, size = max(order, settings[_ORDER, lane]), max(size, settings[_SIZE, lane])
    zero, one, sign = splat_integer(0), splat_integer(1), splat_integer(31)
    first, last_warm_up, shifts = load(settings, 0), load(settings, _ORDER) - one, load(settings, _SHIFT)
    sample = zero
    for tile in range(0, size, LANES):
        transpose(rows, tile, stride, ring, tile % _RING * LANES, LANES)
        for n in range(tile, tile + LANES):
            total = zero
            for j in range(order - 1, 0, -1):
                total = total + load(settings, j) * load(ring, (n - 1 - j) % _RING)
            folded = load(ring, n % _RING)
            is_predicted = (last_warm_up - splat_integer(n)) >> sign
            residual = (folded >> one) ^ (zero - (folded & one))
            sample = residual + (((total + first * sample) >> shifts) & is_predicted)
            store(ring, n % _RING, sample)
        transpose(ring, tile % _RING * LANES, LANES, rows, tile, stride)


@routine
def _write(rows: Any, settings: Any, lane: int, channels: int, depth: int, out: Any) -> None:
    """Convert the samples of one frame to floats."""
    size, mode, half = settings[_SIZE, lane], settings[_STEREO_MODE, lane], 1 << (depth - 1)
    for each in range(lane, lane + channels):
        if settings[_WASTED, each]:
            for n in range(size):
                rows[each, n] <<= settings[_WASTED, each]
    scale, used = np.float32(1 / half), np.uint32(0)
    if channels == 1:
        for n in range(size):
            out[n] = np.float32(rows[lane, n]) * scale
            used |= np.uint32(rows[lane, n] + half)
    else:
        for n in range(size):
            left, right = rows[lane, n], rows[lane + 1, n]
            if mode == _LEFT_SIDE:
                right = np.int32(left - right)
            elif mode == _SIDE_RIGHT:
                left = np.int32(left + right)
            elif mode == _MID_SIDE:
                left, right = np.int32(left + (right >> 1) + (right & 1)), np.int32(left - (right >> 1))
            out[2 * n], out[2 * n + 1] = np.float32(left) * scale, np.float32(right) * scale
            used |= np.uint32(left + half) | np.uint32(right + half)
    if used >> depth:
        raise Unsupported


@kernel(f"i8({BYTES}, i8, i8, i8, i8, i4[:, ::1], i4[:, ::1], i4[::1], f4[::1])")
def _decode(
    data: Any, start: int, channels: int, depth: int, most_size: int, rows: Any, settings: Any, ring: Any, out: Any
) -> int:
    at, read, written = 8 * start, 0, 0
    while read < len(out):
        lanes = np.int64(0)
        while lanes < LANES and read < len(out):
            frame = at
            at, size, mode = _frame_header(data, at, channels, depth)
            read += size * channels
            if size > most_size or read > len(out):
                raise Unsupported
            for channel in range(channels):
                is_side = mode >= _LEFT_SIDE and channel == (mode != _SIDE_RIGHT)
                settings[_SIZE, lanes], settings[_STEREO_MODE, lanes] = size, mode
                at = _subframe(data, at, rows[lanes], size, depth + is_side, settings, lanes)
                lanes += 1
            at = (at + 7) // 8 * 8 + 16
            _check_frame(data, frame, at)
        _predict(rows, settings, lanes, ring)
        for lane in range(0, lanes, channels):
            _write(rows, settings, lane, channels, depth, out[written:])
            written += settings[_SIZE, lane] * channels
    return at // 8


def decode(data: bytes, start: int, depth: int, most_size: int, out: Floats) -> int | None:
    """Decode frames from byte `start` until they fill `out`, and return the byte after the last.

    Return None if a frame is damaged, has a rare shape, or holds more than `most_size` samples.
    """
    stride = ((most_size // LANES + 2) | 1) * LANES  # odd, so that the rows do not compete for one set of the cache
    work = aligned_empty(LANES * (_RING + stride), np.int32)
    ring, rows = work[: LANES * _RING], work[LANES * _RING :].reshape(LANES, stride)
    settings = np.zeros((_SETTINGS, LANES), np.int32)
    try:
        end: int = _decode(padded(data), start, out.shape[1], depth, most_size, rows, settings, ring, out.reshape(-1))
    except Unsupported:
        return None
    return end

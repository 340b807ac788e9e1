"""From the bits of one granule of one channel to its spectrum.

MP3 has no checksum over its audio, and decoders differ in what they make of bits that break the standard's rules.
So any such bits are `Unsupported`, and go to the library.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from asrdata.audio.mp3 import tables
from asrdata.audio.mp3.tables import FIRST_BITS, LINES, SECOND_BITS, VALUES
from asrdata.audio.recording import Unsupported
from asrdata.native.bits import PEEK_BITS, number, peek, shift_down, top
from asrdata.native.compiling import routine

SHORT = 2
"""The type of a block of three short windows."""


class Granule(NamedTuple):
    """The side information of one granule and channel."""

    bits: int
    gain: int
    scale_code: int
    block_type: int
    codes: tuple[int, int, int]
    """The Huffman table of each of the three regions of pairs."""
    ends: tuple[int, int, int]
    """The line at which each of those ends."""
    window_gains: int
    has_emphasis: bool
    scale_shift: int
    quad_codes: int


@routine
def side_information(data: Any, at: int, rate: int) -> Granule:
    """`rate` is an index into `RATES`. From 3 on there is one granule to a frame, and its fields differ."""
    bits, paired, gain = number(data, at, 12), 2 * number(data, at + 12, 9), number(data, at + 21, 8)
    code_bits = 4 if rate < 3 else 9
    scale_code, at = number(data, at + 29, code_bits), at + 29 + code_bits
    if number(data, at, 1):  # the window is switched
        block_type, window_gains = number(data, at + 1, 2), number(data, at + 14, 9)
        codes = number(data, at + 4, 5), number(data, at + 9, 5), 0
        first_bands, second_bands = 9 if block_type == SHORT else 8, 39
        if block_type == 0 or number(data, at + 3, 1):  # no encoder in common use mixes long and short windows
            raise Unsupported
    else:
        block_type, window_gains = 0, 0
        codes = number(data, at + 1, 5), number(data, at + 6, 5), number(data, at + 11, 5)
        first_bands = number(data, at + 16, 4) + 1
        second_bands = first_bands + number(data, at + 20, 3) + 1
    if paired > LINES:
        raise Unsupported
    edges = tables.BAND_EDGES[rate, int(block_type == SHORT)]
    ends = min(np.int64(edges[first_bands]), paired), min(np.int64(edges[second_bands]), paired), paired
    flags = number(data, at + 23, 3 if rate < 3 else 2)
    has_emphasis = block_type != SHORT and (flags >= 4 or scale_code >= 500)
    return Granule(
        bits, gain, scale_code, block_type, codes, ends, window_gains, has_emphasis, 1 + (flags >> 1 & 1), flags & 1
    )


@routine
def _scale_factors(main: Any, at: int, granule: Granule, rate: int, reused: int, scales: Any) -> int:
    """`reused` has a bit for each group that keeps the scale factors of the granule before."""
    code = granule.scale_code
    if rate < 3:
        low, high = tables.SCALE_BITS[0, code], tables.SCALE_BITS[1, code]
        grouping, widths = 0, (low, low, high, high)
    elif code < 400:
        grouping, widths = 0, (code // 80, code // 16 % 5, code // 4 % 4, code % 4)
    elif code < 500:
        grouping, widths = 1, ((code - 400) // 20, code // 4 % 5, code % 4, 0)
    else:
        grouping, widths = 2, ((code - 500) // 3, (code - 500) % 3, 0, 0)
    band = 0
    for group in range(4):
        for _ in range(tables.SCALE_GROUPS[grouping, int(granule.block_type == SHORT), group]):
            if not reused & (8 >> group):
                scales[band] = number(main, at, widths[group])
                at += widths[group]
            band += 1
    for last in range(band, band + 3):  # the highest band has none
        scales[last] = 0
    return at


@routine
def _pairs(main: Any, at: int, table: int, lines: Any, start: int, end: int) -> int:
    if table == 0:
        for n in range(start, end):
            lines[np.uint64(n)] = 0
        return at
    if table == 4 or table == 14:
        raise Unsupported
    entries, escape = tables.PAIRS[table if table < 16 else table // 8 * 8], tables.ESCAPE_BITS[table]
    word = peek(main, at)
    for n in range(start, end, 2):
        following = peek(main, at + PEEK_BITS)
        entry = np.int64(entries[top(word, FIRST_BITS)])
        if not entry & 63:
            entry = np.int64(tables.LONG_PAIRS[entry >> 6, top(word << FIRST_BITS, SECOND_BITS)])
        x, y, used = entry >> 12, entry >> 8 & 15, entry & 63
        x_sign = used - (y > 0)  # the number of bits up to and with it
        if escape and (x == 15 or y == 15):  # the extra bits of a value come before its sign
            x_bits, y_bits = escape * (x == 15), escape * (y == 15)
            x_sign, used = x_sign + x_bits, used + x_bits + y_bits
            x += top(word, x_sign - 1) & ((1 << x_bits) - 1)
            y += top(word, used - 1) & ((1 << y_bits) - 1)
        lines[np.uint64(n)] = VALUES[np.uint64(2 * x + (shift_down(word, -x_sign) & 1))]
        lines[np.uint64(n + 1)] = VALUES[np.uint64(2 * y + (shift_down(word, -used) & 1))]
        word = (word << used) | shift_down(following, PEEK_BITS - used)
        at += used
    return at


@routine
def _quads(main: Any, at: int, end: int, table: int, lines: Any, n: int) -> int:
    """Read values of -1, 0 and 1 up to bit `end`, and return the number of lines."""
    if at > end:
        raise Unsupported
    entries, word = tables.QUADS[table], peek(main, at)
    while n + 4 <= LINES:
        following = peek(main, at + PEEK_BITS)
        entry = np.int64(entries[top(word, FIRST_BITS)])
        used = entry & 63
        if at + used > end:
            break
        for i in range(4):
            lines[np.uint64(n + i)] = VALUES[entry >> (14 - 2 * i) & 3]
        word = (word << used) | shift_down(following, PEEK_BITS - used)
        at, n = at + used, n + 4
    if n < LINES and top(~word, min(end - at, 4)):  # some encoders fill a granule up with ones, which stand for zeros
        raise Unsupported
    return n


@routine
def read_spectrum(
    main: Any, at: int, granule: Granule, rate: int, reused: int, scales: Any, lines: Any, spectrum: Any
) -> None:
    """Fill `spectrum` from the bits at `at`. `scales` carries over from the granule before, and `lines` is scratch."""
    end, start, is_short = at + granule.bits, 0, int(granule.block_type == SHORT)
    at = _scale_factors(main, at, granule, rate, reused, scales)
    for region in range(3):
        if start < granule.ends[region]:
            at = _pairs(main, at, granule.codes[region], lines, start, granule.ends[region])
            start = granule.ends[region]
    count = _quads(main, at, end, granule.quad_codes, lines, start)

    for n in range(LINES):
        spectrum[n] = 0
    edges, places, band = tables.BAND_EDGES[rate, is_short], tables.PLACES[rate, is_short], 0
    while edges[band] < count:
        scale = scales[band] + (tables.PRE_EMPHASIS[band] if granule.has_emphasis else 0)
        window_gain = (granule.window_gains >> (6 - band % 3 * 3) & 7) * is_short
        gain = tables.GAINS[tables.GAIN_OFFSET + granule.gain - 8 * window_gain - (scale << granule.scale_shift)]
        for n in range(edges[band], min(edges[band + 1], count), 2):
            spectrum[places[np.uint64(n)]] = lines[np.uint64(n)] * gain
            spectrum[places[np.uint64(n + 1)]] = lines[np.uint64(n + 1)] * gain
        band += 1

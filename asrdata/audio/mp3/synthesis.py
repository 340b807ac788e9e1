"""The filterbank that turns slots of subband samples into audio."""

from __future__ import annotations

from typing import Any

import numpy as np

from asrdata.audio.mp3 import tables
from asrdata.audio.mp3.tables import HISTORY, LINES, SLOTS, SUBBANDS
from asrdata.audio.recording import Floats
from asrdata.native.compiling import kernel
from asrdata.native.matrices import multiply
from asrdata.native.simd import LANES, aligned, load, splat, store

_ROW = SUBBANDS // LANES
_IN_ORDER = np.arange(SUBBANDS, dtype=np.uint32)
_HALVES = np.stack(np.hsplit(tables.MODULATION, 2))


@kernel("void(f4[::1])", makes_arrays=True)
def synthesise(samples: Any) -> None:
    """Turn whole granules of one channel into audio, in place. Silence is taken to come before them."""
    waves = aligned((HISTORY + SLOTS) * 2 * _ROW, np.float32)  # each slot's 64 samples, before the window
    for n in range(HISTORY * 2 * _ROW):
        store(waves, n, splat(0))
    for start in range(0, len(samples) - LINES + 1, LINES):
        granule = samples[start:]
        for half in range(2):
            multiply(granule, SUBBANDS, _IN_ORDER, _HALVES[half], waves[HISTORY * 64 + half * 32 :], 64, SLOTS)
        for part in range(_ROW):
            for slot in range(SLOTS):
                even = odd = splat(0)
                for back in range(0, HISTORY + 1, 2):
                    wave = (HISTORY + slot - back) * 2 * _ROW + part
                    even = even + load(tables.WINDOW, back * _ROW + part) * load(waves, wave)
                    odd = odd + load(tables.WINDOW, (back + 1) * _ROW + part) * load(waves, wave - _ROW)
                store(granule, slot * _ROW + part, even + odd)
        for n in range(HISTORY * 2 * _ROW):
            store(waves, n, load(waves, SLOTS * 2 * _ROW + n))


def synthesised(subbands: Floats, begin: int, count: int) -> Floats:
    """A stretch of one channel's audio. The subband samples stay as they are."""
    first = max(begin // LINES - 1, 0) * LINES
    samples = subbands[first : -(-(begin + count) // LINES) * LINES].copy()
    synthesise(samples)
    return samples[begin - first :][:count]

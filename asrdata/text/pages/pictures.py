"""Pictures of a clip, with time from left to right. They bring their own background, and so suit any theme."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.recording import Floats
from asrdata.text.pages.entry import Stretch

_WINDOW, _MOST_COLUMNS, _MOST_ROWS = 256, 720, 128
_FLOOR_DB, _CEILING_DB = -90, -15
_COLOURS = (8, 8, 32), (60, 22, 104), (160, 46, 122), (238, 100, 88), (253, 186, 120), (252, 250, 200)
_WAVEFORM_ROWS, _WAVEFORM_LEVEL = 65, 190
_LANE_ROWS, _SPEAKER_LEVELS = 8, (150, 250, 105, 205) * 2
"""A timeline has a lane for each of these levels. Further speakers share them."""


class Picture(NamedTuple):
    png: bytes
    description: str
    height: int
    """On the page, in pixels."""


def spectrogram(audio: Floats) -> Picture:
    """Of audio at 16 kHz, with the highest frequency on top. All clips share one scale, so a quiet one looks dark."""
    window, hop = np.hanning(_WINDOW), max(-(-len(audio) // _MOST_COLUMNS), _WINDOW // 8)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, _WINDOW // 2), _WINDOW)[::hop]
    magnitudes = np.abs(np.fft.rfft(frames * window)) * 2 / window.sum()
    decibels = 20 * np.log10(magnitudes + 1e-9)
    levels = np.interp(decibels.T[::-1], (_FLOOR_DB, _CEILING_DB), (0, 255))
    return Picture(_png(levels), "Spectrogram, from 0 to 8 kHz", 120)


def waveform(audio: Floats) -> Picture:
    """Scaled so that its peak fills the height."""
    starts, peak = _spread(len(audio), _MOST_COLUMNS), float(np.abs(audio).max())
    lows, highs = np.minimum.reduceat(audio, starts), np.maximum.reduceat(audio, starts)
    heights, step = np.linspace(peak or 1, -(peak or 1), _WAVEFORM_ROWS, retstep=True)
    is_inked = (lows <= heights[:, None] - step / 2) & (heights[:, None] + step / 2 <= highs)
    return Picture(_png(is_inked * _WAVEFORM_LEVEL), f"Waveform, with a peak of {peak:.3g}", _WAVEFORM_ROWS)


def heat_map(features: Floats) -> Picture:
    """Of `(frames, dim)`, with the first dimension at the bottom. What is not finite is black."""
    values = features[_spread(len(features), _MOST_COLUMNS)][:, _spread(features.shape[1], _MOST_ROWS)].T[::-1]
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, (0.5, 99.5)) if finite.size else (0, 0)
    levels = np.where(np.isfinite(values), np.interp(values, (low, high), (0, 255)), 0)
    return Picture(_png(levels), f"Features, from {low:.3g} to {high:.3g}", 96)


def timeline(speech: Sequence[Stretch], seconds: float) -> Picture:
    """Who speaks in the first `seconds`, with a lane for each speaker."""
    speakers = dict.fromkeys(each.speaker for each in speech)
    lanes = {speaker: number % len(_SPEAKER_LEVELS) for number, speaker in enumerate(speakers)}
    times = (np.arange(_MOST_COLUMNS) + 0.5) * seconds / _MOST_COLUMNS
    levels = np.zeros((max(lanes.values()) + 1, _LANE_ROWS, _MOST_COLUMNS))
    for start, end, speaker in speech:
        levels[lanes[speaker], 1:-1, (start <= times) & (times < end)] = _SPEAKER_LEVELS[lanes[speaker]]
    return Picture(_png(np.concatenate(levels)), "Segments, with a lane for each speaker", len(levels) * _LANE_ROWS)


def _spread(length: int, most: int) -> NDArray[np.intp]:
    """At most so many indexes, evenly spread."""
    count = min(length, most)
    return np.arange(count) * length // count


def _png(levels: NDArray[np.number]) -> bytes:
    """From levels between 0 and 255."""
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack([np.interp(range(256), stops, channel) for channel in zip(*_COLOURS, strict=True)], 1)
    rows = np.pad(levels.astype(np.uint8), ((0, 0), (1, 0)))  # a row starts with its filter, 0
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *levels.shape[::-1], 8, 3, 0, 0, 0),  # 8 bits, with a palette
        b"PLTE" + palette.astype(np.uint8).tobytes(),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

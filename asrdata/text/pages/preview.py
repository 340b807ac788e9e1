"""A clip as a page shows it: a FLAC file to play, and a picture of its spectrogram."""

from __future__ import annotations

import io
import struct
import zlib
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from asrdata.audio.decode import resample, select_channel, to_frames
from asrdata.audio.recording import Floats

_RATE, _WINDOW, _MOST_COLUMNS = 16_000, 256, 720
_FLOOR_DB, _CEILING_DB = -90, -15
_COLOURS = (8, 8, 32), (60, 22, 104), (160, 46, 122), (238, 100, 88), (253, 186, 120), (252, 250, 200)


class Preview(NamedTuple):
    flac: bytes
    png: bytes
    most_seconds: float
    """A longer clip is cut off there."""


def preview(audio: Floats, rate: int, most_seconds: float) -> Preview:
    """Make the preview of `(T,)` or `(T, C)` samples, in mono at 16 kHz and within full scale."""
    excerpt = np.nan_to_num(audio[: to_frames(most_seconds, rate)], posinf=1, neginf=-1)
    mono = np.clip(resample(select_channel(excerpt, None) if excerpt.ndim > 1 else excerpt, rate, _RATE), -1, 1)
    soundfile.write(flac := io.BytesIO(), mono, _RATE, format="FLAC")
    return Preview(flac.getvalue(), _png(_spectrogram(mono)), most_seconds)


def _spectrogram(audio: Floats) -> NDArray[np.uint8]:
    """A spectrogram with the highest frequency on top, on one scale for all clips so that a quiet one looks dark."""
    window, hop = np.hanning(_WINDOW), max(-(-len(audio) // _MOST_COLUMNS), _WINDOW // 8)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, _WINDOW // 2), _WINDOW)[::hop]
    magnitudes = np.abs(np.fft.rfft(frames * window)) * 2 / window.sum()
    decibels = 20 * np.log10(magnitudes + 1e-9)
    return np.asarray(np.interp(decibels.T[::-1], (_FLOOR_DB, _CEILING_DB), (0, 255)), np.uint8)


def _png(levels: NDArray[np.uint8]) -> bytes:
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack([np.interp(range(256), stops, channel) for channel in zip(*_COLOURS, strict=True)], 1)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *levels.shape[::-1], 8, 3, 0, 0, 0),  # 8 bits, with a palette
        b"PLTE" + palette.astype(np.uint8).tobytes(),
        b"IDAT" + zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes()),  # a row starts with its filter, 0
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

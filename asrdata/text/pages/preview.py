"""A clip as a page shows it: a FLAC file to play, and pictures."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import soundfile

from asrdata.audio.decode import resample, select_channel, to_frames
from asrdata.audio.recording import Floats
from asrdata.text.pages.entry import Entry
from asrdata.text.pages.pictures import Picture, heat_map, spectrogram, timeline, waveform

_RATE = 16_000
_EXCERPT_SECONDS = 30


class Preview(NamedTuple):
    flac: bytes
    """Empty if there is nothing to play."""
    pictures: Sequence[Picture]
    most_seconds: float
    """A longer clip is cut off there."""

    @property
    def size(self) -> int:
        return len(self.flac) + sum(len(each.png) for each in self.pictures)


def preview(audio: Floats, rate: int, most_seconds: float) -> Preview:
    """Make the player and the spectrogram of `(T,)` or `(T, C)` samples."""
    mono = _playable(audio[: to_frames(most_seconds, rate)], rate)
    return Preview(_flac(mono), [spectrogram(mono)], most_seconds)


def with_spectrogram(entry: Entry) -> Preview | None:
    mono = _excerpt(entry)
    return None if mono is None else Preview(_flac(mono), [spectrogram(mono)], _EXCERPT_SECONDS)


def with_tensors(entry: Entry) -> Preview | None:
    """Make the player, and pictures of the waveform, the features and the segments that share one axis of time."""
    mono, pictures = _excerpt(entry), []
    seconds = entry.seconds or max((each.end for each in entry.speech), default=0)
    most_seconds = math.inf
    if mono is not None:
        pictures.append(waveform(mono))
        seconds, most_seconds = entry.audio.shape[-1] / entry.sample_rate, _EXCERPT_SECONDS
    if entry.features is not None and entry.features.ndim and entry.features.numel():
        frames = math.ceil(len(entry.features) * (most_seconds / seconds if seconds > most_seconds else 1))
        pictures.append(heat_map(_as_array(entry.features[:frames]).reshape(frames, -1)))
    if entry.speech:
        pictures.append(timeline(entry.speech, min(seconds, most_seconds)))
    return Preview(b"" if mono is None else _flac(mono), pictures, most_seconds) if pictures else None


def _excerpt(entry: Entry) -> Floats | None:
    audio, rate = entry.audio, entry.sample_rate
    if audio is None or not rate or not audio.numel() or audio.shape[-1] * _RATE < rate:  # not one sample to play
        return None
    return _playable(_as_array(audio[..., : to_frames(_EXCERPT_SECONDS, rate)]).T, rate)


def _as_array(tensor: Any) -> Floats:
    array: Floats = tensor.float().numpy(force=True)
    return array


def _playable(audio: Floats, rate: int) -> Floats:
    """In mono at 16 kHz, and within full scale."""
    finite = np.nan_to_num(audio, posinf=1, neginf=-1)
    return np.clip(resample(select_channel(finite, None) if finite.ndim > 1 else finite, rate, _RATE), -1, 1)


def _flac(mono: Floats) -> bytes:
    soundfile.write(flac := io.BytesIO(), mono, _RATE, format="FLAC")
    return flac.getvalue()

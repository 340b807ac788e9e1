"""MP3, which states its length only if it begins with a Xing or Info frame.

Without one libsndfile guesses from the first frame's bit rate, and reads no further than its guess.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import miniaudio
import numpy as np

from asrdata.audio.recording import Floats, Recording, check_size, damaged
from asrdata.audio.sndfile import SndFile
from asrdata.storage.blob import Blob

_SLACK = 4 * 1152
"""Frames by which a sound file's stated length may be off."""


def checked_mp3(file: SndFile) -> Recording:
    if _states_its_length(file.blob):
        file.slack = _SLACK
        return file
    try:
        frames = miniaudio.mp3_get_info(file.blob.read()).num_frames
    except miniaudio.DecodeError as error:
        raise damaged(f"the MP3 cannot be decoded: {error}") from error
    if frames > file.frames + _SLACK:
        return _LongerThanGuessed(file.blob, file.sample_rate, file.channels, frames)
    file.slack, file.frames = 2 * _SLACK, min(file.frames, frames + _SLACK)
    return file


@dataclass
class _LongerThanGuessed:
    blob: Blob
    sample_rate: int
    channels: int
    frames: int

    def read(self, start: int, count: int) -> Floats:
        check_size(self.frames * self.channels)
        samples = np.frombuffer(miniaudio.mp3_read_f32(self.blob.read()).samples, np.float32)
        return samples.reshape(-1, self.channels)[start : start + count].copy()


def _states_its_length(blob: Blob) -> bool:
    head, first_frame = blob.read(0, 10), 0
    if head[:3] == b"ID3":
        first_frame = 10 + sum(byte << 7 * i for i, byte in enumerate(reversed(head[6:])))
    return re.search(rb"Xing|Info", blob.read(first_frame, 64)) is not None

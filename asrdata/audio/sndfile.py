"""Every other format, through libsndfile, with the checks for cut files that it leaves out."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import soundfile

from asrdata.audio.recording import Floats, damaged, opened
from asrdata.storage.blob import Blob

_SKIP_FRAMES = 1 << 16
_OGG_PAGE_FRAMES = 255 * 2048

# libsndfile shortens a cut file's length to what is there, and says so only in its log.
_WRONG_SIZE = re.compile(r"^ *(?:SSND|Data Size|data|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M)
_OGG_START = re.compile(rb"OggS\0\x02\0{8}")
_SPHERE_FRAMES = re.compile(rb"sample_count -i (\d{1,18})")

# soundfile holds this lock while it opens a file, which a thread that reads ahead may be doing at a fork.
os.register_at_fork(after_in_child=lambda: setattr(soundfile.SoundFile, "_sf_error_lock", threading.Lock()))


@dataclass
class SndFile:
    blob: Blob
    sample_rate: int
    channels: int
    frames: int
    format: str
    """The container or, for Opus, the codec."""
    slack: int = 0
    """How many frames may be missing from a sound file."""

    @classmethod
    def open(cls, blob: Blob) -> SndFile:
        with _opened(blob) as file:
            _check_complete(file, blob)
            format = "OPUS" if file.subtype == "OPUS" else file.format
            return cls(blob, file.samplerate, file.channels, file.frames, format)

    def read(self, start: int, count: int) -> Floats:
        with _opened(self.blob) as file:
            if not file.seekable():  # GSM and other telephone codecs
                for done in range(0, start, _SKIP_FRAMES):
                    file.read(min(start - done, _SKIP_FRAMES), dtype="int16")
                early = 0
            else:  # a seek into the last page of a Vorbis file misses, so that page is approached from before
                early = start - min(start, max(file.frames - _OGG_PAGE_FRAMES, 0)) if file.subtype == "VORBIS" else 0
                if file.seek(start - early) > file.frames:
                    raise damaged("the audio is damaged: seeking went past its end")
            samples: Floats = file.read(early + count, dtype="float32", always_2d=True)
            samples = samples[early:].copy() if early else samples
            if count - len(samples) > self.slack:
                raise damaged(f"the audio is cut or damaged: {len(samples):,} of {count:,} frames decode")
            if file.format == "OGG":
                _check_complete(file, self.blob)  # a hole is logged when it is reached
                if count == self.frames and is_chained(self.blob):
                    raise damaged("it holds several Ogg streams, of which only the first would be read; re-encode it")
            if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(samples).all():
                raise damaged("the audio holds NaN or infinite samples")
            return samples


def is_chained(ogg: Blob) -> bool:
    return len(_OGG_START.findall(ogg.read())) > 1


def _check_complete(file: soundfile.SoundFile, blob: Blob) -> None:
    log = file.extra_info
    if file.format == "OGG":  # some muxers never mark the end, but only a cut leaves part of a page
        cut = ("lacks an end-of-stream" in log and "Junk after" in log) or "reports a hole" in log
    elif file.format == "NIST":
        promised = _SPHERE_FRAMES.search(blob.read(0, 1024))
        cut = promised is not None and int(promised[1]) > file.frames
    else:  # WAV has been checked already, by code that knows its placeholder sizes
        cut = not file.format.startswith("WAV") and any(int(a) > int(b) for a, b in _WRONG_SIZE.findall(log))
    if cut:
        raise damaged(f"the {file.format} file is cut or damaged")


@contextmanager
def _opened(blob: Blob) -> Iterator[soundfile.SoundFile]:
    try:
        with opened(blob) as stream, soundfile.SoundFile(stream) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise damaged(f"the audio cannot be decoded: {error.error_string}") from error

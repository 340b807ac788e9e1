"""Resampling and re-encoding a recording, a few seconds at a time, to the same bytes in every run."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

import numpy as np
import soundfile
import soxr
from msgspec import Meta

from asrdata.audio.decode import open_recording
from asrdata.audio.ogg import checksum
from asrdata.audio.recording import Floats, Recording, damaged, empty, opened
from asrdata.errors import ConfigError, DataError
from asrdata.jobs.pack.names import HEAD_BYTES, format_of
from asrdata.storage.blob import Blob, FileBlob
from asrdata.validation import Checked

_CHUNK_BYTES = 4 << 20
_CHUNK_FRAMES = 1 << 21
_OPUS_RATES = 8_000, 12_000, 16_000, 24_000, 48_000
_OVER_16_BITS = "PCM_24", "PCM_32", "FLOAT", "DOUBLE"
_OGG_HEADER_BYTES = 27
_NEMO_EXTENSIONS = frozenset(("opus", *map(str.lower, soundfile.available_formats())))


@dataclass(frozen=True)
class Decoded:
    """A `Recording` that is in memory."""

    samples: Floats
    sample_rate: int

    @property
    def frames(self) -> int:
        return len(self.samples)

    @property
    def channels(self) -> int:
        return int(self.samples.shape[1])

    def read(self, start: int, count: int) -> Floats:
        return self.samples[start : start + count]


@dataclass(frozen=True)
class Encoding(Checked):
    codec: Literal["flac", "opus"] | None = None
    sample_rate: Annotated[int, Meta(ge=1_000, le=384_000)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.codec == "opus" and self.sample_rate not in (None, *_OPUS_RATES):
            raise ConfigError(f"Opus has only the sample rates {', '.join(map(str, _OPUS_RATES))}")

    def apply(self, blob: Blob, spare: Path) -> tuple[Blob, int | None]:
        """Return the file encoded anew at `spare` and its sample rate, or `(blob, None)` if it needs no change."""
        blob = blob.for_reading(whole=True)
        if self == Encoding():
            return blob, None
        recording = open_recording(blob)
        codec = format_of(blob.read(0, HEAD_BYTES))
        if self.codec in (None, codec) and self.sample_rate in (None, recording.sample_rate):
            return blob, None
        return self.convert(blob, spare)

    def convert(self, blob: Blob, spare: Path) -> tuple[Blob, int]:
        recording = open_recording(blob)
        with open(spare, "w+b") as file:
            return FileBlob(str(spare)), self.write(recording, file, _bits(blob))

    def write(self, recording: Recording | Decoded, file: BinaryIO, bits: int = 16) -> int:
        """Encode a recording as FLAC, or as Opus if that is asked for, and return the sample rate."""
        rate, opus = self.sample_rate or recording.sample_rate, self.codec == "opus"
        if opus:
            rate = next((each for each in _OPUS_RATES if each >= rate), _OPUS_RATES[-1])
        format, subtype = ("OGG", "OPUS") if opus else ("FLAC", f"PCM_{bits}")
        guarded = _Guarded(file)
        try:
            with soundfile.SoundFile(guarded, "w", rate, recording.channels, subtype, format=format) as encoder:
                for samples in _resampled(recording, rate):
                    encoder.write(samples if opus else _whole_numbers(samples, bits))
                if not encoder.frames:
                    raise empty("the audio has no samples")
        except soundfile.LibsndfileError as error:
            cause = f"{recording.channels} channel(s) at {rate} Hz cannot be encoded as {format}: {error.error_string}"
            raise DataError(cause, reason="cannot be encoded") from error
        finally:
            if guarded.error:
                raise guarded.error
        if opus:
            _fix_serial_number(file)
        return rate


def nemo_opens(blob: Blob, extension: str) -> bool:
    """NeMo's classic reader goes by a member's extension, and both of its readers hand the bytes to soundfile."""
    if extension in _NEMO_EXTENSIONS:
        with suppress(soundfile.LibsndfileError), opened(blob) as stream, soundfile.SoundFile(stream) as file:
            return bool(file.frames)
    return False


def chunks(blob: Blob) -> Iterator[bytes]:
    return (blob.read(start, _CHUNK_BYTES) for start in range(0, blob.size, _CHUNK_BYTES))


class _Guarded:
    """A file that keeps a write error for later, since an exception cannot pass through a C library."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        self._attempt(self._file.write, data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        self._attempt(self._file.seek, offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def _attempt(self, call: Any, *arguments: object) -> None:
        try:
            call(*arguments)
        except OSError as error:
            self.error = error


def _resampled(recording: Recording | Decoded, rate: int) -> Iterator[Floats]:
    stream = rate != recording.sample_rate and soxr.ResampleStream(recording.sample_rate, rate, recording.channels)
    for start in range(0, recording.frames, _CHUNK_FRAMES):
        samples = np.ascontiguousarray(recording.read(start, min(_CHUNK_FRAMES, recording.frames - start)))
        if not np.isfinite(samples).all():
            raise damaged("the audio holds NaN or infinite samples")
        yield stream.resample_chunk(samples, last=start + _CHUNK_FRAMES >= recording.frames) if stream else samples


def _whole_numbers(samples: Floats, bits: int) -> Any:
    """Convert to integers with the scale that decoding uses, so that audio of that many bits is kept exactly."""
    scale = 2 ** (bits - 1)
    return np.rint(samples * scale).clip(-scale, scale - 1).astype(np.int32) << (32 - bits)


def _bits(blob: Blob) -> int:
    with suppress(soundfile.LibsndfileError), opened(blob) as file:
        if soundfile.info(file).subtype in _OVER_16_BITS:
            return 24
    return 16


def _fix_serial_number(file: BinaryIO) -> None:
    """Replace the Ogg serial number, which libsndfile draws at random, in every page, and renew the checksums."""
    file.seek(0)
    while page := bytearray(file.read(_OGG_HEADER_BYTES)):
        page += (sizes := file.read(page[-1])) + file.read(sum(sizes))
        struct.pack_into("<I", page, 14, 1)
        page[22:26] = checksum(bytes(page))
        file.seek(-len(page), io.SEEK_CUR)
        file.write(page)

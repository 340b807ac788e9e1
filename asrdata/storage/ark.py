"""Audio in Kaldi's archives. A script gives only where an entry starts, so its length comes from its first bytes."""

from __future__ import annotations

from asrdata.errors import DataError
from asrdata.storage.blob import Blob, Slice
from asrdata.storage.table import unsupported

_AUDIO = b"AUDIO"
"""The mark of kaldiio, which ESPnet writes with. After it come the width of a length, that length, and a file."""
_HEAD_BYTES = 16


def ark_entry(ark: Blob, position: int) -> Slice:
    """The audio file that is stored at a position."""
    size = ark.size
    if position >= size:
        raise _damaged(f"the ark is cut: it has only {size:,} bytes")
    head = ark.read(position, _HEAD_BYTES)
    if head[:4] in (b"RIFF", b"RIFX"):
        start, length = position, 8 + int.from_bytes(head[4:8], "little" if head[:4] == b"RIFF" else "big")
    elif head.startswith(_AUDIO):
        first = len(_AUDIO) + 1
        end = first + int.from_bytes(head[len(_AUDIO) : first], "little")
        start, length = position + end, int.from_bytes(head[first:end], "little")
    elif head.startswith((b"\0B", b"NPY", b"PKL")):
        raise unsupported("an entry that is a matrix or an array", "wav.scp must name audio")
    elif head.startswith(b"fLaC"):
        raise unsupported("FLAC with no length before it", 'write it with kaldiio\'s write_function="soundfile"')
    else:
        raise _damaged(f"no audio starts there, but {head!r}. The offset may be that of another ark")
    if start + length > size:
        raise _damaged(f"the ark is cut: the entry ends at byte {start + length:,}, and the file at {size:,}")
    return Slice(ark, start, length)


def _damaged(cause: str) -> DataError:
    return DataError(cause, reason="damaged audio")

"""Finding the frames of a FLAC without decoding them."""

from __future__ import annotations

from collections.abc import Iterator

from asrdata.audio.recording import damaged
from asrdata.storage.blob import Blob

_PROBE_BYTES = 48 << 10
_MOST_PROBES = 20
_MOST_BLOCKS = 100
_HEADER_BYTES = 16
_SYNC = b"\xff\xf8"


def first_frame(blob: Blob) -> int:
    """The position in bytes after the blocks of metadata."""
    start = 4
    for _ in range(_MOST_BLOCKS):
        header = blob.read(start, 4)
        start += 4 + int.from_bytes(header[1:], "big")
        if header[:1] >= b"\x80":
            break
    return start


def _crc_table() -> bytes:
    table = list(range(256))
    for _ in range(8):
        table = [(value << 1 ^ (7 if value & 0x80 else 0)) & 0xFF for value in table]
    return bytes(table)


_CRC = _crc_table()


class FrameFinder:
    """Finds frames by number, in a read or two, in a stream whose `count` frames have one size.

    Audio may look like a frame's header, so callers must verify the result.
    """

    def __init__(self, blob: Blob, count: int) -> None:
        self._blob, start = blob, first_frame(blob)
        first = blob.read(start, _HEADER_BYTES)
        # The first frame must have the number 0, or libsndfile would seek to the wrong place too.
        if first[:2] == _SYNC and _frame_number(first.ljust(_HEADER_BYTES)):
            raise damaged("the FLAC was cut out of a longer one, whose frame numbers it still has; re-encode it")
        self._opening = first[:3]  # the sync code, the frame size and the rate: only the last frame's differ
        self._offsets = {0: start, count: blob.size}

    def offset(self, number: int) -> int | None:
        """The position in bytes of any frame but the last. `count` stands for the end of the stream."""
        offsets = self._offsets
        for _ in range(_MOST_PROBES):
            if number in offsets or len(self._opening) < 3:
                break
            low, high = max(n for n in offsets if n < number), min(n for n in offsets if n > number)
            guess = offsets[low] + (offsets[high] - offsets[low]) * (number - low) // (high - low)
            for found, offset in self._headers(max(guess - _PROBE_BYTES // 2, offsets[low])):
                if low < found < high and offsets[low] < offset < offsets[high]:
                    offsets[found] = offset
        return offsets.get(number)

    def _headers(self, start: int) -> Iterator[tuple[int, int]]:
        data, at = self._blob.read(start, _PROBE_BYTES), -1
        while (at := data.find(self._opening, at + 1, -_HEADER_BYTES)) >= 0:
            if (number := _frame_number(data[at : at + _HEADER_BYTES])) is not None:
                yield number, start + at


def _frame_number(header: bytes) -> int | None:
    """The frame's number, which is coded as in UTF-8, if the header's checksum holds."""
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, end = header[4] & 0x7F >> ones, 4 + max(ones, 1)
    for byte in header[5:end]:
        number = number << 6 | byte & 0x3F
    end += {6: 1, 7: 2}.get(header[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)
    crc = 0
    for byte in header[: end + 1]:
        crc = _CRC[crc ^ byte]
    return None if crc else number

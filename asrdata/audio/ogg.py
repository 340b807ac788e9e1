"""Ogg's pages and packets (RFC 3533), for files that hold one audio stream."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.recording import Unsupported
from asrdata.storage.blob import Blob

Integers = NDArray[np.int64]

_CAPTURE = b"OggS\0"
_HEADER = struct.Struct("<5sBqII4sB")
_CHECKSUM = slice(22, 26)
_CONTINUED, _FIRST, _LAST = 1, 2, 4
_FULL = 255
"""The size of a segment after which its packet goes on."""
_MOST_PAGE_BYTES = _HEADER.size + 255 + 255 * _FULL
_READ_BYTES = 1 << 16
_WALK_BYTES = 1 << 15
"""A search ends this close to its page."""
_MOST_PROBES = 64
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    start: int
    end: int
    flags: int
    position: int
    """The granule position: the codec's time at the end of the last packet that ends here."""
    serial: int
    number: int
    lacing: bytes
    """The sizes of the body's segments."""
    body: bytes

    @property
    def packets(self) -> int:
        """How many end on this page."""
        return len(self.lacing) - self.lacing.count(_FULL)

    @property
    def is_unfinished(self) -> bool:
        """Whether its last packet goes on in the next page."""
        return self.lacing[-1] == _FULL

    @property
    def is_last(self) -> bool:
        return bool(self.flags & _LAST)


class Packets(NamedTuple):
    data: NDArray[np.uint8]
    starts: Integers
    sizes: Integers


def packets_of(pages: Sequence[Page], *, skip: int = 0) -> Packets:
    """Return the packets that end on these consecutive pages, without the first `skip`."""
    lacing = np.frombuffer(b"".join(page.lacing for page in pages), np.uint8)
    ends = np.cumsum(lacing, dtype=np.int64)[lacing < _FULL]
    starts = np.concatenate(([0], ends[:-1]))
    data = np.frombuffer(b"".join(page.body for page in pages), np.uint8)
    return Packets(data, starts[skip:], (ends - starts)[skip:])


def checksum(page: bytes) -> bytes:
    """Compute the four bytes that belong in a page's checksum field."""
    blank = page[: _CHECKSUM.start] + bytes(4) + page[_CHECKSUM.stop :]
    # Ogg's checksum is zlib's with the bits in the other order, and without its two inversions.
    mirrored = zlib.crc32(blank.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_MIRRORED)


class Stream:
    """Reads pages and checks them. Anything but an unbroken run of one stream's pages raises `Unsupported`."""

    def __init__(self, blob: Blob) -> None:
        self.size = blob.size
        self._blob, self._held, self._held_start = blob, b"", 0
        self.first = self._page_at(0)

    def pages_after(self, page: Page) -> Iterator[Page]:
        while not page.is_last and page.end < self.size:
            previous, page = page, self._page_at(page.end)
            self._check_belongs(page)
            if page.number != previous.number + 1 or bool(page.flags & _CONTINUED) != previous.is_unfinished:
                raise Unsupported
            yield page

    def page_before(self, position: int, low: Page, last_position: int) -> Page:
        """Find the last page that ends a packet before `position`. `low` is one that does."""
        high_start, high_position = self.size, last_position
        for probe in range(_MOST_PROBES):
            span = high_start - low.end
            if span <= _WALK_BYTES:
                break
            # Guess from the bit rate, but halve on every third probe, in case that is far from constant.
            ahead = span // 2 if probe % 3 == 2 else span * (position - low.position) // (high_position - low.position)
            if ahead <= _WALK_BYTES:
                break
            guess = low.end + ahead - _WALK_BYTES // 2
            page = self._timed_page_from(guess)
            if page is None:
                high_start = guess
            elif page.number <= low.number or not low.position < page.position <= last_position:
                raise Unsupported
            elif page.position < position:
                low = page
            else:
                high_start, high_position = guess, page.position
        for page in self.pages_after(low):
            if page.packets:
                if page.position >= position:
                    return low
                low = page
        raise Unsupported

    def _timed_page_from(self, start: int) -> Page | None:
        """Find the first page from `start` on that ends a packet, or None at the end of the file."""
        for place in range(start, min(start + _MOST_PAGE_BYTES, self.size), _WALK_BYTES):
            found = self._read(place, _WALK_BYTES + len(_CAPTURE)).find(_CAPTURE)
            if found >= 0:
                page = self._page_at(place + found)
                self._check_belongs(page)
                return page if page.packets else next((each for each in self.pages_after(page) if each.packets), None)
        if start + _MOST_PAGE_BYTES < self.size:
            raise Unsupported
        return None

    def _check_belongs(self, page: Page) -> None:
        if page.serial != self.first.serial or page.flags & _FIRST:
            raise Unsupported

    def _page_at(self, start: int) -> Page:
        header = self._read(start, _HEADER.size)
        if len(header) < _HEADER.size:
            raise Unsupported
        capture, flags, position, serial, number, stated_checksum, segments = _HEADER.unpack(header)
        if capture != _CAPTURE or not segments:
            raise Unsupported
        lacing = self._read(start + _HEADER.size, segments)
        body_start = _HEADER.size + segments
        size = body_start + sum(lacing)
        page = self._read(start, size)
        if len(page) < size or checksum(page) != stated_checksum:
            raise Unsupported
        return Page(start, start + size, flags, position, serial, number, lacing, page[body_start:])

    def _read(self, start: int, size: int) -> bytes:
        """Return up to `size` bytes. The blob is read in larger parts, as each read may go to a server."""
        held_end = self._held_start + len(self._held)
        if start < self._held_start or min(start + size, self.size) > held_end:
            self._held, self._held_start = self._blob.read(start, max(size, _READ_BYTES)), start
        return self._held[start - self._held_start : start - self._held_start + size]

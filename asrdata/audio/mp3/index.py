"""An index of where the frames of an MP3 are."""

from __future__ import annotations

import functools
import os
import re
import zlib
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrdata.audio.mp3.standard import KBITS
from asrdata.audio.sndfile import SndFile
from asrdata.storage.blob import Blob, FileBlob, Slice
from asrdata.storage.drivers.signatures import unsigned
from asrdata.storage.index import CannotStore, Slot, Store
from asrdata.storage.ranges import Ranges

_INDEX_VERSION = 1
_BLOCK_FRAMES = 1024
_STORED_SECONDS = 60
"""A shorter file is scanned in about a millisecond, and a corpus may have millions of them."""
_REMEMBERED_FILES = 256
_RUN_FRAMES = 4
_THIRD_BYTES = re.escape(bytes(byte for byte in range(0x10, 0xF0) if byte & 0x0C != 0x0C))
_HEADER = re.compile(rb"\xff(?=[\xe2\xe3\xf2\xf3\xfa\xfb][%s])" % _THIRD_BYTES)


class FrameIndex(NamedTuple):
    """Where the whole frames are, in compressed blocks, of which a read takes only its own."""

    frames: int
    gapless: bool
    blocks: Callable[[Sequence[int]], list[bytes]]

    def places(self, first: int, last: int) -> dict[int, tuple[int, int]]:
        """The start and the end of each of these frames, by its number."""
        numbers = range(first // _BLOCK_FRAMES, -(-last // _BLOCK_FRAMES))
        steps = (np.frombuffer(zlib.decompress(block), "<i8") for block in self.blocks(numbers))
        places = np.concatenate(list(map(np.cumsum, steps))).reshape(-1, 2)[first % _BLOCK_FRAMES :][: last - first]
        return dict(enumerate(places.tolist(), first))


def frame_samples(sample_rate: int) -> int:
    return 1152 if sample_rate >= 32_000 else 576


def frame_bytes(header: bytes, sample_rate: int) -> int:
    """The length of a frame, from its first three bytes."""
    kbits = KBITS[sample_rate < 32_000][header[2] >> 4]
    return 125 * frame_samples(sample_rate) * kbits // sample_rate + (header[2] >> 1 & 1)


def first_frame(data: bytes) -> int | None:
    """Where the first run of Layer III frames begins. One header alone may be there by chance."""
    starts = (header.start() for header in _HEADER.finditer(data))
    return next((start for start in starts if has_frames(data, start, _RUN_FRAMES)), None)


def has_frames(data: bytes, start: int, count: int) -> bool:
    """Whether so many Layer III frames of one sample rate follow each other from `start`, or fewer end the data."""
    rates = set()
    for number in range(count):
        if not _HEADER.match(data, start):
            return number > 1 and start == len(data)
        rates.add(rate := _sample_rate(header := data[start : start + 3]))
        start += frame_bytes(header, rate)
    return len(rates) == 1


def _sample_rate(header: bytes) -> int:
    divisor = {3: 1, 2: 2, 0: 4}[header[1] >> 3 & 3]
    return (44_100, 48_000, 32_000)[header[2] >> 2 & 3] // divisor


def frame_index(file: SndFile) -> FrameIndex:
    """The index of a long file is stored. That of a short one, or one that cannot be stored, is remembered."""
    blob, size = file.blob, file.blob.size
    samples = [zlib.crc32(blob.read(max(start, 0), 4096)) for start in (0, size // 2, size - 4096)]
    place, version = _whereabouts(blob)
    remembered = _remembered((size, *samples, place, version))
    if remembered:
        return remembered[0]
    scanned = functools.cache(lambda: _scan(blob, file.sample_rate))

    def build(store: Store, work: Path) -> dict[str, Any]:
        index = scanned()
        for block in index.blocks(range(-(-index.frames // _BLOCK_FRAMES))):
            store(block)
        return {"frames": index.frames, "gapless": index.gapless}

    if file.frames > _STORED_SECONDS * file.sample_rate:
        with suppress(CannotStore):
            slot = Slot(("mp3 frames", _INDEX_VERSION, place, size, samples), (), lambda: version)
            stored = slot.open(build)
            if version or stored.summary["gapless"]:  # else it may be of a damaged copy, which has since been mended
                return FrameIndex(stored.summary["frames"], stored.summary["gapless"], stored.blocks)
    remembered.append(scanned())
    return remembered[0]


@functools.lru_cache(_REMEMBERED_FILES)
def _remembered(key: object) -> list[FrameIndex]:
    """A list for the index of one file. Threads can share it without a lock, which a fork could leave held."""
    return []


def _whereabouts(blob: Blob) -> tuple[object, object]:
    """Where some bytes lie, and what changes when they do. Bytes that do not tell are known by samples alone."""
    if isinstance(blob, Slice):
        place, version = _whereabouts(blob.whole)
        return place and (place, blob.start), version
    if isinstance(blob, Ranges):
        return unsigned(blob.url), tuple(blob.status)
    if isinstance(blob, FileBlob):
        for path in filter(None, (blob.path, blob.fallback)):
            with suppress(OSError):
                return os.path.abspath(path), ((found := os.stat(path)).st_mtime_ns, found.st_ctime_ns)
    return None, None


def _scan(blob: Blob, sample_rate: int) -> FrameIndex:
    data, edges = blob.read(), array("q")
    headers = (  # that can follow this file's first
        bytes((0xFF, data[1] & 0xFE | protected, rate << 4 | data[2] & 0x0C | flags))
        for rate in range(1, 15)
        for protected in (0, 1)
        for flags in range(4)
    )
    lengths = {header: frame_bytes(header, sample_rate) for header in headers}
    position = end = 0
    while 0 <= position < len(data):
        length = lengths.get(data[position : position + 3], 0)
        following = position + length
        # After junk, a header counts only if another follows it.
        if length and following <= len(data) and (position == end or data[following : following + 3] in lengths):
            edges.append(position)
            edges.append(following)
            position = end = following
        else:
            position = data.find(b"\xff", position + 1)
    return _compressed(edges)


def _compressed(edges: array[int]) -> FrameIndex:
    """The index of frames, from the start and the end of each. A block holds the steps between those."""
    parts = (edges[start : start + 2 * _BLOCK_FRAMES] for start in range(0, len(edges), 2 * _BLOCK_FRAMES))
    blocks = [zlib.compress(np.diff(part, prepend=0).astype("<i8").tobytes(), 1) for part in parts]
    gapless = bool(edges) and edges[0] == 0 and edges[1:-1:2] == edges[2::2]
    return FrameIndex(len(edges) // 2, gapless, lambda numbers: [blocks[number] for number in numbers])

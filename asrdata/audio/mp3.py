"""MP3, with an index of its frames where libsndfile falls short.

libsndfile finds an offset by scanning up to it. And unless a Xing or Info frame states the length, it guesses
one from the first frame's bit rate and reads no further.
"""

from __future__ import annotations

import functools
import os
import re
import zlib
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import miniaudio
import numpy as np

from asrdata.audio.recording import Floats, Recording, damaged
from asrdata.audio.sndfile import SndFile
from asrdata.storage.blob import Blob, FileBlob, Slice
from asrdata.storage.drivers.signatures import unsigned
from asrdata.storage.index import CannotStore, Slot, Store
from asrdata.storage.ranges import Ranges

_KBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_LAYER_3 = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef]")
_TAG, _TAG_END = re.compile(rb"Xing|Info"), 44
_DECODER_DELAY = 529
_RESERVOIR_BYTES = 2048
"""A frame may keep its data in those before it. This is well beyond the 511 bytes allowed, which exclude headers."""
_ORPHAN_FRAMES = 12
_SLACK = 4 * 1152
"""Samples by which a sound file's stated length may be off."""
_INDEX_VERSION = 1
_BLOCK_FRAMES = 1024
_BEHIND = 128
"""More frames than a read ever goes back: the reservoir, in the shortest frames there are, and the overlap."""
_STORED_SECONDS = 60
"""A shorter file is scanned in about a millisecond, and a corpus may have millions of them."""
_REMEMBERED_FILES = 256


class _Index(NamedTuple):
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


@dataclass
class Mp3:
    file: SndFile
    sample_rate: int
    channels: int
    frames: int
    lead: int
    """Samples at the start of the MP3 frames that are not audio."""
    regular: bool = True
    """libsndfile can read it whole."""

    def read(self, start: int, count: int) -> Floats:
        if start == 0 and self.regular:
            return self.file.read(start, count)
        index, size = _index(self.file), _frame_samples(self.sample_rate)
        begin, end = start + self.lead, start + self.lead + count
        last = min(-(-end // size), index.frames)
        if end - last * size > _SLACK or begin >= last * size:
            raise damaged(f"the MP3 is cut: it ends at {(last * size - self.lead) / self.sample_rate:g} s")
        first = needed = max(begin // size - 2, 0)  # frames overlap
        places = index.places(max(needed - _BEHIND, 0), last)
        while first and places[needed][0] - places[first][0] < _RESERVOIR_BYTES:
            first -= 1
        first = max(min(first, last - 12), 0)  # the decoder wants a run of frames to lock on to
        base = places[first][0]
        data = self.file.blob.read(base, places[last - 1][1] - base)
        frames = b"".join(data[places[n][0] - base : places[n][1] - base] for n in range(first, last))
        try:  # without a tag, by which the decoder would trim its output
            decoded = miniaudio.mp3_read_f32(_TAG.sub(bytes(4), frames[:_TAG_END]) + frames[_TAG_END:])
        except miniaudio.DecodeError as error:
            raise damaged(f"the MP3 cannot be decoded: {error}") from error
        samples = np.frombuffer(decoded.samples, np.float32).reshape(-1, self.channels)
        origin = last * size - len(samples)  # the first frames give nothing if their data lies further back
        if origin > begin and not first and origin <= _ORPHAN_FRAMES * size:  # the file was cut out of a longer one
            samples, origin = np.pad(samples, ((origin, 0), (0, 0))), 0
        if origin > begin:
            raise damaged("the MP3 is damaged: some of its frames do not decode")
        return samples[begin - origin : end - origin].copy()


def open_mp3(file: SndFile) -> Recording:
    head = file.blob.read(0, 4096)
    if not (frame := _LAYER_3.match(head)):  # layer 1 or 2, or a free bit rate
        file.slack = file.frames
        return file
    file.slack, size = _SLACK, _frame_samples(file.sample_rate)
    tag = _TAG.search(head[frame.end() : _TAG_END])
    at = frame.end() + tag.end() + 4 if tag else 0
    if not tag or not head[at - 1] & 1:  # no count of frames
        return _counted(file, lead=size if tag else 0)
    flags, stated_bytes = head[at - 1], int.from_bytes(head[at + 4 : at + 8], "big")
    at += sum(length for bit, length in enumerate((4, 4, 100, 4)) if flags >> bit & 1)
    encoder_delay = int.from_bytes(head[at + 21 : at + 23], "big") >> 4 if head[at : at + 1] != b"\0" else 0
    lead = size + encoder_delay + _DECODER_DELAY
    may_be_joined = flags & 2 and file.blob.size > stated_bytes + 1024
    if may_be_joined and (counted := _counted(file, lead)).frames > file.frames + _SLACK:
        return counted
    return Mp3(file, file.sample_rate, file.channels, file.frames, lead)


def _counted(file: SndFile, lead: int) -> Mp3:
    index = _index(file)
    frames = max(index.frames * _frame_samples(file.sample_rate) - lead, 0)
    return Mp3(file, file.sample_rate, file.channels, frames, lead, regular=index.gapless and frames <= file.frames)


def _frame_samples(sample_rate: int) -> int:
    return 1152 if sample_rate >= 32_000 else 576


def _index(file: SndFile) -> _Index:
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
                return _Index(stored.summary["frames"], stored.summary["gapless"], stored.blocks)
    remembered.append(scanned())
    return remembered[0]


@functools.lru_cache(_REMEMBERED_FILES)
def _remembered(key: object) -> list[_Index]:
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


def _scan(blob: Blob, sample_rate: int) -> _Index:
    data, edges = blob.read(), array("q")
    kbits, bytes_per_kbit = _KBITS[sample_rate >= 32_000], 125 * _frame_samples(sample_rate)
    lengths = {  # of the frames that can follow this file's first, by their first three bytes
        bytes((0xFF, data[1] & 0xFE | protected, rate << 4 | data[2] & 0x0C | padded << 1 | private)): (
            bytes_per_kbit * kbits[rate] // sample_rate + padded
        )
        for rate in range(1, 15)
        for protected in (0, 1)
        for padded in (0, 1)
        for private in (0, 1)
    }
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


def _compressed(edges: array[int]) -> _Index:
    """The index of frames, from the start and the end of each. A block holds the steps between those."""
    parts = (edges[start : start + 2 * _BLOCK_FRAMES] for start in range(0, len(edges), 2 * _BLOCK_FRAMES))
    blocks = [zlib.compress(np.diff(part, prepend=0).astype("<i8").tobytes(), 1) for part in parts]
    gapless = bool(edges) and edges[0] == 0 and edges[1:-1:2] == edges[2::2]
    return _Index(len(edges) // 2, gapless, lambda numbers: [blocks[number] for number in numbers])

"""MP3, with an index of its frames where libsndfile falls short.

libsndfile finds an offset by scanning up to it. And unless a Xing or Info frame states the length, it guesses
one from the first frame's bit rate and reads no further.
"""

from __future__ import annotations

import re
from array import array
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import miniaudio
import numpy as np

from asrdata.audio.recording import Floats, Recording, damaged
from asrdata.audio.sndfile import SndFile
from asrdata.storage.blob import Blob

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
_INDEX_ENTRIES = 4_000_000
"""Over all the files that a process remembers: 40 MB, or some 30 hours."""


class _Index(NamedTuple):
    starts: array[int]
    lengths: array[int]


_indexes: OrderedDict[object, _Index] = OrderedDict()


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
        (starts, lengths), size = _index(self.file), _frame_samples(self.sample_rate)
        begin, end = start + self.lead, start + self.lead + count
        last = min(-(-end // size), len(starts))
        if end - last * size > _SLACK or begin >= last * size:
            raise damaged(f"the MP3 is cut: it ends at {(last * size - self.lead) / self.sample_rate:g} s")
        first = needed = max(begin // size - 2, 0)  # frames overlap
        while first and starts[needed] - starts[first] < _RESERVOIR_BYTES:
            first -= 1
        first = max(min(first, last - 12), 0)  # the decoder wants a run of frames to lock on to
        base = starts[first]
        data = self.file.blob.read(base, starts[last - 1] + lengths[last - 1] - base)
        frames = b"".join(data[starts[n] - base : starts[n] - base + lengths[n]] for n in range(first, last))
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
    starts, lengths = _index(file)
    frames = max(len(starts) * _frame_samples(file.sample_rate) - lead, 0)
    gapless = bool(starts) and starts[-1] + lengths[-1] == sum(lengths)
    return Mp3(file, file.sample_rate, file.channels, frames, lead, regular=gapless and frames <= file.frames)


def _frame_samples(sample_rate: int) -> int:
    return 1152 if sample_rate >= 32_000 else 576


def _index(file: SndFile) -> _Index:
    """Where the whole frames are. A file is known again by samples of its bytes."""
    blob, size = file.blob, file.blob.size
    key = size, *(hash(blob.read(max(start, 0), 4096)) for start in (0, size // 2, size - 4096))
    index = _indexes[key] = _indexes.pop(key) if key in _indexes else _scan(blob, file.sample_rate)
    while len(_indexes) > 1 and (
        len(_indexes) > 256 or sum(len(each.starts) for each in _indexes.values()) > _INDEX_ENTRIES
    ):
        _indexes.popitem(last=False)
    return index


def _scan(blob: Blob, sample_rate: int) -> _Index:
    data, index = blob.read(), _Index(array("q"), array("H"))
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
            index.starts.append(position)
            index.lengths.append(length)
            position = end = following
        else:
            position = data.find(b"\xff", position + 1)
    return index

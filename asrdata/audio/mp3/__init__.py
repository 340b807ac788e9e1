"""MP3. Our kernel decodes the common shapes. libsndfile decodes the rest, or dr_mp3 where libsndfile falls short.

libsndfile finds an offset by scanning up to it. And unless a Xing or Info frame states the length, it guesses
one from the first frame's bit rate and reads no further. An index of the frames makes up for both.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import miniaudio
import numpy as np

from asrdata.audio.mp3.index import frame_bytes, frame_index, frame_samples
from asrdata.audio.recording import Floats, Recording, damaged
from asrdata.audio.sndfile import SndFile
from asrdata.native import load_kernels

_LAYER_3 = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef]")
_TAG, _TAG_END = re.compile(rb"Xing|Info"), 44
_DECODER_DELAY = 529
_RESERVOIR_BYTES = 2048
"""A frame may keep its data in those before it. This is well beyond the 511 bytes allowed, which exclude headers."""
_ORPHAN_FRAMES = 12
_SLACK = 4 * 1152
"""Samples by which a sound file's stated length may be off."""
_BEHIND = 128
"""More frames than a read ever goes back: the reservoir, in the shortest frames there are, and the overlap."""


class _Run(NamedTuple):
    """Whole frames, end to end, that hold a stretch of audio."""

    data: bytes
    first: int
    """The number of the first frame."""
    needed: int
    """The first frame that the audio depends on. Those before it lend it their bytes."""
    last: int
    """The number of the frame after them."""
    is_doubtful: bool
    """Whether frames may be missing, or libsndfile may take other samples to be the audio."""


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
    agreed: bool = True
    """libsndfile takes the same samples to be the audio."""
    _refused: _Run | None = None
    """What the kernel last gave up on, so that `read` does not try it again after `read_resampled`."""

    def read(self, start: int, count: int) -> Floats:
        run = self._run(start, count)
        if (subbands := self._subbands(run)) is None:
            return self.file.read(start, count) if self._is_plain(start) else self._by_dr_mp3(run, start, count)
        for channel in subbands:
            load_kernels("asrdata.audio.mp3.synthesis").synthesise(channel)
        if not self._is_plain(start):  # as dr_mp3 does, which has 16 bits
            subbands.clip(-1, 1, out=subbands)
        return subbands.T[self._place(run, start) :][:count]

    def read_resampled(self, start: int, count: int, rate: int, to_mono: Callable[[Floats], Floats]) -> Floats | None:
        """One channel at a lower rate, sooner than by `read` and soxr. None if there is no such short cut."""
        resampling = self._is_plain(start) and load_kernels("asrdata.audio.mp3.resampling")
        if not resampling or not resampling.suits(count, self.sample_rate, rate):
            return None
        run = self._run(start, count)
        begin, subbands = self._place(run, start), self._subbands(run)
        if subbands is None or begin + count > subbands.shape[1]:
            return None
        resampled: Floats = resampling.resample(to_mono(subbands.T), begin, count, self.sample_rate, rate)
        return resampled

    def _is_plain(self, start: int) -> bool:
        return start == 0 and self.regular

    def _place(self, run: _Run, start: int) -> int:
        """Where a sample is among those of the run."""
        return start + self.lead - run.first * frame_samples(self.sample_rate)

    def _subbands(self, run: _Run) -> Floats | None:
        if run.is_doubtful or run == self._refused or not (kernel := load_kernels("asrdata.audio.mp3.kernel")):
            return None
        out = np.empty((self.channels, (run.last - run.first) * frame_samples(self.sample_rate)), np.float32)
        if kernel.decode(run.data, run.needed - run.first, self.sample_rate, out):
            return out
        self._refused = run
        return None

    def _run(self, start: int, count: int) -> _Run:
        size, blob = frame_samples(self.sample_rate), self.file.blob
        begin, end = start + self.lead, start + self.lead + count
        if self._is_plain(start):  # the kernel finds the frames by itself
            first, last = int(self.lead > 0), -(-end // size)
            skipped = frame_bytes(blob.read(0, 3), self.sample_rate) if first else 0  # the frame with the tag
            enough = 2 * blob.size * end // (self.lead + self.frames) + 4096  # twice the mean bit rate
            data = blob.read(skipped, max(min(enough, blob.size - skipped), 0))
            return _Run(data, first, first, last, is_doubtful=not self.agreed)
        index = frame_index(self.file)
        last = min(-(-end // size), index.frames)
        if end - last * size > _SLACK or begin >= last * size:
            raise damaged(f"the MP3 is cut: it ends at {(last * size - self.lead) / self.sample_rate:g} s")
        first = needed = max(begin // size - 2, 0)  # frames overlap
        places = index.places(max(needed - _BEHIND, 0), last)
        while first and places[needed][0] - places[first][0] < _RESERVOIR_BYTES:
            first -= 1
        first = max(min(first, last - 12), 0)  # the decoder wants a run of frames to lock on to
        base = places[first][0]
        data = blob.read(base, places[last - 1][1] - base)
        frames = b"".join(data[places[n][0] - base : places[n][1] - base] for n in range(first, last))
        return _Run(frames, first, needed, last, is_doubtful=len(frames) < len(data))

    def _by_dr_mp3(self, run: _Run, start: int, count: int) -> Floats:
        frames, first, last, size = run.data, run.first, run.last, frame_samples(self.sample_rate)
        begin, end = start + self.lead, start + self.lead + count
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
    file.slack, size = _SLACK, frame_samples(file.sample_rate)
    tag = _TAG.search(head[frame.end() : _TAG_END])
    at = frame.end() + tag.end() + 4 if tag else 0
    if not tag or not head[at - 1] & 1:  # no count of frames
        return _counted(file, lead=size if tag else 0)
    flags, stated_frames, stated_bytes = struct.unpack_from(">BII", head.ljust(at + 8, b"\0"), at - 1)
    at += sum(length for bit, length in enumerate((4, 4, 100, 4)) if flags >> bit & 1)
    trimmed = int.from_bytes(head[at + 21 : at + 24], "big") if head[at : at + 1] != b"\0" else 0
    encoder_delay, padding = divmod(trimmed, 1 << 12)
    lead = size + encoder_delay + _DECODER_DELAY
    may_be_joined = flags & 2 and file.blob.size > stated_bytes + 1024
    if may_be_joined and (counted := _counted(file, lead)).frames > file.frames + _SLACK:
        return counted
    agreed = file.frames == stated_frames * size - encoder_delay - max(padding, _DECODER_DELAY)
    return Mp3(file, file.sample_rate, file.channels, file.frames, lead, agreed=agreed)


def _counted(file: SndFile, lead: int) -> Mp3:
    index = frame_index(file)
    frames = max(index.frames * frame_samples(file.sample_rate) - lead, 0)
    regular = index.gapless and frames <= file.frames
    return Mp3(file, file.sample_rate, file.channels, frames, lead, regular, agreed=not lead)

"""Ogg Opus (RFC 7845), through PyAV's build of libopus, which is about twice as fast as the one in soundfile's wheel.

It takes undamaged mono and stereo streams. Any other shape, and any sign of damage, is left to libsndfile.
"""

from __future__ import annotations

import ctypes
import functools
import logging
import mmap
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.ffmpeg import load_av
from asrdata.audio.ogg import Integers, Packets, Page, Stream, packets_of
from asrdata.audio.recording import Floats, Recording, Unsupported, damaged
from asrdata.audio.sndfile import SndFile, is_chained
from asrdata.errors import ConfigError
from asrdata.native import load_kernels

_TICKS_A_SECOND = 48_000
"""Ogg Opus counts time in these, at whatever rate it is decoded."""
_LEAD_TICKS = 660 * 48
"""Decoded before a segment, while the decoder settles. Only libsndfile's own lead gives libsndfile's samples."""
_MOST_POSITION = 1 << 62
_LOUDEST = 8.0
"""Far beyond full scale, the rounding of two builds of libopus can differ by more than 1e-4."""
_HEAD = struct.Struct("<9xBH4xh")
"""The channels, the pre-skip and the output gain. The channel mapping follows."""
_SET_GAIN = 4034

_has_advised = mmap.mmap(-1, 1)
"""A flag in memory that forked workers share, so that only the first of them to read Opus names the extra."""


class _Libopus:
    """The calls that decoding needs. It holds no state, so threads and forked workers can share it."""

    def __init__(self, library: ctypes.CDLL, kernels: Any) -> None:
        self._library, self._kernels = library, kernels
        self._parse = ctypes.cast(library.opus_packet_parse, ctypes.c_void_p).value or 0
        self._decode = ctypes.cast(library.opus_decode_float, ctypes.c_void_p).value or 0
        library.opus_decoder_ctl.argtypes = ctypes.c_void_p, ctypes.c_int  # the fixed ones, of a variadic function

    def measure(self, packets: Packets) -> tuple[Integers, NDArray[np.bool_]]:
        """Return each packet's ticks, and whether it may need concealment."""
        measured: tuple[Integers, NDArray[np.bool_]] | None = self._kernels.measure_packets(self._parse, *packets)
        if measured is None:
            raise Unsupported
        return measured

    def decode(self, packets: Packets, lengths: Integers, rate: int, channels: int, gain: int) -> Floats:
        """Decode packets of these lengths in frames, with a new decoder."""
        decoder = ctypes.create_string_buffer(self._library.opus_decoder_get_size(channels))
        if self._library.opus_decoder_init(decoder, rate, channels):
            raise Unsupported
        if gain and self._library.opus_decoder_ctl(decoder, _SET_GAIN, ctypes.c_int(gain)):
            raise Unsupported
        samples = np.empty((lengths.sum(), channels), np.float32)
        if not self._kernels.decode_packets(self._decode, ctypes.addressof(decoder), *packets, lengths, samples):
            raise Unsupported
        return samples


class _Header(NamedTuple):
    gain: int
    first_tick: int
    """The position at which the first packet starts."""
    pre_skip: int
    opening: list[Page]
    """The pages of audio up to the first that ends a packet."""


@dataclass
class Opus:
    file: SndFile
    sample_rate: int
    channels: int
    frames: int

    def read(self, start: int, count: int) -> Floats:
        if libopus := _load_libopus():
            with suppress(Unsupported):
                return self._read(libopus, start, count)
        return self.file.read(start, count)

    def _read(self, libopus: _Libopus, start: int, count: int) -> Floats:
        stream, is_whole = Stream(self.file.blob), count == self.frames
        header, step = _read_header(stream, libopus), _TICKS_A_SECOND // self.sample_rate
        origin = header.first_tick + header.pre_skip
        begin, end = origin + start * step, origin + (start + count) * step
        beyond = origin + (self.frames + 1) * step
        lead = max(begin - _LEAD_TICKS, origin) if begin - header.first_tick > _LEAD_TICKS else header.first_tick

        if header.opening[-1].position >= lead:
            pages, skip, tick = header.opening, 0, header.first_tick
        else:
            before = stream.page_before(lead, header.opening[-1], beyond)
            pages, skip, tick = [before], before.packets, before.position
        _extend(pages, stream, end)
        if is_whole and pages[-1].end < stream.size and is_chained(self.file.blob):
            raise Unsupported
        if pages[-1].position >= beyond:  # libsndfile might deliver uninitialised memory
            raise damaged("the audio is damaged: an Ogg page lies past its end")

        packets = packets_of(pages, skip=skip)
        ticks, conceals = libopus.measure(packets)
        ends = tick + ticks.cumsum()
        if ends[-1] < end:
            raise Unsupported
        first, last = ends.searchsorted([lead, end])
        kept = slice(first, last + 1)

        # A whole file at 48 kHz is read as FFmpeg reads it: with this libopus's concealment, which differs between
        # versions, and whatever its pages' positions say. Any other read must give libsndfile's samples.
        follows_libsndfile = not is_whole or step > 1
        if follows_libsndfile:
            _check_positions(pages[1:] if skip else pages, ends)
            if conceals[kept].any():
                raise Unsupported
        packets = Packets(packets.data, packets.starts[kept], packets.sizes[kept])
        samples = libopus.decode(packets, ticks[kept] // step, self.sample_rate, self.channels, header.gain)
        if follows_libsndfile and not -_LOUDEST <= samples.min() <= samples.max() <= _LOUDEST:
            raise Unsupported
        early = begin // step - (ends[first] - ticks[first]) // step
        samples = samples[early : early + count]
        return samples.copy() if start else samples


def open_opus(file: SndFile) -> Recording:
    return Opus(file, file.sample_rate, file.channels, file.frames) if file.channels <= 2 else file


def _read_header(stream: Stream, libopus: _Libopus) -> _Header:
    """Read the two header packets, which libsndfile has accepted, and find where the audio starts."""
    if len(stream.first.lacing) != 1 or len(stream.first.body) <= _HEAD.size:
        raise Unsupported
    channels, pre_skip, gain = _HEAD.unpack_from(stream.first.body)
    one_stream_in_order = bytes([1, 1, channels - 1, *range(channels)])
    if stream.first.body[_HEAD.size :] not in (b"\0", one_stream_in_order) or pre_skip > _LEAD_TICKS:
        raise Unsupported
    pages = stream.pages_after(stream.first)
    tags = next((page for page in pages if page.packets), None)
    if tags is None or tags.packets != 1 or tags.is_unfinished:
        raise Unsupported
    opening = []
    for page in pages:
        opening.append(page)
        if page.packets:
            ticks, _ = libopus.measure(packets_of(opening))
            first_tick = 0 if page.is_last else page.position - int(ticks.sum())
            if not 0 <= first_tick < _MOST_POSITION:
                break
            return _Header(gain, first_tick, pre_skip, opening)
    raise Unsupported


def _extend(pages: list[Page], stream: Stream, end: int) -> None:
    """Add the pages that follow, up to the one that reaches the position `end`."""
    following = stream.pages_after(pages[-1])
    while not pages[-1].packets or pages[-1].position < end:
        if (page := next(following, None)) is None:
            raise Unsupported
        pages.append(page)


def _check_positions(pages: list[Page], ends: Integers) -> None:
    """Check each page's position against the end of its last packet. The stream's last page may trim its packets."""
    packets = 0
    for page in pages:
        if page.packets:
            packets += page.packets
            end = int(ends[packets - 1])
            if page.position > end or (page.position < end and not page.is_last):
                raise Unsupported


@functools.cache
def _load_libopus() -> _Libopus | None:
    """Return the libopus that PyAV is linked to, if there is one. Without PyAV, name the extra."""
    try:
        av = load_av()
    except ConfigError:
        if not _has_advised[0]:
            _has_advised[0] = 1
            advice = 'Opus decodes about twice as fast with an extra: pip install "asrdata[av]"'
            logging.getLogger("asrdata").warning(advice)
        return None
    library = ctypes.CDLL(av._core.__file__)  # a name is also looked up in the libraries that this one needs
    kernels = hasattr(library, "opus_decode_float") and load_kernels("asrdata.audio.opus.kernel")
    return _Libopus(library, kernels) if kernels else None

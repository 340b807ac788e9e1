"""The loops that give libopus one packet after another. They are compiled, so a clip takes few calls and frees the GIL.

Each takes the address of a function of libopus, since Numba cannot cache code that calls one through ctypes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from asrdata.native.bits import BYTES
from asrdata.native.compiling import kernel

_FRAME_TICKS = np.array([480, 960, 1920, 2880] * 3 + [480, 960] * 2 + [120, 240, 480, 960] * 4)
"""By the configuration in a packet's first byte: SILK, hybrid, and CELT (RFC 6716, section 3.1)."""
_FIRST_CELT = 16
_MOST_FRAMES = 48
_PACKETS = f"{BYTES}, int64[::1], int64[::1]"
_INTEGER, _POINTER = ir.IntType(32), ir.IntType(8).as_pointer()


def _calling(*parameters: Any) -> Callable[..., Any]:
    """Make the code for a call to a C function that returns an int. Its address and its arguments come as integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = builder.inttoptr(values[0], ir.FunctionType(_INTEGER, parameters).as_pointer())
        arguments = [
            builder.inttoptr(value, kind) if kind is _POINTER else builder.trunc(value, kind)
            for value, kind in zip(values[1:], parameters, strict=True)
        ]
        return builder.call(function, arguments)

    return generate


@intrinsic
def _opus_packet_parse(
    typing: Any, address: Any, packet: Any, size: Any, first_byte: Any, frames: Any, frame_sizes: Any, payload: Any
) -> Any:
    return types.int32(*[types.intp] * 7), _calling(_POINTER, _INTEGER, _POINTER, _POINTER, _POINTER, _POINTER)


@intrinsic
def _opus_decode_float(
    typing: Any, address: Any, decoder: Any, packet: Any, size: Any, out: Any, room: Any, corrects_errors: Any
) -> Any:
    return types.int32(*[types.intp] * 7), _calling(_POINTER, _POINTER, _INTEGER, _POINTER, _INTEGER, _INTEGER)


@kernel(f"boolean(intp, {_PACKETS}, int64[::1], boolean[::1], int16[::1])")
def _measure(parse: int, data: Any, starts: Any, sizes: Any, ticks: Any, conceals: Any, frame_sizes: Any) -> bool:
    was_celt = False
    for number in range(len(starts)):
        start, size = starts[number], sizes[number]
        if start < 0 or size < 1 or start + size > len(data):
            return False
        frames = _opus_packet_parse(parse, data[start:].ctypes.data, size, 0, 0, frame_sizes.ctypes.data, 0)
        if frames < 1:
            return False
        configuration = data[start] >> 3
        ticks[number] = frames * _FRAME_TICKS[configuration]
        is_celt = configuration >= _FIRST_CELT
        conceals[number] = number > 0 and is_celt != was_celt
        was_celt = is_celt
        for frame in range(frames):
            if frame_sizes[frame] <= 1:
                conceals[number] = True
    return True


def measure_packets(parse: int, data: Any, starts: Any, sizes: Any) -> tuple[Any, Any] | None:
    """Return each packet's duration at 48 kHz and whether it may need concealment, or None if one is malformed.

    A decoder conceals, or makes up sound, for an empty frame and for some changes to or from CELT.
    """
    ticks, conceals = np.empty(len(starts), np.int64), np.empty(len(starts), np.bool_)
    is_good = _measure(parse, data, starts, sizes, ticks, conceals, np.empty(_MOST_FRAMES, np.int16))
    return (ticks, conceals) if is_good else None


@kernel(f"boolean(intp, intp, {_PACKETS}, int64[::1], float32[:, ::1])")
def decode_packets(decode: int, decoder: int, data: Any, starts: Any, sizes: Any, lengths: Any, out: Any) -> bool:
    """Fill `out` from packets that have been measured, and return whether each gave its length in frames."""
    done = 0
    for number in range(len(starts)):
        packet, length = data[starts[number] :].ctypes.data, lengths[number]
        if done + length > len(out):
            return False
        if _opus_decode_float(decode, decoder, packet, sizes[number], out[done:].ctypes.data, length, 0) != length:
            return False
        done += length
    return done == len(out)

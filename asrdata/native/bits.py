"""Reading bits, the highest first. A word is 64 bits in a signed integer, since Numba mixes unsigned ones badly."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

BYTES = "Array(u1, 1, 'C', readonly=True)"
"""The type of an array over bytes, for a kernel's signature."""
PADDING = 8
PEEK_BITS = 56
"""How many bits of `peek` are always valid."""

_WORD = ir.IntType(64)


def padded(data: bytes) -> NDArray[np.uint8]:
    """The bytes, in the form that `peek` needs: with zeros after them."""
    return np.frombuffer(data + bytes(PADDING), np.uint8)


def _peek(context: Any, builder: Any, kind: Any, data: Any, at: Any) -> Any:
    array = context.make_array(kind)(context, builder, data)
    byte, last = builder.lshr(at, _WORD(3)), builder.sub(array.nitems, _WORD(PADDING))
    byte = builder.select(builder.icmp_unsigned("<", byte, last), byte, last)
    word = builder.load(builder.bitcast(builder.gep(array.data, [byte]), _WORD.as_pointer()), align=1)
    return builder.shl(builder.bswap(word), builder.and_(at, _WORD(7)))


def _top(builder: Any, word: Any, count: Any) -> Any:
    """In two shifts, since one by 64 is undefined."""
    return builder.lshr(builder.lshr(word, _WORD(1)), builder.and_(builder.not_(count), _WORD(63)))


@intrinsic
def peek(typing: Any, data: Any, at: Any) -> Any:
    """The bits from bit `at` on, at the top of a word. Any place outside the data reads as zeros."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _peek(context, builder, data, *arguments)

    return types.int64(data, types.int64), emit


@intrinsic
def leading_zeros(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


@intrinsic
def shift_down(typing: Any, word: Any, count: Any) -> Any:
    """`word >> count`, with zeros coming in at the top. The count is taken modulo 64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.lshr(arguments[0], builder.and_(arguments[1], _WORD(63)))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def top(typing: Any, word: Any, count: Any) -> Any:
    """The number in the first 0 to 63 bits of a word."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _top(builder, *arguments)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def number(typing: Any, data: Any, at: Any, count: Any) -> Any:
    """The unsigned number in `count` bits, up to `PEEK_BITS`, from bit `at` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _top(builder, _peek(context, builder, data, *arguments[:2]), arguments[2])

    return types.int64(data, types.int64, types.int64), emit

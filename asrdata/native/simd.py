"""Vectors for Numba, of floats or of 32-bit integers that wrap around, with the usual operators.

LLVM does not vectorise an FFT's butterflies by itself, as it cannot tell that their rows do not overlap.
Written out, vectors compile to whatever the processor has. Bounds are checked only under `NUMBA_BOUNDSCHECK=1`.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from asrdata.native.compiling import CHECKS_BOUNDS, NO_REFERENCES, TARGET, inline

LANES = 16 if "+avx512f" in TARGET[2].split(",") else 8
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    pass


_vector, _integers = _Vector("Vector"), _Vector("Integers")
_VECTOR_OF = {types.float32: _vector, types.int32: _integers}
register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS if kind == _vector else _INTEGERS)
)


def _at(context: Any, builder: Any, kind: Any, value: Any, index: Any) -> Any:
    """A pointer to the vector that starts at an index of a contiguous array, as if that were flat."""
    array = context.make_array(kind)(context, builder, value)
    if CHECKS_BOUNDS:
        cgutils.do_boundscheck(context, builder, index, builder.sub(array.nitems, index.type(LANES - 1)))
    vector = context.get_value_type(_VECTOR_OF[kind.dtype])
    return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())


def _slot(context: Any, builder: Any, kind: Any, array: Any, slot: Any) -> Any:
    return _at(context, builder, kind, array, builder.mul(slot, slot.type(LANES)))


@inline
def aligned(slots: int, dtype: Any) -> Any:
    """An array of vectors, none of which spans two cache lines."""
    array = np.empty((slots + 1) * LANES, dtype)
    return array[-np.int64(array.ctypes.data) // 4 % LANES :]


def aligned_empty(size: int, dtype: Any) -> Any:
    """The same outside a kernel, of so many 32-bit numbers."""
    array = np.empty(size + LANES, dtype)
    return array[-array.ctypes.data // 4 % LANES :][:size]


def aligned_copy(values: Any) -> Any:
    array = aligned_empty(len(values), np.float32)
    array[:] = values
    return array


@intrinsic
def load(typing: Any, array: Any, slot: Any) -> Any:
    """`array[slot * LANES : (slot + 1) * LANES]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_slot(context, builder, array, *arguments), align=4)

    return _VECTOR_OF[array.dtype](array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, slot: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _slot(context, builder, array, *arguments[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _VECTOR_OF[array.dtype]), emit


@intrinsic
def transpose(typing: Any, source: Any, start: Any, step: Any, target: Any, to: Any, to_step: Any) -> Any:
    """Copy a square: `target[to + j * to_step + i] = source[start + i * step + j]`, in the order of `j`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def rows(kind: Any, array: Any, first: Any, stride: Any) -> list[Any]:
            places = (builder.add(first, builder.mul(stride, stride.type(row))) for row in range(LANES))
            return [_at(context, builder, kind, array, place) for place in places]

        square = [builder.load(row, align=4) for row in rows(source, *arguments[:3])]
        for bit in (1 << n for n in range(LANES.bit_length() - 1)):  # swap one bit of the row with that of the lane
            lanes = [lane - bit + LANES if lane & bit else lane for lane in range(LANES)]
            masks = [_INTEGERS([lane + shift for lane in lanes]) for shift in (0, bit)]
            square = [
                builder.shuffle_vector(square[row & ~bit], square[row | bit], masks[bool(row & bit)])
                for row in range(LANES)
            ]
        for vector, row in zip(square, rows(target, *arguments[3:]), strict=True):
            builder.store(vector, row, align=4)
        return context.get_dummy_value()

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _emit_splat(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    empty = context.get_value_type(signature.return_type)(ir.Undefined)
    first = builder.insert_element(empty, arguments[0], ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A number in every lane, as a float."""
    return _vector(types.float32), _emit_splat


@intrinsic
def splat_integer(typing: Any, value: Any) -> Any:
    return _integers(types.int32), _emit_splat


@intrinsic
def where_below(typing: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _vector(_vector, _vector, _vector, _vector), emit


@intrinsic
def _split(typing: Any, value: Any) -> Any:
    """A positive, normal number as `mantissa * 2**exponent`, with a mantissa from √½ to √2."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, shift = builder.bitcast(arguments[0], _INTEGERS), _INTEGERS([23] * LANES)
        root_half = _INTEGERS([int(np.float32(0.5**0.5).view(np.int32))] * LANES)
        exponent = builder.ashr(builder.sub(bits, root_half), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [mantissa, builder.sitofp(exponent, _FLOATS)])

    return types.UniTuple(_vector, 2)(_vector), emit


@inline
def log(value: Any) -> Any:
    """Of a positive, normal number, by the series of `2 * atanh((m - 1) / (m + 1))`. NaN stays NaN."""
    mantissa, exponent = _split(value)
    s = (mantissa - splat(1)) / (mantissa + splat(1))
    square = s * s
    series = splat(2) + square * (splat(2 / 3) + square * (splat(2 / 5) + square * splat(2 / 7)))
    return s * series + exponent * splat(math.log(2)) + value * splat(0)


def _define(function: Any, for_floats: str | None, for_integers: str | None) -> None:
    """Give vectors an operator, by the names of LLVM's instructions."""

    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if a == _vector:
                return getattr(builder, str(for_floats))(*arguments, flags=("contract",))
            return getattr(builder, str(for_integers))(*arguments)

        return a(a, a), emit

    overload(function, jit_options=NO_REFERENCES)(
        lambda a, b: (lambda a, b: apply(a, b)) if a == b and isinstance(a, _Vector) else None
    )


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv", None)
_define(operator.and_, None, "and_")
_define(operator.xor, None, "xor")
_define(operator.rshift, None, "ashr")

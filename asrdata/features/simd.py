"""A vector of floats for Numba, with `+`, `-` and `*`.

LLVM does not vectorise an FFT's butterflies by itself, as it cannot tell that their rows do not overlap.
Written out, vectors compile to whatever the processor has. Nothing here checks bounds.
Numba's cache does not notice a change to this file: touch `kernels.py` too.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    pass


_vector = _Vector("Vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _element(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _slot(context: Any, builder: Any, kind: Any, array: Any, slot: Any) -> Any:
    first = _element(context, builder, kind, array, builder.mul(slot, slot.type(LANES)))
    return builder.bitcast(first, _VECTOR.as_pointer())


def _of(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


@intrinsic
def load(typing: Any, array: Any, slot: Any) -> Any:
    """`array[slot * LANES : (slot + 1) * LANES]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_slot(context, builder, array, *arguments), align=4)

    return _vector(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, slot: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _slot(context, builder, array, *arguments[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _vector), emit


@intrinsic
def gather(typing: Any, array: Any, start: Any, step: Any) -> Any:
    """`array[start : start + step * LANES : step]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, first, stride = arguments
        places = [builder.add(first, builder.mul(stride, stride.type(lane))) for lane in range(LANES)]
        return _of(builder, [builder.load(_element(context, builder, array, data, place)) for place in places])

    return _vector(array, types.intp, types.intp), emit


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A number in every lane."""
    return _vector(types.float32), lambda context, builder, signature, arguments: _of(builder, [*arguments] * LANES)


def _define(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return _vector(_vector, _vector), emit

    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _vector else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

"""Short vectors of floats for numba kernels.

LLVM will not vectorise a loop that reads and writes rows of one array, as every walk down a soft tree does, and
such kernels then run some ten times slower. These say it outright, and LLVM maps them onto any processor.

`load(a, i)` is row `i` of a C-ordered (rows, lanes) array. Arithmetic is strict IEEE, lane by lane, and indices are
not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from tnt.kernels.compiled import kernel

# A vector spans several registers, so that their latencies overlap.
_BYTES, _CACHE_LINE = 256, 64


def lanes(dtype: type) -> int:
    return _BYTES // np.dtype(dtype).itemsize


@kernel
def vectors(count: int, dtype: Any) -> np.ndarray:
    """An empty array (count, lanes) that starts on a cache line. Otherwise each register would straddle two."""
    room = np.empty(count * _BYTES + _CACHE_LINE, np.uint8)
    first = -np.int64(room.ctypes.data) % _CACHE_LINE
    flat = room[first : first + count * _BYTES].view(dtype)
    return flat.reshape(count, _BYTES // flat.itemsize)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, _BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))


def _address(context: Any, builder: Any, array: Any, value: Any, index: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.gep(builder.bitcast(data, context.get_value_type(Vector(array.dtype)).as_pointer()), [index])


def _spread(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """A scalar in every lane of `target`."""
    if source == target:
        return value
    if not isinstance(target, Vector):
        return context.cast(builder, value, source, target)
    empty = context.get_value_type(target)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, source, target.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), target.lanes)(None))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return (Vector(array.dtype)(array, types.intp), emit) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        spread = _spread(context, builder, arguments[2], value, Vector(array.dtype))
        builder.store(spread, _address(context, builder, array, *arguments[:2]), align=4)

    return (types.void(array, types.intp, value), emit) if array.layout == "C" else None


@intrinsic
def gather(_: Any, array: Any, places: Any, index: Any) -> Any:
    """The elements of `array`, taken as flat, that row `index` of the unsigned `places` (rows, lanes) names."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, wanted = (
            context.make_array(kind)(context, builder, arguments[i]).data for i, kind in enumerate((array, places))
        )
        found, word = context.get_value_type(vector)(ir.Undefined), ir.IntType(64)
        first = builder.gep(wanted, [builder.mul(arguments[2], word(vector.lanes))])
        for lane in range(vector.lanes):
            place = builder.zext(builder.load(builder.gep(first, [word(lane)])), word)
            found = builder.insert_element(found, builder.load(builder.gep(data, [place])), ir.IntType(32)(lane))
        return found

    return (vector(array, places, types.intp), emit) if array.layout == places.layout == "C" else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading one element of a flat array into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address, word = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, word(0), word(2), word(1)])  # to read, into the second level, as data

    return types.void(array, types.uintp), emit


@intrinsic
def add_pair(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add two numbers to the elements `index` and `index + 1` of a flat array, in one step."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pair = ir.VectorType(context.get_value_type(array.dtype), 2)(ir.Undefined)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pair.type.as_pointer())
        for lane, value in enumerate(arguments[2:]):
            pair = builder.insert_element(pair, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(address, align=4), pair), address, align=4)

    return types.void(array, types.uintp, array.dtype, array.dtype), emit


def _lanewise(kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """The result has the type of the first vector or, if there is none, of the first argument."""
    result = next((kind for kind in kinds if isinstance(kind, Vector)), kinds[0])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        spread = (_spread(context, builder, value, kind, result) for value, kind in zip(arguments, kinds, strict=True))
        return build(builder, *spread)

    return result(*kinds), emit


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise((a, b), lambda builder, x, y: getattr(builder, instruction)(x, y))

    @overload(python_operator)
    def _(a, b):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) or isinstance(b, Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def if_nan(_: Any, tested: Any, then: Any, otherwise: Any) -> Any:
    return _lanewise((tested, then, otherwise), lambda b, x, y, z: b.select(b.fcmp_unordered("uno", x, x), y, z))


@intrinsic
def clip(_: Any, value: Any, low: Any, high: Any) -> Any:
    def build(builder: Any, x: Any, lowest: Any, highest: Any) -> Any:
        x = builder.select(builder.fcmp_ordered(">", lowest, x), lowest, x)
        return builder.select(builder.fcmp_ordered("<", highest, x), highest, x)

    return _lanewise((value, low, high), build)


@intrinsic
def any_nonzero(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        differs, mask = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None)), ir.IntType(value.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(differs, mask), mask(0))

    return types.boolean(value), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, added in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, size = arguments[0], value.lanes
        while size > 1:
            size //= 2
            halves = (ir.VectorType(ir.IntType(32), size)(list(range(at, at + size))) for at in (0, size))
            x = builder.fadd(*(builder.shuffle_vector(x, x, half) for half in halves))
        return builder.extract_element(x, ir.IntType(32)(0))

    return value.dtype(value), emit

"""Sets of 256 rows, a bit for each, as single SIMD vectors: one register with AVX2.

`&`, `|` and `^` are those of `learners.simd`. Bounds are checked when numba's are.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from learners.simd import Vector, broadcast, operation

ROWS = 256
LANES = 16
"""A set is stored as 16 uint16, so an array of sets has the shape [set, LANES]."""

_BYTE, _INT32 = ir.IntType(8), ir.IntType(32)
_VECTOR = ir.VectorType(ir.IntType(16), LANES)
_SET = Vector(types.uint16, LANES)


def _address(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, item: Any = _VECTOR
) -> Any:
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck and item is not _BYTE:  # Only `prefetch` asks for a byte.
        size = builder.mul(array.nitems, array.itemsize)
        items = builder.sdiv(size, size.type(context.get_abi_sizeof(item)))
        cgutils.do_boundscheck(context, builder, builder.sext(index, size.type), items)
    return builder.gep(builder.bitcast(array.data, item.as_pointer()), [index])


@operation
def load(_: Any, sets: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, sets, *values), align=2)

    return _SET(sets, types.intp), emit


@operation
def store(_: Any, sets: Any, index: Any, rows: Any) -> Any:
    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, sets, *values[:2]), align=2)

    return types.none(sets, types.intp, _SET), emit


@operation
def filled(_: Any, lane: Any) -> Any:
    """The same 16 bits in every lane."""
    return _SET(types.uint16), lambda _, builder, __, values: broadcast(builder, values[0], LANES)


def _comparison(operator: str) -> Callable[..., Any]:
    """Stores into sets[index] the rows whose int32 key compares so with the bound."""
    part = ir.VectorType(_INT32, 32)

    def define(_: Any, sets: Any, index: Any, keys: Any, bound: Any) -> Any:
        def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
            target = _address(context, builder, sets, *values[:2])
            words = builder.bitcast(target, _INT32.as_pointer())
            bounds = broadcast(builder, values[3], part.count)
            for word in map(_INT32, range(ROWS // 32)):
                source = _address(context, builder, keys, values[2], word, part)
                some = builder.load(source, align=4)
                holds = builder.bitcast(builder.icmp_signed(operator, some, bounds), _INT32)
                builder.store(holds, builder.gep(words, [word]), align=2)

        return types.none(sets, types.intp, keys, types.int32), emit

    return operation(define)


store_at_most, store_equal = _comparison("<="), _comparison("==")


@operation
def prefetch(_: Any, array: Any, byte: Any) -> Any:
    """Start fetching an address into the cache. Harmless if it lies outside the array."""

    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        address = _address(context, builder, array, values[0], values[1], _BYTE)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.none(array, types.intp), emit

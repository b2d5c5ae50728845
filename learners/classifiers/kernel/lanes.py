"""The kernels' vectors of 16 lanes. An array of any shape is read as a run of such vectors.

A *mask* has a bit for each lane. The operators are those of `learners.simd`, and bounds are checked
when numba's are.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from learners.simd import Vector, broadcast, operation

LANES = 16

_INT32, _MASK = ir.IntType(32), ir.IntType(LANES)
_INTEGERS = Vector(types.int32, LANES)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, item: Any) -> Any:
    """Of array[index], as if the array were flat and had items of this LLVM type."""
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        size = builder.mul(array.nitems, array.itemsize)
        items = builder.sdiv(size, size.type(context.get_abi_sizeof(item)))
        cgutils.do_boundscheck(context, builder, index, items)
    return builder.gep(builder.bitcast(array.data, item.as_pointer()), [index])


@operation
def load(_: Any, array: Any, index: Any) -> Any:
    lanes = Vector(array.dtype, LANES)

    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        source = _address(
            context, builder, array, values[0], values[1], context.get_value_type(lanes)
        )
        return builder.load(source, align=1)

    return lanes(array, types.intp), emit


@operation
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The bits are stored as they are, so the lanes' type need not be the array's."""

    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        target = _address(context, builder, array, values[0], values[1], values[2].type)
        builder.store(values[2], target, align=1)

    return types.none(array, types.intp, lanes), emit


@operation
def gather(_: Any, array: Any, shift: Any, places: Any, index: Any) -> Any:
    """The bits of array.flat[shift + load(places, index)], for items of four bytes.

    They are loaded one by one, since many processors' instructions for this are slower.
    """

    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        lanes, number = ir.VectorType(_INT32, LANES)(None), values[3].type
        for lane in range(LANES):
            at = builder.add(builder.mul(values[3], number(LANES)), number(lane))
            place = builder.load(_address(context, builder, places, values[2], at, number))
            item = _address(
                context, builder, array, values[0], builder.add(values[1], place), _INT32
            )
            lanes = builder.insert_element(lanes, builder.load(item), _INT32(lane))
        return lanes

    return _INTEGERS(array, types.intp, types.intp[::1], types.intp), emit


@operation
def filled(_: Any, lane: Any) -> Any:
    item = types.unliteral(lane)
    return Vector(item, LANES)(item), lambda _, builder, __, given: broadcast(
        builder, given[0], LANES
    )


def _comparison(operator: str) -> Callable[..., Any]:
    """The mask of the lanes that compare so with a number or another vector."""

    def define(_: Any, lanes: Any, bound: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
            if isinstance(lanes.item, types.Float):
                compare = builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if lanes.item.signed else builder.icmp_unsigned
            return builder.bitcast(compare(operator, values[0], _spread(builder, values[1])), _MASK)

        return types.uint16(lanes, _operand(bound, lanes)), emit

    return operation(define)


above, at_most, equal = map(_comparison, (">", "<=", "=="))


@operation
def where(_: Any, mask: Any, lanes: Any, others: Any) -> Any:
    """`lanes` where the mask has a bit, and elsewhere `others`, which may be a number."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        chosen = builder.bitcast(values[0], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(chosen, values[1], _spread(builder, values[2]))

    return lanes(types.uint16, lanes, _operand(others, lanes)), emit


@operation
def truncated(_: Any, bits: Any) -> Any:
    """The float32 with these bits, rounded towards zero. Undefined where int32 cannot hold it."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        floats = builder.bitcast(values[0], ir.VectorType(ir.FloatType(), LANES))
        return builder.fptosi(floats, values[0].type)

    return _INTEGERS(_INTEGERS), emit


@operation
def narrowed(_: Any, lanes: Any) -> Any:
    """The low 16 bits of each lane."""
    kind = ir.VectorType(ir.IntType(16), LANES)
    return Vector(types.uint16, LANES)(lanes), lambda _, builder, __, own: builder.trunc(*own, kind)


@operation
def count(_: Any, mask: Any) -> Any:
    """How many bits are set."""

    def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.zext(builder.ctpop(values[0]), context.get_value_type(types.intp))

    return types.intp(types.uint16), emit


def _prefetcher(locality: int) -> Callable[..., Any]:
    """Starts fetching array.flat[index] into a cache. Harmless if it lies outside the array."""

    def define(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, __: Any, values: Any) -> Any:
            pointer = ir.IntType(8).as_pointer()
            kind = ir.FunctionType(ir.VoidType(), [pointer, _INT32, _INT32, _INT32])
            function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
            data = context.make_array(array)(context, builder, values[0]).data
            item = builder.bitcast(builder.gep(data, values[1:]), pointer)
            builder.call(function, [item, _INT32(0), _INT32(locality), _INT32(1)])

        return types.none(array, types.intp), emit

    return operation(define)


prefetch, prefetch_far = _prefetcher(3), _prefetcher(2)
"""Into the first level of cache, and into the second."""


def _operand(given: Any, lanes: Vector) -> Any:
    return lanes if isinstance(given, Vector) else lanes.item


def _spread(builder: Any, value: Any) -> Any:
    return value if isinstance(value.type, ir.VectorType) else broadcast(builder, value, LANES)

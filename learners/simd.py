"""SIMD vectors for compiled code, since numba vectorises loops but not straight-line code.

`+`, `-` and `*` work lane by lane on floats, and `&`, `|`, `^`, `<<` and `>>` on unsigned integers.
Each lane is rounded as a scalar would be, so results are the same whatever the processor's vector
width. Bounds are checked when numba's are.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


class Vector(types.Type):
    """numba's type for `width` lanes of the type `item`."""

    def __init__(self, item: Any, width: int) -> None:
        self.item, self.width = item, width
        super().__init__(f"Vector({item}, {width})")


@register_model(Vector)  # type: ignore[untyped-decorator]
def _llvm_model(manager: Any, kind: Vector) -> Any:
    item = manager.lookup(kind.item).get_value_type()
    return models.PrimitiveModel(manager, kind, ir.VectorType(item, kind.width))


def operation(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(definition))


def _address(context: Any, builder: Any, kinds: Any, values: Any, lanes: Vector) -> Any:
    array = context.make_array(kinds[0])(context, builder, values[0])
    given = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    if context.enable_boundscheck:
        last = [*index, index[0].type(lanes.width - 1)]
        cgutils.get_item_pointer(context, builder, kinds[0], array, last, boundscheck=True)
    first = cgutils.get_item_pointer(context, builder, kinds[0], array, [*index, index[0].type(0)])
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


@operation
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """array[*index, :width], for a constant width."""
    lanes = Vector(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, lanes), align=1)

    return lanes(array, index, width), generate


@operation
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature.args, values, lanes), align=1)

    return types.void(array, index, lanes), generate


@operation
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, by halves."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, half = values[0], lanes.width
        while half := half // 2:
            order = [lane ^ half for lane in range(lanes.width)]
            vector = builder.fadd(vector, _shuffled(builder, vector, order))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return lanes.item(lanes), generate


def broadcast(builder: Any, value: Any, width: int) -> Any:
    empty = ir.VectorType(value.type, width)(None)
    return _shuffled(builder, builder.insert_element(empty, value, cgutils.int32_t(0)), [0] * width)


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, len(order))(order))


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    """The right operand is a vector of the same kind, or a number for every lane."""

    def typing(_: Any) -> Callable[[Any, Any], Any]:
        return lambda left, right: left if isinstance(left, Vector) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (lanes, other), (left, right) = signature.args, values
        if other != lanes:
            right = broadcast(builder, context.cast(builder, right, other, lanes.item), lanes.width)
        return getattr(builder, instruction)(left, right)

    type_callable(symbol)(typing)
    lower_builtin(symbol, Vector, types.Any)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.lshift, "shl")
_define(operator.rshift, "lshr")

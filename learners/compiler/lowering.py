"""From numba's typed statements to LLVM's, in fewer of them.

numba copies an array to the stack to read one item of it, and a tuple of arrays at each use. LLVM
removes all that, but writing and removing it is much of a compilation.
"""

import operator
from collections import Counter
from typing import Any

from numba.core import analysis, cgutils, ir, lowering, types
from numba.core.types.containers import BaseTuple, UniTuple
from numba.core.types.misc import unliteral
from numba.np.arrayobj import fix_integer_index, load_item, store_item

from learners.compiler.operators import call_type


class DirectLower(lowering.Lower):  # type: ignore[misc]
    """Lowers arithmetic and arrays' items itself, to the same effect, and leaves numba the rest."""

    def init(self) -> None:
        super().init()
        if not self.context.enable_nrt:
            self._singly_assigned_vars |= _constant_variables(self.func_ir.blocks)

    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, ir.StaticSetItem) and self._is_item(inst.target, inst.index_var):
            self.lower_setitem(inst.target, inst.index_var, inst.value, self.fndesc.calltypes[inst])
        else:
            super().lower_inst(inst)

    def lower_expr(self, kind: Any, expr: Any) -> Any:
        if expr.op == "static_getitem" and self._is_item(expr.value, expr.index_var):
            signature = self.fndesc.calltypes[expr]
            return self.lower_getitem(kind, expr, expr.value, expr.index_var, signature)
        if expr.op == "getattr" and expr.attr == "shape" and self._is_array(expr.value):
            array = self.typeof(expr.value.name)
            shape = UniTuple(types.intp, array.ndim)
            return self.context.cast(self.builder, self._field(expr.value, "shape"), shape, kind)
        return super().lower_expr(kind, expr)

    def lower_binop(self, kind: Any, expr: Any, op: Any) -> Any:
        """numba types each operation up to four times more, in search of one for constants."""
        signature, cast = self.fndesc.calltypes[expr], self.context.cast
        is_plain = all(isinstance(each, types.Integer | types.Float) for each in signature.args)
        if not is_plain or op in (operator.pow, operator.ipow):
            return super().lower_binop(kind, expr, op)
        function = self.context.typing_context.resolve_value_type(op)
        operands = [
            cast(self.builder, self.loadvar(each.name), self.typeof(each.name), wanted)
            for each, wanted in zip((expr.lhs, expr.rhs), signature.args, strict=True)
        ]
        exact = call_type(self.context.typing_context, function, signature.args)
        result = self.context.get_function(function, exact)(self.builder, operands)
        return cast(self.builder, result, signature.return_type, kind)

    def lower_getitem(self, kind: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        if not self._is_item(array, index):
            return super().lower_getitem(kind, expr, array, index, signature)
        address, of = self._address(array, index), self.typeof(array.name)
        item = load_item(self.context, self.builder, of, address)
        return self.context.cast(self.builder, item, of.dtype, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if not self._is_item(array, index):
            return super().lower_setitem(array, index, value, signature)
        address, of = self._address(array, index), self.typeof(array.name)
        item, kind = self.loadvar(value.name), self.typeof(value.name)
        for wanted in (signature.args[2], of.dtype):
            item, kind = self.context.cast(self.builder, item, kind, wanted), wanted
        return store_item(self.context, self.builder, of, item, address)

    def _is_array(self, variable: Any) -> bool:
        return type(self.typeof(variable.name)) is types.Array

    def _is_item(self, array: Any, index: Any) -> bool:
        """Whether array[index] is one number."""
        if index is None or not self._is_array(array):
            return False
        of, kinds = self.typeof(array.name), self._index_kinds(index)
        return (
            isinstance(of.dtype, types.Number | types.Boolean)
            and len(kinds) == of.ndim > 0
            and all(isinstance(each, types.Integer) for each in kinds)
        )

    def _index_kinds(self, index: Any) -> tuple[Any, ...]:
        kind = self.typeof(index.name)
        return tuple(kind) if isinstance(kind, BaseTuple) else (kind,)

    def _field(self, array: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(array.name)]
        return model.get(self.builder, self.loadvar(array.name), name)

    def _address(self, array: Any, index: Any) -> Any:
        context, builder, of = self.context, self.builder, self.typeof(array.name)
        given = [self.loadvar(index.name)]
        if isinstance(self.typeof(index.name), BaseTuple):
            given = cgutils.unpack_tuple(builder, given[0], of.ndim)
        shape = cgutils.unpack_tuple(builder, self._field(array, "shape"))
        indices = [
            fix_integer_index(context, builder, unliteral(kind), value, size)
            for kind, value, size in zip(self._index_kinds(index), given, shape, strict=True)
        ]
        is_strided = of.layout == "A"
        strides = cgutils.unpack_tuple(builder, self._field(array, "strides")) if is_strided else ()
        data, checked = self._field(array, "data"), context.enable_boundscheck
        return cgutils.get_item_pointer2(
            context, builder, data, shape, strides, of.layout, indices, boundscheck=checked
        )


def _constant_variables(blocks: dict[int, Any]) -> set[str]:
    """Those assigned once, in a block that is both run and lowered before any use."""
    dominators = analysis.compute_cfg_from_blocks(blocks).dominators()
    assigned = [
        (statement.target.name, label)
        for label, block in blocks.items()
        for statement in block.find_insts(ir.Assign)
    ]
    counts = Counter(name for name, _ in assigned)
    homes = {name: label for name, label in assigned if counts[name] == 1}
    for label, names in analysis.compute_use_defs(blocks).usemap.items():
        for name in names & homes.keys():
            if not (homes[name] < label and homes[name] in dominators[label]):
                del homes[name]
    return set(homes)

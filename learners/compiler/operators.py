"""The types of operators, for which numba would try all its rules at every use, in every pass."""

import functools
import operator
from typing import Any

from numba.core import types

_OPERATORS = operator.add.__module__
_ARITHMETIC = "builtins", "math"


class Remembering:
    """A typing context that types an operator or a function of numbers once for its operands."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, operands: Any, keywords: Any) -> Any:
        if isinstance(function, types.Function) and not keywords:
            module = getattr(function.typing_key, "__module__", None)
            are_numbers = all(isinstance(each, types.Number) for each in operands)
            if module == _OPERATORS or (module in _ARITHMETIC and are_numbers):
                return call_type(self._context, function, tuple(operands))
        return self._context.resolve_function_type(function, operands, keywords)

    def resolve_static_getitem(self, value: Any, index: Any) -> Any:
        if type(index) in (int, str):
            return _constant_item_type(self._context, value, index)
        return self._context.resolve_static_getitem(value, index)

    def resolve_setitem(self, *operands: Any) -> Any:
        return call_type(self._context, self.resolve_value_type(operator.setitem), operands)


@functools.cache
def _constant_item_type(context: Any, container: Any, index: int | str) -> Any:
    return context.resolve_static_getitem(container, index)


@functools.cache
def call_type(context: Any, function: Any, operands: tuple[Any, ...]) -> Any:
    return context.resolve_function_type(function, operands, {})

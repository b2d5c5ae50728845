"""Calls on arrays, recorded once and made again when the arrays hold other values.

For one message, arranging the kernels' arguments takes many times longer than the kernels do.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numba import typeof
from numba.core.dispatcher import Dispatcher
from numpy.typing import DTypeLike

from learners.arrays import Array

Result = TypeVar("Result")


class Calls:
    """Makes calls at once and, if it `records`, keeps them.

    Code that takes one must read and write the values in arrays only through it.
    """

    def __init__(self, records: bool) -> None:
        self.records = records
        self.recorded: list[Callable[[], object]] = []

    def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        result = function(*arguments)
        if self.records:
            if isinstance(function, Dispatcher):
                # The build for these types, which need not be looked up again.
                function = function.compile(tuple(map(typeof, arguments)))
            self.recorded.append(partial(function, *arguments))
        return result

    def array(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """The function's result, which must always have the same shape."""
        result = function(*arguments)
        if self.records:
            self.recorded.append(lambda: result.__setitem__(..., function(*arguments)))
        return result

    def assign(self, target: Array, values: Any, where: Any = ...) -> None:
        self(target.__setitem__, where, values)

    def copy(self, source: Array) -> Array:
        self.assign(result := np.empty(source.shape, source.dtype), source)
        return result

    def zeros(self, shape: int | tuple[int, ...], kind: DTypeLike = np.float64) -> Array:
        result = np.zeros(shape, kind)
        if self.records:
            self.recorded.append(partial(result.reshape(-1).view(np.uint8).fill, 0))
        return result


ONCE = Calls(records=False)


class Recordings(dict[Hashable, tuple[list[Callable[[], object]], Any]]):
    """Calls with their result. A key stands for the arrays, and for all that chose the calls."""

    def run(self, key: Hashable, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work` takes `Calls` after its arguments. Under the key None, nothing is kept."""
        if key is None:
            return work(*arguments, ONCE)
        if known := self.get(key):
            for call in known[0]:
                call()
            return known[1]  # type: ignore[no-any-return]
        result = work(*arguments, calls := Calls(records=True))
        self[key] = calls.recorded, result
        return result

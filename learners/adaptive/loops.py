"""Compilation for loops that allocate nothing.

Without Numba's memory management a slice or a call costs no reference counting, and there is
about half as much to compile.
"""

from typing import cast

import numba
from numba.extending import register_jitable

from learners.compiled import Function


def stage(function: Function) -> Function:
    """A loop that Python calls."""
    compile_it = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
    return cast(Function, compile_it(function))


def step(function: Function) -> Function:
    """Compiled into the stages that call it, and still a plain function for Python."""
    return cast(Function, register_jitable(error_model="numpy", _nrt=False)(function))

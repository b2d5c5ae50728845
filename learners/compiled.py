"""Compilation of the sequential loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first call, without the GIL, and cache the result on disk."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """Compile into each caller, which spares a small helper the reference counting of a call."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))

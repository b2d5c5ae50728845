"""Compilation of the sequential loops."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first call, without the GIL, and cache the result on disk."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        _warn_uncached()
        return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """Compile into each caller, which spares a small helper the reference counting of a call."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


@functools.cache
def _warn_uncached() -> None:
    logging.getLogger(__name__).warning(
        "No folder can keep compiled code, so every start compiles it; set NUMBA_CACHE_DIR"
    )

"""Compilation of the sequential loops. Every kernel is compiled through these decorators.

Compiled code checks no index unless NUMBA_BOUNDSCHECK=1, so what comes from a message, a model or
a state file must be checked before it becomes one.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from learners.code_cache import CodeCache, warn_uncached
from learners.compiler.helpers import register_helper
from learners.compiler.pipeline import HelperPipeline, Pipeline, ScalarPipeline

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

KERNELS: dict[str, Any] = {}
"""numba's dispatchers of those imported so far, by MODULE:NAME."""


def compiled(function: Function) -> Function:
    """Compile on first call, without the GIL, and cache the result on disk."""
    return _cached(function)


def inlined(function: Function) -> Function:
    """Compile into each caller, which spares a small helper the reference counting of a call."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def stage(function: Function) -> Function:
    """As `compiled`, for a loop that allocates nothing.

    Without numba's memory management a slice or a call costs no reference counting, and there is
    about half as much to compile. What it calls loses that management too, so it must call no
    `compiled` function.
    """
    return _cached(function, _nrt=False)


def scalar_stage(function: Function) -> Function:
    """As `stage`, for loops so short that unrolling and vectorising them only cost time."""
    return _cached(function, ScalarPipeline, _nrt=False)


def step(function: Function) -> Function:
    """Compiled into its callers, and still a plain function for Python. It cannot allocate."""
    register_helper(numba.njit(function, _nrt=False, pipeline_class=HelperPipeline, **_OPTIONS))
    return function


def _cached(function: Function, pipeline: type = Pipeline, **options: bool) -> Function:
    kernel: Any = numba.njit(function, nogil=True, pipeline_class=pipeline, **_OPTIONS, **options)
    KERNELS[f"{function.__module__}:{function.__qualname__}"] = kernel
    try:
        kernel._cache = CodeCache(function)
    except RuntimeError:
        warn_uncached()
    return cast(Function, kernel)

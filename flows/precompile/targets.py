"""One build of each kernel for each portable target, kept beside the source.

numba fixes its target when the first kernel is imported. So each target gets a process, and this
one imports no kernel.
"""

import multiprocessing
import os
import pickle
import pkgutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from llvmlite.binding import get_process_triple

from learners.instruction_sets import Target, portable_targets

Result = TypeVar("Result")


def precompile() -> None:
    """Only the slowest target's code is run, so any machine can build for all."""
    if targets := portable_targets(get_process_triple()):
        *faster, slowest = targets
        build = partial(_compile, _run_for(slowest, _signatures_in_use))
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(_run_for, work=build), faster))


def _run_for(target: Target, work: Callable[[], Result]) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _aim_at, (target,)) as pool:
        return pool.submit(work).result()


def _aim_at(target: Target) -> None:
    _, name, features = target
    os.environ.update(NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR="")


def _signatures_in_use() -> bytes:
    """By kernel. Pickled, since reading them imports kernels."""
    from flows.precompile.rehearsal import rehearse_all
    from learners.compiled import KERNELS

    rehearse_all()
    return pickle.dumps({name: kernel.signatures for name, kernel in KERNELS.items()})


def _compile(signatures: bytes) -> None:
    for name, wanted in pickle.loads(signatures).items():
        for signature in wanted:
            pkgutil.resolve_name(name).compile(signature)

"""Arrays that are placed for the processor's caches."""

import contextlib
import mmap

import numpy as np
from numpy.typing import DTypeLike

from learners.arrays import Array

_LINE, _HUGE_PAGE = 64, 2**21


def aligned_zeros(count: int, kind: DTypeLike) -> Array:
    """It starts on a cache line. A large one asks for huge pages, as the kernels jump about."""
    size = count * np.dtype(kind).itemsize
    if size < _HUGE_PAGE // 4 or not hasattr(mmap, "MADV_HUGEPAGE"):
        unit, memory = _LINE, np.zeros(size + _LINE, np.uint8)
    else:
        pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, access=mmap.ACCESS_COPY)
        with contextlib.suppress(OSError):  # Linux can be built without them.
            pages.madvise(mmap.MADV_HUGEPAGE)
        unit, memory = _HUGE_PAGE, np.frombuffer(pages, np.uint8)
    return memory[-memory.ctypes.data % unit :][:size].view(kind)

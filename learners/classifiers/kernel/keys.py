"""From a feature's value to its key in a channel, by LightGBM's rules for odd values."""

import numpy as np

from learners.classifiers.kernel.tables import HIGHEST_KEY
from learners.compiled import inlined

_INFINITY = int(np.float32(np.inf).view(np.int32))
_ZERO = int(np.float32(1e-35).view(np.int32))
"""LightGBM reads anything up to this size as zero."""


@inlined
def numerical_key(value: float, nan_key: int, zero_key: int) -> np.int32:
    bits = np.float32(value).view(np.int32)
    size = np.int32(bits & HIGHEST_KEY)
    key = np.int32(~size if bits < 0 else size)
    key = np.int32(zero_key) if size <= _ZERO else key
    return np.int32(nan_key) if size > _INFINITY else key


@inlined
def category_key(value: float) -> np.int32:
    """Rounded towards zero. NaN and negative values get a key that is in no set."""
    return np.int32(value) if -1 < value < HIGHEST_KEY else np.int32(-1)

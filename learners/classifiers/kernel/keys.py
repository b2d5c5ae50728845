"""From a feature's value to its key in a channel, by the channel's rules for odd values."""

import numpy as np

from learners.classifiers.kernel.tables import HIGHEST_KEY
from learners.compiled import inlined

_INFINITY = int(np.float32(np.inf).view(np.int32))


@inlined
def numerical_key(value: float, nan_key: int, zero_key: int, zero: float) -> np.int32:
    bits = np.float32(value).view(np.int32)
    size = np.int32(bits & HIGHEST_KEY)
    key = np.int32(~size if bits < 0 else size)
    key = np.int32(zero_key) if size <= np.float32(zero).view(np.int32) else key
    return np.int32(nan_key) if size > _INFINITY else key


@inlined
def category_key(value: float, nan_key: int) -> np.int32:
    """Rounded towards zero. Negative values get a key that is in no set."""
    key = np.int32(value) if -1 < value < HIGHEST_KEY else np.int32(-1)
    return np.int32(nan_key) if np.isnan(value) else key

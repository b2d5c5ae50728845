"""From features' values to their keys in a channel, by the channel's rules for odd values."""

from typing import Any

import numpy as np

from learners.classifiers.kernel.lanes import above, filled, truncated, where
from learners.classifiers.kernel.tables import HIGHEST_KEY
from learners.compiled import step

_INFINITY, _TOO_LARGE = np.array([np.inf, 2**31], np.float32).view(np.int32)


@step
def keys_of(bits: Any, nan_keys: Any, zero_keys: Any, zeros: Any) -> Any:
    """All are lanes: the bits of float32 values, and the rules of their `Channels`.

    A category is rounded towards zero. No set has a negative one, which stands in for a huge one.
    """
    sizes = bits & HIGHEST_KEY
    numbers = where(above(bits, -1), sizes, sizes ^ -1)
    numbers = where(above(sizes, zeros), numbers, zero_keys)
    categories = where(above(filled(_TOO_LARGE), sizes), truncated(bits), -1)
    return where(above(sizes, _INFINITY), nan_keys, where(above(zeros, -1), numbers, categories))

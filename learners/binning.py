"""From a number that a score decides to an index that is safe in compiled code."""

import numpy as np

from learners.arrays import Floats, Ints


def bin_numbers(places: Floats, bins: int) -> Ints:
    """Rounded down, and from 0 to `bins - 1`. NaN, which has no integer, goes in the first bin."""
    return np.asarray(np.fmin(np.fmax(places, 0), bins - 1), np.int64)

"""Float64 rows as float32 rows that take the same paths, through tables made for that purpose.

Rounding could move a value across a threshold. Its rank among the thresholds says exactly on which
side of each it lies, and is small enough for float32. Ranks count from that of zero, which stays
zero, and other values lie halfway between two, so the rules for missing values still hold.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32, Ints
from learners.classifiers.trees import starts
from learners.compiled import compiled


class Edges(NamedTuple):
    """By numerical channel, its distinct thresholds in order."""

    starts: Ints
    values: Floats
    negatives: Ints
    """How many are below zero."""


def rank_thresholds(channel: Ints, thresholds: Floats, channels: int) -> tuple[Edges, Ints]:
    """Also returns each threshold's rank."""
    values, value = np.unique(thresholds, return_inverse=True)
    distinct, edge = np.unique((channel << 32) + value, return_inverse=True)
    owners, values = distinct >> 32, values[distinct % 2**32]
    first = starts(np.bincount(owners, minlength=channels))
    negatives = np.bincount(owners[values < 0], minlength=channels)
    return Edges(first, values, negatives), edge - (first[:-1] + negatives)[channel]


@compiled
def rank_rows(edges: Edges, columns: Array, zeros: Floats32, features: Floats) -> Floats32:
    """[row, channel]. A category is only rounded towards zero."""
    ranks = np.empty((len(features), len(columns)), np.float32)
    for row in range(len(features)):
        for channel in range(len(columns)):
            value = features[row, columns[channel]]
            if channel >= len(edges.negatives) or np.isnan(value):
                ranks[row, channel] = np.trunc(value)
            elif abs(value) <= zeros[channel]:
                ranks[row, channel] = 0
            else:
                first = below = edges.starts[channel]
                size = edges.starts[channel + 1] - first
                # A binary search whose only branch does not depend on the value.
                while size > 1:
                    half = size >> 1
                    below += half * (edges.values[uint64(below + half - 1)] < value)
                    size -= half
                below += edges.values[uint64(below)] < value
                ranks[row, channel] = below - first - edges.negatives[channel] - 0.5
    return ranks

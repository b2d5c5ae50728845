"""Float64 rows as float32 rows that take the same paths, through tables made for that purpose.

Rounding could move a value across a threshold. Its rank among the thresholds says exactly on which
side of each it lies, and is small enough for float32. Ranks count from that of zero, which stays
zero, and other values lie halfway between two, so the rules for missing values still hold.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32, Ints
from learners.classifiers.kernel.lanes import LANES, above, count, filled, load
from learners.classifiers.kernel.memory import aligned_zeros
from learners.classifiers.trees import starts
from learners.compiled import scalar_stage

_CHANNEL = np.dtype(
    [(name, np.uint32) for name in ("column", "pivots", "edges", "negatives")]
    + [("zero", np.float32)]
)
"""Where its pivots and its edges begin, in vectors, and how many edges are below zero."""
_ROWS = 16
"""Ranked together, so that a channel's edges are fetched once for all of them."""


class Edges(NamedTuple):
    """Each channel's distinct thresholds in order, in vectors that are filled up with infinity.

    Before them come its *pivots*: the last edge of each full vector.
    """

    channels: Array
    values: Floats


def rank_thresholds(
    channel: Ints, thresholds: Floats, columns: Ints, zeros: Floats32
) -> tuple[Edges, Floats, Ints, Ints]:
    """Also returns the edges alone, the rank of each, and which of them each threshold is."""
    values, value = np.unique(thresholds, return_inverse=True)
    distinct, edge = np.unique((channel << 32) + value, return_inverse=True)
    owners, values = distinct >> 32, values[distinct % 2**32]
    counts = np.bincount(owners, minlength=len(columns))
    places, full = np.arange(len(values)) - starts(counts)[owners], counts // LANES
    first = starts(np.column_stack([-(-full // LANES), full + 1]).ravel())
    channels = np.zeros(len(columns), _CHANNEL)
    channels["column"], channels["zero"] = columns, zeros
    channels["pivots"], channels["edges"] = first[:-1:2], first[1::2]
    channels["negatives"] = negatives = np.bincount(owners[values < 0], minlength=len(columns))
    padded, last = aligned_zeros(first[-1] * LANES, float), places % LANES == LANES - 1
    padded[:] = np.inf
    padded[first[2 * owners + 1] * LANES + places] = values
    padded[first[2 * owners[last]] * LANES + places[last] // LANES] = values[last]
    return Edges(channels, padded), values, places - negatives[owners], edge


@scalar_stage
def rank_rows(channels: Array, values: Floats, features: Floats, ranks: Floats32) -> None:
    """Fills in ranks[row, channel], from the `Edges`. A category is only rounded towards zero."""
    for top in range(0, len(features), _ROWS):
        end = top + _ROWS if top + _ROWS < len(features) else len(features)
        for number in range(len(channels)):
            channel = channels[uint64(number)]
            column, zero, negatives = channel.column, channel.zero, channel.negatives
            pivots, first = np.int64(channel.pivots), np.int64(channel.edges)
            for row in range(top, end):
                value, full = features[uint64(row), column], 0
                if abs(value) <= zero:
                    value = 0.0
                elif zero < 0:
                    value = np.trunc(value)
                elif value == value:
                    for vector in range(pivots, first):
                        full += count(above(filled(value), load(values, vector)))
                    below = count(above(filled(value), load(values, first + full)))
                    value = LANES * full + below - negatives - 0.5
                ranks[uint64(row), uint64(number)] = value

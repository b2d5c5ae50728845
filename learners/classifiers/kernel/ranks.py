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
from learners.compiled import compiled, step

_ROWS = 32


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
    values, below = np.empty(_ROWS), np.empty(_ROWS, np.int64)
    for top in range(0, len(features), _ROWS):
        rows = min(_ROWS, len(features) - top)
        for channel in range(len(columns)):
            for row in range(rows):
                values[row] = features[top + row, columns[channel]]
            if channel >= len(edges.negatives):
                for row in range(rows):
                    ranks[top + row, channel] = np.trunc(values[row])
                continue
            first, end = edges.starts[channel], edges.starts[channel + 1]
            _search(edges.values, first, end - first, values, rows, below)
            for row in range(rows):
                rank = below[row] - first - edges.negatives[channel] - 0.5
                rank = 0.0 if abs(values[row]) <= zeros[channel] else rank
                ranks[top + row, channel] = np.nan if np.isnan(values[row]) else rank
    return ranks


@step
def _search(edges: Floats, first: int, size: int, values: Floats, rows: int, below: Ints) -> None:
    """Binary searches in lockstep and without branches, so that the processor overlaps them."""
    for row in range(rows):
        below[row] = first
    while size:
        half = max(size >> 1, 1)
        for row in range(rows):
            below[row] += half * (edges[uint64(below[row] + half - 1)] < values[row])
        size -= half

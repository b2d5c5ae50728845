"""A weight on every leaf, added to the models' log-odds and learned at three step sizes.

The steps are AdaGrad's, but the sum of squared errors fades, so that a leaf never stops learning.
"""

import math

import numpy as np

from learners.adaptive.moves import MOST_WEIGHT, target
from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Bools, Floats, Floats32
from learners.batch import NO_LABEL
from learners.compiled import compiled

PACES = ("slow", "middle", "fast")
SLOW, MIDDLE, FAST, SQUARES = range(4)
"""The columns of a cell."""
MOST_CELLS = 12288
"""Leaves beyond this many share cells with earlier ones."""


@compiled
def play_leaves(
    moves: Array,
    inputs: Floats,
    leaves: Array,
    has_leaves: Bools,
    starts: Array,
    cells: Floats32,
    steps: Floats,
    kept: Floats32,
    shifts: Floats,
    first: int,
) -> None:
    """cells[slot, starts[tree] + leaf]. A visit by a label keeps `kept` of each column."""
    heads, trees, size = inputs.shape[1], leaves.shape[1], np.uint64(cells.shape[1])
    keep_slow, keep_middle, keep_fast, keep_squares = kept[0], kept[1], kept[2], kept[3]
    visited = np.empty(trees, np.uint64)
    for move in moves:
        row, slot = np.uint64(move["row"]), np.uint64(move["slot"])
        if not has_leaves[row]:
            continue
        for head in range(heads):
            slow = middle = fast = np.float32(0.0)
            count = np.uint64(0)
            for tree in range(head, trees, heads):
                cell = np.uint64(starts[np.uint64(tree)] + leaves[row, np.uint64(tree)])
                while cell >= size:
                    cell -= size
                visited[count] = cell
                count += np.uint64(1)
                slow += cells[slot, cell, SLOW]
                middle += cells[slot, cell, MIDDLE]
                fast += cells[slot, cell, FAST]
            if move["label"] == NO_LABEL:
                shifts[row, head, first + SLOW] = slow
                shifts[row, head, first + MIDDLE] = middle
                shifts[row, head, first + FAST] = fast
                continue

            base, weight = inputs[row, head, BASE], min(abs(move["weight"]), MOST_WEIGHT)
            wanted = target(move, head + (heads == 1), base)
            slow_error = weight * (wanted - sigmoid(base + slow))
            middle_error = weight * (wanted - sigmoid(base + middle))
            fast_error = weight * (wanted - sigmoid(base + fast))
            square = np.float32((slow_error**2 + middle_error**2 + fast_error**2) / 3)
            slow = np.float32(steps[SLOW] * slow_error)
            middle = np.float32(steps[MIDDLE] * middle_error)
            fast = np.float32(steps[FAST] * fast_error)
            for at in range(count):
                cell = visited[at]
                squares = keep_squares * cells[slot, cell, SQUARES] + square
                rate = np.float32(1.0) / math.sqrt(np.float32(1.0) + squares)
                cells[slot, cell, SLOW] = keep_slow * cells[slot, cell, SLOW] + rate * slow
                cells[slot, cell, MIDDLE] = keep_middle * cells[slot, cell, MIDDLE] + rate * middle
                cells[slot, cell, FAST] = keep_fast * cells[slot, cell, FAST] + rate * fast
                cells[slot, cell, SQUARES] = squares

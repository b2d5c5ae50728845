"""A weight on every leaf, added to the models' log-odds and learned at three paces.

The steps are AdaGrad's, but the sum of squared errors fades, so that a leaf never stops learning.
"""

import math

import numpy as np

from learners.adaptive.lanes import load, store
from learners.adaptive.moves import MOST_WEIGHT, target
from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Bools, Floats, Floats32
from learners.batch import NO_LABEL
from learners.compiled import stage

PACES = ("slow", "middle", "fast")
_SQUARES, _WIDTH = 3, 4
"""A cell holds a weight for each pace, and then the sum of squared errors."""
CELL_BYTES = 4 * _WIDTH
_STEPS = (0.07, 0.35, 2.0)
"""By pace, for a single tree. Many trees share the step by the square root of their number."""
_FADING = (1e-5, 3e-3, 1e-5, 1e-4)
"""What each part of a cell loses when a label changes it. The middle pace is for passing drift."""
_LEAST_SQUARES = 1e-4
"""A label that every pace foresaw this well is not worth a pass over the cells."""
_KEPT, _SUMS, _STEP, _GROWTH = range(4)


def initial_cells(count: int) -> Floats32:
    return np.zeros((count, _WIDTH), np.float32)


def working_space() -> Floats32:
    spare = initial_cells(4)
    spare[_KEPT] = 1.0 - np.array(_FADING)
    return spare


@stage
def play_leaves(
    moves: Array,
    inputs: Floats,
    places: Array,
    placed: Bools,
    cells: Floats32,
    shifts: Floats,
    first: int,
    spare: Floats32,
) -> None:
    """places[row, tree] is a cell, where `placed[row]`. Tree t belongs to head t mod heads."""
    heads = inputs.shape[1]
    trees = places.shape[1] // heads
    share = 1.0 / math.sqrt(max(trees, 1))
    kept = load(spare, (_KEPT,), _WIDTH)
    nothing = kept * 0.0
    for move in moves:
        row, slot = move["row"], move["slot"]
        for head in range(heads if placed[row] else 0):
            # Two running sums, so that an addition need not wait for the one before.
            even = odd = nothing
            for tree in range(trees):
                cell = places[row, np.uint64(tree * heads + head)]
                even, odd = odd + load(cells, (slot, cell), _WIDTH), even
            store(spare, (_SUMS,), even + odd)
            if move["label"] == NO_LABEL:
                for pace in range(_SQUARES):
                    shifts[row, head, first + pace] = spare[_SUMS, pace]
                continue

            base, weight = inputs[row, head, BASE], min(abs(move["weight"]), MOST_WEIGHT)
            wanted, squares = target(move, head + (heads == 1), base), 0.0
            for pace in range(_SQUARES):
                error = weight * (wanted - sigmoid(base + spare[_SUMS, pace]))
                spare[_STEP, pace] = share * _STEPS[pace] * error
                squares += error * error / _SQUARES
            if squares < _LEAST_SQUARES:
                continue
            spare[_GROWTH, _SQUARES], start = squares, np.float32(1.0 + squares)
            step, growth = load(spare, (_STEP,), _WIDTH), load(spare, (_GROWTH,), _WIDTH)
            for tree in range(trees):
                cell = places[row, np.uint64(tree * heads + head)]
                rate = np.float32(1.0) / math.sqrt(start + cells[slot, cell, _SQUARES])
                before = load(cells, (slot, cell), _WIDTH)
                store(cells, (slot, cell), before * kept + growth + step * rate)

"""A weight on every leaf, added to the models' log-odds and learned at three paces.

The steps are AdaGrad's, but the sum of squared errors decays, so that a leaf never stops learning.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.adaptive.odds import BASE, sigmoid
from learners.adaptive.updates import ExpertBatch, target
from learners.arrays import Array, Bools, Floats32
from learners.batch import MAX_WEIGHT, NO_LABEL
from learners.compiled import inlined, stage
from learners.simd import load, store

PACES = ("slow", "middle", "fast")
_SQUARES, _WIDTH = 3, 4
"""A cell holds a weight for each pace, and then the sum of squared errors."""
CELL_BYTES = 4 * _WIDTH
_STEPS = (0.07, 0.35, 2.0)
"""By pace, for a single tree. Many trees share the step by the square root of their number."""
_DECAY = (1e-5, 3e-3, 1e-5, 1e-4)
"""What each part of a cell loses when a label changes it. The middle pace is for passing drift."""
_LEAST_SQUARES = 1e-4
"""A label that every pace foresaw this well is not worth a pass over the cells."""
_KEPT, _SUMS, _STEP, _GROWTH = range(4)
"""The rows of the scratch array."""


class Table(NamedTuple):
    """The weights of every key, and which of them each row of a batch uses."""

    cells: Floats32
    """[slot, cell]."""
    active: Array
    """[row, tree]: a cell. Tree t belongs to head t mod heads."""
    has_cells: Bools
    scratch: Floats32


def initial_cells(count: int) -> Floats32:
    return np.zeros((count, _WIDTH), np.float32)


def blank_scratch() -> Floats32:
    scratch = initial_cells(4)
    scratch[_KEPT] = 1.0 - np.array(_DECAY)
    return scratch


@stage
def process(batch: ExpertBatch, table: Table, first_expert: int) -> None:
    heads = batch.inputs.shape[1]
    trees = table.active.shape[1] // heads
    for update in batch.updates:
        row = update["row"]
        for head in range(heads if table.has_cells[row] else 0):
            _sum_weights(table, update, head, heads, trees)
            if update["label"] == NO_LABEL:
                for pace in range(_SQUARES):
                    batch.shifts[row, head, first_expert + pace] = table.scratch[_SUMS, pace]
            else:
                _adagrad_step(table, update, head, heads, trees, batch.inputs[row, head, BASE])


@inlined
def _sum_weights(table: Table, update: Array, head: int, heads: int, trees: int) -> None:
    # Two running sums, so that an addition need not wait for the one before.
    even = odd = load(table.scratch, (_KEPT,), _WIDTH) * 0.0
    for tree in range(trees):
        cell = table.active[update["row"], np.uint64(tree * heads + head)]
        even, odd = odd + load(table.cells, (update["slot"], cell), _WIDTH), even
    store(table.scratch, (_SUMS,), even + odd)


@inlined
def _adagrad_step(
    table: Table, update: Array, head: int, heads: int, trees: int, base: float
) -> None:
    """weight ← (1 - decay)·weight + step·error / √(1 + Σ error²), in each of the row's cells."""
    cells, active, _, scratch = table
    row, slot = update["row"], update["slot"]
    weight = min(abs(float(update["weight"])), MAX_WEIGHT)
    wanted, share, squares = target(update, head, heads, base), 1.0 / math.sqrt(max(trees, 1)), 0.0
    for pace in range(_SQUARES):
        error = weight * (wanted - sigmoid(base + scratch[_SUMS, pace]))
        scratch[_STEP, pace] = share * _STEPS[pace] * error
        squares += error * error / _SQUARES
    if squares < _LEAST_SQUARES:
        return
    scratch[_GROWTH, _SQUARES], start = squares, np.float32(1.0 + squares)
    kept, step = load(scratch, (_KEPT,), _WIDTH), load(scratch, (_STEP,), _WIDTH)
    growth = load(scratch, (_GROWTH,), _WIDTH)
    for tree in range(trees):
        cell = active[row, np.uint64(tree * heads + head)]
        rate = np.float32(1.0) / math.sqrt(start + cells[slot, cell, _SQUARES])
        store(cells, (slot, cell), load(cells, (slot, cell), _WIDTH) * kept + growth + step * rate)

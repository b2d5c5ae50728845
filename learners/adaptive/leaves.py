"""A weight on every leaf of one model, learned by AdaGrad at three step sizes."""

import numpy as np

from learners.adaptive.moves import target
from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Bools, Floats, Floats32
from learners.batch import NO_LABEL
from learners.compiled import compiled

STEPS = (0.004, 0.025, 0.15)
MOST_CELLS = 12288


@compiled
def play_leaves(
    moves: Array, inputs: Floats, leaves: Array, has_leaves: Bools, starts: Array,
    cells: Floats32, shifts: Floats, first: int, tune: Floats,
) -> None:  # fmt: skip
    heads, trees = inputs.shape[1], leaves.shape[1]
    offset = 1 if heads == 1 else 0
    for move in moves:
        row, slot = move["row"], move["slot"]
        if not has_leaves[row]:
            continue
        for head in range(heads):
            slow = middle = fast = np.float32(0.0)
            for tree in range(head, trees, heads):
                cell = np.uint64(starts[tree] + leaves[row, tree])
                slow += cells[slot, cell, 0]
                middle += cells[slot, cell, 1]
                fast += cells[slot, cell, 2]
            if move["label"] == NO_LABEL:
                shifts[row, head, first] = slow
                shifts[row, head, first + 1] = middle
                shifts[row, head, first + 2] = fast
                continue
            base = inputs[row, head, BASE]
            wanted, weight = target(move, head + offset, base), min(abs(move["weight"]), tune[3])
            e0 = weight * (wanted - sigmoid(base + slow))
            e1 = weight * (wanted - sigmoid(base + middle))
            e2 = weight * (wanted - sigmoid(base + fast))
            square = np.float32((e0 * e0 + e1 * e1 + e2 * e2) / 3)
            slow, middle, fast = (
                np.float32(tune[0] * e0),
                np.float32(tune[1] * e1),
                np.float32(tune[2] * e2),
            )
            most, start = np.float32(tune[4]), np.float32(tune[5])
            for tree in range(head, trees, heads):
                cell = np.uint64(starts[tree] + leaves[row, tree])
                seen = min(cells[slot, cell, 3] + square, most)
                rate = np.float32(1.0) / np.sqrt(start + seen)
                cells[slot, cell, 0] += rate * slow
                cells[slot, cell, 1] += rate * middle
                cells[slot, cell, 2] += rate * fast
                cells[slot, cell, 3] = seen

"""A batch as one list of moves, which each stage of the learner plays in turn."""

import numpy as np

from learners.adaptive.odds import sigmoid
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL, Batch
from learners.compiled import stage, step

MOVE = np.dtype(
    [
        ("row", np.int64),
        ("slot", np.int64),
        ("label", np.int64),  # NO_LABEL decides the row.
        ("weight", np.float64),  # Negative takes the label back.
        ("clock", np.float64),  # Labels that the key has learned, this one included.
        ("age", np.float64),  # Labels learned since this one first was.
        ("revision", np.bool_),
    ],
    align=True,
)
MOST_WEIGHT = 5.0
"""Experts clip importance weights here, since one audited label should not undo fifty others."""


@step
def faded(value: float, kept: float) -> float:
    """Ends at zero, not among the subnormal numbers, which are a hundred times slower."""
    return value * kept if abs(value) > 1e-100 else 0.0


@step
def target(move: Array, label: int, base: float) -> float:
    """What a gradient expert steps towards.

    Taking a label back steps towards the models' own score. Reversing the gradient instead would
    overshoot without bound when many labels are retracted at once.
    """
    if move["weight"] < 0.0:
        return sigmoid(base)
    return 1.0 if move["label"] == label else 0.0


def plan_moves(batch: Batch, learned: Floats) -> Array:
    """Key by key, so that a key's state is fetched from memory once. Advances `learned[slot]`."""
    steps, rows, lessons = batch.steps, batch.rows, batch.feedback
    if len(learned) > 1:
        slots = np.concatenate([rows.slot, rows.slot[lessons.row[::-1]]])[steps]
        steps = steps[np.argsort(slots, kind="stable")]
    moves = np.zeros(len(steps) + len(lessons.row), MOVE)
    taught = lessons.row, lessons.label, lessons.previous, lessons.weight
    return moves[: _fill(moves, steps, rows.slot, rows.learned_at, learned, *taught)]


@stage
def _fill(
    moves: Array,
    steps: Ints,
    slots: Ints,
    marks: Floats,
    learned: Floats,
    rows: Ints,
    labels: Ints,
    previous: Ints,
    weights: Floats,
) -> int:
    count = 0
    for at in steps:
        row = at if at >= 0 else rows[~at]
        slot = slots[row]
        revision = at < 0 and previous[~at] >= 0 and marks[row] > 0.0
        # A revision takes the previous label back before it gives the new one, if any.
        for part in range(0 if revision else 1, 2):
            move = moves[count]
            move["label"] = NO_LABEL
            if at < 0:
                move["label"] = labels[~at] if part else previous[~at]
                if move["label"] < 0:
                    continue
                if not revision:
                    learned[slot] += 1.0
                    marks[row] = learned[slot]
                move["weight"] = weights[~at] if part else -weights[~at]
                move["age"] = max(learned[slot] - marks[row], 0.0)
            move["row"], move["slot"] = row, slot
            move["clock"], move["revision"] = learned[slot], revision
            count += 1
    return count

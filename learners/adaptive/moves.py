"""A batch as one list of moves, which each stage of the learner plays in turn."""

import numpy as np

from learners.adaptive.odds import sigmoid
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL, Batch
from learners.compiled import compiled, inlined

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
"""Members clip importance weights here, since one audited label should not undo fifty others."""


@inlined
def target(move: Array, label: int, base: float) -> float:
    """What a gradient member steps towards.

    Taking a label back steps towards the models' own score. Reversing the gradient instead would
    overshoot without bound when many labels are retracted at once.
    """
    if move["weight"] < 0.0:
        return sigmoid(base)
    return 1.0 if move["label"] == label else 0.0


def plan_moves(batch: Batch, learned: Floats) -> Array:
    """Key by key, so that a key's state is fetched from memory once. Advances `learned[slot]`."""
    steps, rows, lessons = batch.steps, batch.rows, batch.lessons
    if len(learned) > 1:
        slots = np.concatenate([rows.slot, rows.slot[lessons.row[::-1]]])[steps]
        steps = steps[np.argsort(slots, kind="stable")]
    moves = np.zeros(len(steps) + len(lessons.row), MOVE)
    taught = lessons.row, lessons.label, lessons.previous, lessons.weight
    return moves[: _fill(moves, steps, rows.slot, rows.mark, learned, *taught)]


@compiled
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
    for step in steps:
        row = step if step >= 0 else rows[~step]
        slot = slots[row]
        revision = step < 0 and previous[~step] >= 0 and marks[row] > 0.0
        for part in range(0 if revision else 1, 2):
            move = moves[count]
            move["label"] = NO_LABEL
            if step < 0:
                move["label"] = labels[~step] if part else previous[~step]
                if move["label"] < 0:
                    continue
                if not revision:
                    learned[slot] += 1.0
                    marks[row] = learned[slot]
                move["weight"] = weights[~step] if part else -weights[~step]
                move["age"] = max(learned[slot] - marks[row], 0.0)
            move["row"], move["slot"] = row, slot
            move["clock"], move["revision"] = learned[slot], revision
            count += 1
    return count

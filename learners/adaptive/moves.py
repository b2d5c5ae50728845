"""A batch as the list of moves that every stage plays, with over-reported classes thinned out.

Labels that are a fair sample of the events have the same mean score as the events around them.
When one class is reported sooner or more often, they do not. The gap is summed over the labels
learned, and while it is beyond chance, labels of the class that widens it are passed over.
"""

import math

import numpy as np

from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL
from learners.compiled import compiled, inlined

MOVE = np.dtype(
    [
        ("row", np.int64),
        ("slot", np.int64),
        ("label", np.int64),  # NO_LABEL decides the row.
        ("weight", np.float64),  # Negative takes the label back.
        ("clock", np.float64),  # Labels that the key has learned, this one included.
        ("age", np.float64),  # Labels learned since this one first was: zero unless corrected.
    ],
    align=True,
)
EVENTS, LEARNED, PASSED_OVER = range(3)
"""The columns of `tally`."""
CROWD, GAP, VARIANCE, PULL = range(4)
"""The columns of `balance`."""
_CROWD_EVENTS = 64


@inlined
def target(move: Array, label: int, base: float) -> float:
    """What a gradient member steps towards. Taking a label back steps to the models' own score."""
    if move["weight"] < 0.0:
        return sigmoid(base)
    return 1.0 if move["label"] == label else 0.0


@inlined
def _put(
    move: Array, row: int, slot: int, label: int, weight: float, clock: float, age: float
) -> None:
    move["row"], move["slot"], move["label"] = row, slot, label
    move["weight"], move["clock"], move["age"] = weight, clock, age


@compiled
def plan_moves(
    steps: Ints, slots: Ints, marks: Floats, inputs: Floats, surprise: Array,
    rows: Ints, labels: Ints, previous: Ints, weights: Floats,
    tally: Floats, balance: Floats, tune: Floats,
) -> Array:  # fmt: skip
    heads = inputs.shape[1]
    first = 1 if heads == 1 else 0
    moves = np.empty(len(steps) + len(rows), MOVE)
    count = 0
    for step in steps:
        if step >= 0:
            slot = slots[step]
            tally[slot, EVENTS] += 1.0
            rate = 1.0 / min(tally[slot, EVENTS], _CROWD_EVENTS)
            for head in range(heads):
                above = sigmoid(inputs[step, head, BASE]) - balance[slot, head, CROWD]
                balance[slot, head, CROWD] += rate * above
                surprise[step, head] = (1.0 - rate) * above
            _put(moves[count], step, slot, NO_LABEL, 0.0, tally[slot, LEARNED], 0.0)
            count += 1
            continue
        row, label, weight = rows[~step], labels[~step], weights[~step]
        slot = slots[row]
        clock = tally[slot, LEARNED]
        if previous[~step] >= 0 and marks[row] > 0.0:
            age = max(clock - marks[row], 0.0)
            _put(moves[count], row, slot, previous[~step], -weight, clock, age)
            count += 1
            if label >= 0:
                _put(moves[count], row, slot, label, weight, clock, age)
                count += 1
            continue
        marks[row] = 0.0
        if label < 0:
            continue
        head = max(label - first, 0)
        side = 1.0 if label >= first else -1.0
        keep = 1.0 - tune[0]
        balance[slot, head, PULL] += 0.0
        if side * balance[slot, head, GAP] > tune[1] * math.sqrt(balance[slot, head, VARIANCE]):
            tally[slot, PASSED_OVER] += 1.0
            balance[slot, head, GAP] *= keep
            balance[slot, head, VARIANCE] *= keep * keep
            continue
        for head in range(heads):
            above = weight * surprise[row, head]
            balance[slot, head, GAP] = keep * balance[slot, head, GAP] + above
            balance[slot, head, VARIANCE] = keep**2 * balance[slot, head, VARIANCE] + above**2
        tally[slot, LEARNED] = marks[row] = clock + 1.0
        _put(moves[count], row, slot, label, weight, clock + 1.0, 0.0)
        count += 1
    return moves[:count]

"""A batch as one list of decisions and label updates, which each expert processes in turn."""

from typing import NamedTuple

import numpy as np

from learners.adaptive.odds import label_of, sigmoid
from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import NO_LABEL, Batch, Feedback
from learners.compiled import stage, step
from learners.recordings import ONCE, Calls

UPDATE = np.dtype(
    [
        ("row", np.int64),
        ("slot", np.int64),
        ("label", np.int64),  # NO_LABEL decides the row.
        ("weight", np.float64),  # Negative takes the label back.
        ("clock", np.float64),  # Labels that the key has learned, this one included.
        ("age", np.float64),  # Labels learned since this one first was.
        ("decided", np.float64),  # Events by now, where others have decided them. Else zero.
        ("revision", np.bool_),
        ("early", np.bool_),  # Negatives have not begun to arrive, so no cohort is complete.
    ],
    align=True,
)


class Weighted(NamedTuple):
    """Updates, with what the kind of feedback and the costs make of them."""

    updates: Array
    expert_weights: Floats | None
    """By update, where the experts learn with other weights than they are judged with."""
    regrets: Floats | None
    """[row, label, action], where each event has its own costs."""

    def for_experts(self, call: Calls = ONCE) -> Array:
        if self.expert_weights is None:
            return self.updates
        balanced = call.copy(self.updates)
        call.assign(balanced["weight"], self.expert_weights)
        return balanced

    def among(self, rows: Bools) -> "Weighted":
        """With only the updates of these rows."""
        if (kept := rows[self.updates["row"]]).all():
            return self
        weights = None if self.expert_weights is None else self.expert_weights[kept]
        return Weighted(self.updates[kept], weights, self.regrets)


class ExpertBatch(NamedTuple):
    """A batch as the experts read it, with room for their predictions."""

    updates: Array
    inputs: Floats
    """[row, head, column], from `score_inputs`."""
    shifts: Floats
    """[event, head, expert]: what the expert adds to the log-odds of the models' mean score."""


@step
def discounted(value: float, factor: float) -> float:
    """Ends at zero, not among the subnormal numbers, which are a hundred times slower."""
    return value * factor if abs(value) > 1e-100 else 0.0


@step
def target(update: Array, head: int, heads: int, base: float) -> float:
    """The probability that a gradient step moves towards.

    Taking a label back steps towards the models' own score. Reversing the gradient instead would
    overshoot without bound when many labels are retracted at once.
    """
    if update["weight"] < 0.0:
        return sigmoid(base)
    return 1.0 if update["label"] == label_of(head, heads) else 0.0


def blank_updates(batch: Batch, call: Calls = ONCE) -> Array:
    """With room for every label to revise another."""
    return call.zeros(len(batch.steps) + len(batch.feedback.row), UPDATE)


def plan_updates(batch: Batch, learned: Floats, updates: Array) -> Array:
    """Key by key, so that a key's state is fetched from memory once. Advances `learned[slot]`."""
    steps, rows, feedback = batch.steps, batch.rows, batch.feedback
    if len(learned) > 1 and len(steps) > 1:
        slots = np.concatenate([rows.slot, rows.slot[feedback.row[::-1]]])[steps]
        steps = steps[np.argsort(slots, kind="stable")]
    return updates[: _fill(updates, steps, feedback, rows.slot, rows.learned_at, learned)]


@stage
def _fill(
    updates: Array, steps: Ints, feedback: Feedback, slots: Ints, learned_at: Floats, clock: Floats
) -> int:
    count = 0
    for at in steps:
        row = at if at >= 0 else feedback.row[~at]
        slot = slots[row]
        if at >= 0:
            _start(updates[count], row, slot, NO_LABEL, clock[slot])
            count += 1
            continue
        label, previous, weight = feedback.label[~at], feedback.previous[~at], feedback.weight[~at]
        revision = previous >= 0 and learned_at[row] > 0.0
        if label >= 0 and not revision:
            clock[slot] += 1.0
            learned_at[row] = clock[slot]
        # A revision takes the previous label back before it gives the new one, if any.
        for each, change in ((previous if revision else NO_LABEL, -weight), (label, weight)):
            if each >= 0:
                update = updates[count]
                _start(update, row, slot, each, clock[slot])
                update["weight"], update["revision"] = change, revision
                update["age"] = max(clock[slot] - learned_at[row], 0.0)
                count += 1
    return count


@step
def _start(update: Array, row: int, slot: int, label: int, clock: float) -> None:
    update["row"], update["slot"], update["label"], update["clock"] = row, slot, label, clock

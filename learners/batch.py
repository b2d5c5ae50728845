"""A micro-batch as arrays, so that one compiled loop processes it in exact order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Array, Bools, Floats, Ints
from learners.compiled import inlined, step

NO_LABEL = -1
COST_ONLY = -2
"""The label of feedback that tells only what the chosen action cost."""
MAX_WEIGHT = 5.0
"""Learners clip importance weights here, so that a few audited labels do not drown the rest."""


class Rows(NamedTuple):
    """The batch's events, then earlier decisions that its labels refer to.

    All arrays are C-contiguous. An earlier decision comes back exactly as it was left.
    """

    slot: Ints
    """Which key's state the row uses."""
    time: Ints
    """The stream clock at the decision, in milliseconds. It never runs backwards."""
    scores: Floats
    """[row, model, label]: class probabilities, also for binary models."""
    leaves: NDArray[np.uint16]
    """[row, tree], as `Problem.leaves` describes. No trees unless the learner uses them."""
    has_leaves: Bools
    """False where the event came with precomputed scores."""
    context: Ints
    """The event's finite context, below `Problem.contexts`."""
    baseline: Ints
    """The action of the rule that the learner starts as, and is judged against."""
    costs: Floats
    """[row, label, action], or one matrix for all rows; see `costs_of`."""
    draw: Floats
    """Uniform on [0, 1), fixed by the seed, the key and the id."""
    belief: Floats
    """[row, label]. The models' mean score, unless the learner writes a better estimate."""
    risk: Floats
    """The chance that the event is not negative, as it is published. Likewise."""
    probabilities: Floats
    """[row, action]. Written by the learner, then perhaps by a guard."""
    action: Ints
    """Written by the learner, then perhaps by a guard."""
    expert: Ints
    """Written by the learner: which of its `experts` had the most weight."""
    learned_at: Floats
    """The learner's note of when it learned this row's label, for a later correction."""


WRITTEN = "belief", "risk", "probabilities", "action", "expert"
"""The columns of `Rows` in which a learner gives its decision."""


class Feedback(NamedTuple):
    """The batch's labels, each matched to its row."""

    row: Ints
    label: Ints
    """NO_LABEL retracts `previous`."""
    previous: Ints
    """The label that this one corrects, or NO_LABEL."""
    costs: Floats
    """[label in the batch, action]. A bandit may read only the entry of the row's action."""
    weight: Floats
    """One over the chance of being labelled, unclipped; 1 with full feedback."""
    time: Ints
    """The stream clock at the label."""
    orphaned: Bools
    """The row's key has been dropped since, so its slot means nothing. Only a learner whose keys
    share gets such labels."""


class Batch(NamedTuple):
    """Events and labels, and the order in which a learner takes them."""

    steps: Ints
    """`step >= 0` decides that row, and any other learns from the feedback at `~step`."""
    rows: Rows
    feedback: Feedback
    decision_context: dict[str, Array]
    """By row, what the learner saves with a decision; see `Learner.context_fields`."""
    events: int
    """The first `events` rows are decided in this batch, in row order."""
    reuse: object | None = None
    """Batches with the same token have the very same arrays, and the same steps."""


@inlined
def costs_of(matrices: Floats, row: int) -> Floats:
    """The row's own matrix, or the one that all rows share."""
    return matrices[min(row, len(matrices) - 1)]  # type: ignore[no-any-return]


@step
def expected_cost(belief: Floats, costs: Floats, action: int) -> float:
    expected = 0.0
    for label in range(len(belief)):
        expected += belief[label] * costs[label, action]
    return expected


@step
def cheapest_action(belief: Floats, costs: Floats, closed: Bools | None) -> int:
    """The open action of least expected cost. The first open one stands if no cost is a number."""
    cheapest, least = -1, np.inf
    for action in range(costs.shape[1]):
        expected = expected_cost(belief, costs, action)
        if (closed is None or not closed[action]) and (cheapest < 0 or expected < least):
            cheapest, least = action, expected
    return cheapest


@inlined
def drawn_action(probabilities: Floats, draw: float) -> int:
    """The action that a uniform draw selects, never one of probability zero."""
    chosen = 0
    for action in range(len(probabilities)):
        if probabilities[action] > 0.0:
            chosen = action
            draw -= probabilities[action]
            if draw < 0.0:
                break
    return chosen

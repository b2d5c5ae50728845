"""The compiled loop of the guards that have a memory: the ceiling and the capacities."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Bools, Floats, Ints
from learners.batch import Feedback, Rows, cheapest_action, costs_of, expected_cost
from learners.compiled import inlined, stage, step
from learners.guards import capacity, ceiling
from learners.guards.capacity import Capacity
from learners.guards.ceiling import Ceiling

NONE = -1
NAMES = ("allow_below", "block_above", "shadow", "capacity", "ceiling", "holdout")
ALLOW_BELOW, BLOCK_ABOVE, SHADOW, CAPACITY, CEILING, HOLDOUT = range(len(NAMES))


class Limits(NamedTuple):
    """The guards that the loop enforces on a batch."""

    ceiling: Ceiling
    capacity: Capacity
    shared: Capacity
    """Of all keys together, in slot 0."""
    first_come: bool
    """Places go to the earliest events."""
    harmless: int
    blocks: Bools
    """By action: whether it makes a negative a false positive."""
    forced: Ints
    """By event, a hard bound's action or NONE. It stands, but counts against the limits."""
    closed: Bools
    """Scratch: the actions that the present event may not take."""


@stage
def enforce(steps: Ints, rows: Rows, feedback: Feedback, limits: Limits, guard: Ints) -> None:
    """Change the actions that would break a limit, and note by event which `guard` did."""
    has_ceiling, harmless = limits.ceiling.rate > 0.0, limits.harmless
    for at in steps:
        row = at if at >= 0 else feedback.row[~at]
        slot = rows.slot[row]
        if at < 0:
            change = int(feedback.label[~at] == harmless) - (feedback.previous[~at] == harmless)
            if has_ceiling and change != 0 and limits.ceiling.rank[row] != ceiling.UNSEEN:
                ceiling.count_negative(limits.ceiling, slot, row, change * feedback.weight[~at])
            continue
        capacity.advance(limits.capacity, slot, rows.time[row])
        capacity.advance(limits.shared, 0, rows.time[row])
        free = limits.forced[row] == NONE
        intended = _restrict(rows, row, limits, guard) if free else rows.action[row]
        capacity.take(limits.capacity, slot, rows.action[row])
        capacity.take(limits.shared, 0, rows.action[row])
        if has_ceiling:
            limits.ceiling.blocked[row] = limits.blocks[rows.action[row]]
            limits.ceiling.rank[row] = _rank(rows, row, limits, intended)


@inlined
def _restrict(rows: Rows, row: int, limits: Limits, guard: Ints) -> int:
    """Move each closed action's probability to the cheapest open one.

    Returns the action that would have been taken without the ceiling.
    """
    slot, wanted, closed = rows.slot[row], rows.action[row], limits.closed
    belief, probabilities = rows.belief[row], rows.probabilities[row]
    costs = costs_of(rows.costs, row)
    _close_for_capacity(limits, slot, belief, costs, wanted)
    overflow, fallback = closed[wanted], NONE
    intended: int = cheapest_action(belief, costs, closed) if overflow else wanted
    if limits.ceiling.rate > 0.0 and ceiling.forbids(limits.ceiling, slot, belief[limits.harmless]):
        _close_blocks(limits.blocks, closed)
    for action in range(len(closed)):
        if closed[action] and probabilities[action] > 0.0:
            if fallback == NONE:
                fallback = cheapest_action(belief, costs, closed)
            probabilities[fallback] = min(probabilities[fallback] + probabilities[action], 1.0)
            probabilities[action] = 0.0
    if closed[wanted]:
        rows.action[row], guard[row] = fallback, CAPACITY if overflow else CEILING
    return intended


@step
def _close_for_capacity(
    limits: Limits, slot: int, belief: Floats, costs: Floats, wanted: int
) -> None:
    """Close the actions that have no place for this event, and note its demand."""
    own, shared, closed = limits.capacity, limits.shared, limits.closed
    for action in range(len(closed)):
        closed[action] = capacity.is_limited(own, action) or capacity.is_limited(shared, action)
    otherwise = expected_cost(belief, costs, cheapest_action(belief, costs, closed))
    for turn in range(len(closed)):
        # The wanted action comes first, since the others are asked for only in its place.
        action = (wanted + turn) % len(closed)
        if closed[action]:
            gain = otherwise - expected_cost(belief, costs, action)
            claim = np.inf if limits.first_come else gain
            closed[action] = capacity.refuses(own, slot, action, claim) or capacity.refuses(
                shared, 0, action, claim
            )
            if action == wanted or (closed[wanted] and gain > 0.0):
                capacity.request(own, slot, action, gain)
                capacity.request(shared, 0, action, gain)


@inlined
def _rank(rows: Rows, row: int, limits: Limits, intended: int) -> int:
    if not limits.blocks[intended]:
        return ceiling.UNWANTED
    if limits.forced[row] != NONE:
        return ceiling.TOP
    return int(ceiling.rank_of(rows.belief[row, limits.harmless]))


@inlined
def _close_blocks(blocks: Bools, closed: Bools) -> None:
    """Unless that leaves no action open: capacity comes before the ceiling."""
    room = False
    for action in range(len(closed)):
        room |= not (closed[action] or blocks[action])
    for action in range(len(closed)):
        closed[action] |= room and blocks[action]

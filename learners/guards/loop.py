"""The compiled loop of the guards that have a memory: the ceiling and the capacities."""

from typing import NamedTuple

from learners.arrays import Bools, Floats, Ints
from learners.batch import Feedback, Rows, cheapest_action
from learners.compiled import inlined, stage
from learners.guards import capacity, ceiling
from learners.guards.capacity import Capacity
from learners.guards.ceiling import Ceiling

NEGATIVE = 0
ALLOW = 0
NONE = -1
NAMES = ("allow_below", "block_above", "shadow", "capacity", "ceiling")
ALLOW_BELOW, BLOCK_ABOVE, SHADOW, CAPACITY, CEILING = range(len(NAMES))


class Limits(NamedTuple):
    """The guards that the loop enforces on a batch."""

    ceiling: Ceiling
    capacity: Capacity
    costs: Floats
    blocks: Bools
    """By action: whether it makes a negative a false positive."""
    forced: Ints
    """By event, a hard bound's action or NONE. It stands, but counts against the limits."""
    closed: Bools
    """Scratch: the actions that the present event may not take."""


@stage
def enforce(steps: Ints, rows: Rows, feedback: Feedback, limits: Limits, guard: Ints) -> None:
    """Change the actions that would break a limit, and note by event which `guard` did."""
    has_ceiling, has_capacity = limits.ceiling.rate > 0.0, len(limits.capacity.limits) > 0
    for step in steps:
        row = step if step >= 0 else feedback.row[~step]
        slot = rows.slot[row]
        if step < 0:
            change = int(feedback.label[~step] == NEGATIVE) - (feedback.previous[~step] == NEGATIVE)
            if has_ceiling and change != 0 and limits.ceiling.rank[row] != ceiling.UNSEEN:
                ceiling.count_negative(limits.ceiling, slot, row, change * feedback.weight[~step])
            continue
        if has_capacity:
            capacity.advance(limits.capacity, slot, rows.time[row])
        free = limits.forced[row] == NONE
        intended = _restrict(rows, row, limits, guard) if free else rows.action[row]
        if has_capacity:
            capacity.take(limits.capacity, slot, rows.action[row])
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
    for action in range(len(closed)):
        closed[action] = capacity.is_full(limits.capacity, slot, action)
    overflow, fallback = closed[wanted], NONE
    intended: int = cheapest_action(belief, limits.costs, closed) if overflow else wanted
    if limits.ceiling.rate > 0.0 and ceiling.forbids(limits.ceiling, slot, belief[NEGATIVE]):
        _close_blocks(limits.blocks, closed)
    for action in range(len(closed)):
        if closed[action] and probabilities[action] > 0.0:
            if fallback == NONE:
                fallback = cheapest_action(belief, limits.costs, closed)
            probabilities[fallback] = min(probabilities[fallback] + probabilities[action], 1.0)
            probabilities[action] = 0.0
    if closed[wanted]:
        rows.action[row], guard[row] = fallback, CAPACITY if overflow else CEILING
    return intended


@inlined
def _rank(rows: Rows, row: int, limits: Limits, intended: int) -> int:
    if not limits.blocks[intended]:
        return ceiling.UNWANTED
    if limits.forced[row] != NONE:
        return ceiling.TOP
    return int(ceiling.rank_of(rows.belief[row, NEGATIVE]))


@inlined
def _close_blocks(blocks: Bools, closed: Bools) -> None:
    """Unless that leaves no action open: capacity comes before the ceiling."""
    room = False
    for action in range(len(closed)):
        room |= not (closed[action] or blocks[action])
    for action in range(len(closed)):
        closed[action] |= room and blocks[action]

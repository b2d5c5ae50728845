"""The compiled loop of the guards that have a memory: the ceiling and the capacities."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import Feedback, Rows
from learners.compiled import compiled, inlined
from learners.guards import capacity, ceiling

NEGATIVE = 0
ALLOW = 0
NONE = -1
NAMES = ("allow_below", "block_above", "shadow", "capacity", "ceiling")
ALLOW_BELOW, BLOCK_ABOVE, SHADOW, CAPACITY, CEILING = range(len(NAMES))


class Ceiling(NamedTuple):
    rate: float
    """Zero when off."""
    blocks: Bools
    """By action: whether it makes a negative a false positive."""
    tail: Floats
    account: Floats
    rank: Array
    blocked: Array


class Capacity(NamedTuple):
    limits: Ints
    """By action; empty when off."""
    used: Array
    minutes: Ints


@compiled
def ration(
    steps: Ints,
    rows: Rows,
    lessons: Feedback,
    costs: Floats,
    forced: Ints,
    ceilings: Ceiling,
    capacities: Capacity,
    guard: Ints,
) -> None:
    """Move each closed action's probability to the cheapest open one.

    An action that a hard bound has `forced` stands, but uses up capacity and allowance.
    """
    rate, blocks, tail, account, ranks, blocked = ceilings
    limits, used, minutes = capacities
    belief, probabilities = rows.belief, rows.probabilities
    actions = costs.shape[1]
    closed = np.zeros(actions, np.bool_)
    for step in steps:
        if step < 0:
            row = lessons.row[~step]
            change = int(lessons.label[~step] == NEGATIVE) - (lessons.previous[~step] == NEGATIVE)
            if rate > 0.0 and change != 0 and ranks[row] != ceiling.UNSEEN:
                slot, weight = rows.slot[row], change * lessons.weight[~step]
                ceiling.count_negative(tail, account, slot, ranks[row], blocked[row], weight, rate)
            continue

        row, slot = step, rows.slot[step]
        wanted = intended = rows.action[row]
        if len(limits):
            capacity.advance(used, minutes, slot, rows.time[row])
        if forced[row] == NONE:
            closed[:] = False
            for action in range(len(limits)):
                closed[action] = capacity.is_full(used, slot, action, limits[action])
            overflow, fallback = closed[wanted], NONE
            if overflow:
                intended = _cheapest_open(belief, row, costs, closed)
            if rate > 0.0 and ceiling.forbids(tail, account, slot, belief[row, NEGATIVE], rate):
                _close_blocks(blocks, closed)
            for action in range(actions):
                if closed[action] and probabilities[row, action] > 0.0:
                    if fallback == NONE:
                        fallback = _cheapest_open(belief, row, costs, closed)
                    moved = probabilities[row, fallback] + probabilities[row, action]
                    probabilities[row, fallback], probabilities[row, action] = min(moved, 1.0), 0.0
            if closed[wanted]:
                rows.action[row] = fallback
                guard[row] = CAPACITY if overflow else CEILING

        if len(limits):
            capacity.take(used, minutes, slot, rows.action[row])
        if rate > 0.0:
            blocked[row] = blocks[rows.action[row]]
            if not blocks[intended]:
                ranks[row] = ceiling.UNWANTED
            elif forced[row] == NONE:
                ranks[row] = int(ceiling.rank_of(belief[row, NEGATIVE]))
            else:
                ranks[row] = ceiling.TOP


@inlined
def _close_blocks(blocks: Bools, closed: Bools) -> None:
    """Unless that leaves no action open: capacity comes before the ceiling."""
    room = False
    for action in range(len(closed)):
        room |= not (closed[action] or blocks[action])
    for action in range(len(closed)):
        closed[action] |= room and blocks[action]


@inlined
def _cheapest_open(belief: Floats, row: int, costs: Floats, closed: Bools) -> int:
    cheapest, least = NONE, np.inf
    for action in range(len(closed)):
        expected = 0.0
        for label in range(len(costs)):
            expected += belief[row, label] * costs[label, action]
        # The first open action stands if no cost is a number.
        if not closed[action] and (cheapest == NONE or expected < least):
            cheapest, least = action, expected
    return cheapest

"""The compiled loop of the guards that have a memory: the ceiling and the capacities."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import Lessons, Rows
from learners.compiled import compiled, inlined
from learners.guards import capacity, ceiling

NEGATIVE = 0
ALLOW, BLOCK = 0, 1
NONE = -1
NAMES = ("allow_below", "block_above", "shadow", "capacity", "ceiling")
ALLOW_BELOW, BLOCK_ABOVE, SHADOW, CAPACITY, CEILING = range(len(NAMES))


class Ceiling(NamedTuple):
    rate: float
    """Zero when off."""
    tail: Floats
    debt: Floats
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
    lessons: Lessons,
    costs: Floats,
    forced: Ints,
    ceilings: Ceiling,
    capacities: Capacity,
    guard: Ints,
) -> None:
    """Move each closed action's probability to the cheapest open one.

    An action that a hard bound has `forced` stands, but uses up capacity and allowance.
    """
    rate, tail, debt, ranks, blocked = ceilings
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
                ceiling.count_negative(tail, debt, slot, ranks[row], blocked[row], weight, rate)
            continue

        row, slot, wanted = step, rows.slot[step], rows.action[step]
        if len(limits):
            capacity.advance(used, minutes, slot, rows.time[row])
        if forced[row] == NONE:
            closed[:] = False
            for action in range(len(limits)):
                closed[action] = capacity.is_full(used, slot, action, limits[action])
            overflow, fallback = closed[wanted], NONE
            # Capacity comes first: the ceiling cannot close the last open action.
            if rate > 0.0 and not closed[BLOCK] and closed.sum() < actions - 1:
                closed[BLOCK] = ceiling.forbids(tail, debt, slot, belief[row, NEGATIVE], rate)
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
            blocked[row] = rows.action[row] == BLOCK
            if forced[row] == BLOCK:
                ranks[row] = ceiling.TOP
            elif wanted == BLOCK or blocked[row]:
                ranks[row] = int(ceiling.rank_of(belief[row, NEGATIVE]))
            else:
                ranks[row] = ceiling.UNWANTED


@inlined
def _cheapest_open(belief: Floats, row: int, costs: Floats, closed: Bools) -> int:
    cheapest, least = NONE, np.inf
    for action in range(len(closed)):
        expected = 0.0
        for label in range(len(costs)):
            expected += belief[row, label] * costs[label, action]
        if not closed[action] and expected < least:
            cheapest, least = action, expected
    return cheapest

"""From log-odds to the action of least expected cost."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Floats, Ints
from learners.compiled import step
from learners.costs import CostModel, cheapest_actions


class DecisionBoundaries(NamedTuple):
    """The costs and, with two classes, the log-odds at which the cheapest action changes."""

    costs: Floats
    """What each action costs beyond the best for the label, as a share of the worst mistake."""
    cuts: Floats
    actions: Ints
    """The cheapest action below each cut, and above the last."""


def decision_boundaries(model: CostModel) -> DecisionBoundaries:
    regret = model.matrix - model.matrix.min(axis=1, keepdims=True)
    costs = np.ascontiguousarray(regret / (regret.max() or 1.0), np.float64)
    if len(costs) > 2:
        return DecisionBoundaries(costs, np.empty(0), np.empty(0, np.int64))
    if_first, if_second = (np.subtract.outer(row, row) for row in costs)
    crossing = (if_first > 0) & (if_second < 0)
    cuts = np.unique(np.log(if_first[crossing]) - np.log(-if_second[crossing]))
    edges = np.concatenate([cuts[:1] - 2, cuts, cuts[-1:] + 2]) if len(cuts) else np.zeros(2)
    odds = (edges[1:] + edges[:-1]) / 2
    beliefs = np.exp(-np.logaddexp(0, np.outer(odds, [1, -1])))
    actions = cheapest_actions(beliefs, model.matrix[None])
    changes = np.diff(actions) != 0
    return DecisionBoundaries(costs, cuts[changes], actions[np.append(True, changes)])


@step
def action_at(boundaries: DecisionBoundaries, odds: float) -> int:
    """For two classes, without the exponential that a probability would take."""
    passed = 0
    for cut in range(len(boundaries.cuts)):
        passed += odds > boundaries.cuts[cut]
    action: int = boundaries.actions[passed]
    return action

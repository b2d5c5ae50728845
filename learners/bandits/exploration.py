"""The optimisation problem (OP), by the coordinate descent of Agarwal et al. (2014)."""

import math
from typing import NamedTuple

import numpy as np

from learners.arrays import Floats, Ints
from learners.bandits.policies import action_of, best_policy, rule_losses
from learners.compiled import compiled, inlined


class Exploration(NamedTuple):
    """The data of one optimisation problem."""

    rules: Ints
    regrets: Floats
    """[group, rule]. They add up to a policy's empirical regret."""
    shares: Floats
    """By cell, its frequency."""
    floor: float
    """μ."""
    allowance: float
    """Bμ."""


@compiled
def solve_exploration(problem: Exploration, plan: Floats) -> None:
    """Write Q^μ[cell, action] for a Q of low regret (4) under which estimates vary little (5).

    Both constraints are linear in Q, so only its mass on each cell and action is kept.
    """
    rules, regrets, shares, floor = problem.rules, problem.regrets, problem.shares, problem.floor
    cells, actions = plan.shape
    free, mass = 1 - actions * floor, np.zeros((cells, actions))
    slack, policy = np.empty(regrets.shape), np.empty(len(regrets), np.int64)
    total = spent = 0.0  # Σ Q(π), and Σ Q(π)(2K + b_π)
    # Their theorem 3 bounds the steps.
    for _ in range(int(4 * math.log(1 / (actions * floor)) / floor) + 1):
        shrink = 2 * actions / spent if spent > 2 * actions else 1.0
        for cell in range(cells):
            for action in range(actions):
                mass[cell, action] *= shrink
                plan[cell, action] = -shares[cell] / (floor + free * mass[cell, action])
        total, spent = total * shrink, spent * shrink
        excess = _worst_violation(problem, plan, slack, policy)  # D
        if not excess > 1e-9:  # No number of steps would mend NaN.
            break
        added, variance = _coordinate_step(problem, mass, policy, excess)
        total, spent = total + added, spent + added * (variance - excess)
    best_policy(regrets, policy)
    for cell in range(cells):
        mass[cell, action_of(rules, policy, cell)] += max(0.0, 1 - total)
        for action in range(actions):
            plan[cell, action] = floor + free * mass[cell, action] / max(1.0, total)


@inlined
def _worst_violation(problem: Exploration, table: Floats, slack: Floats, policy: Ints) -> float:
    """Write the policy that breaks constraint 5 most. `table` is minus each cell's variance."""
    rule_losses(problem.rules, table, slack)
    for group in range(len(slack)):
        for rule in range(slack.shape[1]):
            slack[group, rule] += problem.regrets[group, rule] / problem.allowance
    return -best_policy(slack, policy) - 2 * int(table.shape[1])


@inlined
def _coordinate_step(
    problem: Exploration, mass: Floats, policy: Ints, excess: float
) -> tuple[float, float]:
    """Add α = (V + D) / (2(1 - Kμ)S) to the policy's mass. Returns α and its variance V."""
    rules, _, shares, floor, _ = problem
    free, variance, second_moment = 1 - mass.shape[1] * floor, 0.0, 0.0
    for cell in range(len(mass)):
        inverse = 1 / (floor + free * mass[cell, action_of(rules, policy, cell)])
        variance += shares[cell] * inverse
        second_moment += shares[cell] * inverse * inverse
    added = (variance + excess) / (2 * free * second_moment)
    for cell in range(len(mass)):
        mass[cell, action_of(rules, policy, cell)] += added
    return added, variance

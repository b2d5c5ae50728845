"""The optimisation problem (OP), by the coordinate descent of Agarwal et al. (2014)."""

import math

import numpy as np

from learners.arrays import Floats, Ints
from learners.bandits.policies import best_policy, rule_losses
from learners.compiled import compiled


@compiled
def solve_exploration(
    rules: Ints, regrets: Floats, shares: Floats, floor: float, allowance: float, plan: Floats
) -> None:
    """Write Q^μ[cell, action] for a Q of low regret (4) under which estimates vary little (5).

    `regrets[group, rule]` add up to a policy's empirical regret, `shares` are the cells'
    frequencies, `floor` is μ and `allowance` is Bμ. Both constraints are linear in Q, so only
    its mass on each cell and action is kept, never the policies.
    """
    cells, actions = plan.shape
    width, free = len(rules), 1 - actions * floor
    mass = np.zeros((cells, actions))
    slack = np.empty(regrets.shape)
    policy = np.empty(len(regrets), np.int64)
    total = spent = 0.0  # Σ Q(π), and Σ Q(π)(2K + b_π)
    # Their theorem 3 bounds the steps.
    for _ in range(int(4 * math.log(1 / (actions * floor)) / floor) + 1):
        shrink = 2 * actions / spent if spent > 2 * actions else 1.0
        total, spent = total * shrink, spent * shrink
        for cell in range(cells):
            for action in range(actions):
                mass[cell, action] *= shrink
                plan[cell, action] = -shares[cell] / (floor + free * mass[cell, action])
        rule_losses(rules, plan, slack)
        for group in range(len(slack)):
            for rule in range(regrets.shape[1]):
                slack[group, rule] += regrets[group, rule] / allowance
        excess = -best_policy(slack, policy) - 2 * actions  # D
        if not excess > 1e-9:  # No number of steps would mend NaN.
            break
        variance = second_moment = 0.0
        for cell in range(cells):
            inverse = 1 / (floor + free * mass[cell, rules[cell % width, policy[cell // width]]])
            variance += shares[cell] * inverse
            second_moment += shares[cell] * inverse * inverse
        added = (variance + excess) / (2 * free * second_moment)
        for cell in range(cells):
            mass[cell, rules[cell % width, policy[cell // width]]] += added
        total += added
        spent += added * (variance - excess)
    best_policy(regrets, policy)
    for cell in range(cells):
        mass[cell, rules[cell % width, policy[cell // width]]] += max(0.0, 1 - total)
        for action in range(actions):
            plan[cell, action] = floor + free * mass[cell, action] / max(1.0, total)

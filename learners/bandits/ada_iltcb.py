"""Ada-ILTCB: ILOVETOCONBANDITS on the longest window that looks stationary (algorithm 2)."""

import math
from typing import NamedTuple

import numpy as np

from learners.arrays import Floats, Ints
from learners.bandits.bandit import FAILURE_CHANCE
from learners.bandits.exploration import Exploration, solve_exploration
from learners.bandits.policies import best_policy, rule_losses
from learners.bandits.windows import WindowedBandit, WindowOptions, Windows, mean_losses
from learners.compiled import compiled, inlined
from learners.problem import Problem

# C1, C2, C3, C4 and B.
_PAPER = 4.0, 2.4e5, 41.0, 600.0, 5e5
_SCALED = 4.0, 1.0, 4.0, 1.0, 0.3
_SCALED_FLOOR = 0.15


class Tests(NamedTuple):
    """The constants of the window's tests. A slack is divided by the shorter window's length."""

    regret_ratio: float
    """C1."""
    regret_slack: float
    """C2·L·K·μ."""
    variance_ratio: float
    """C3."""
    variance_slack: float
    """C4·L·K."""
    allowance: float
    """B·μ."""


class AdaIltcb(WindowedBandit):
    """Draws from a distribution over policies of low regret and low variance on its window."""

    experts = ("ada-iltcb",)
    damping = 30.0

    def __init__(self, problem: Problem, options: WindowOptions) -> None:
        super().__init__(problem, options)
        c1, c2, c3, c4, b = _PAPER if self.paper else _SCALED
        span = options.interval * problem.actions
        self.tests = Tests(c1, c2 * span * self.floor, c3, c4 * span, b * self.floor)

    def least_probability(self, options: WindowOptions) -> float:
        actions, interval = self.problem.actions, options.interval
        if self.paper:
            size = math.log(8 * options.horizon**2 / FAILURE_CHANCE) + 2 * self.policies.log_size
            size *= math.log(interval)
        else:
            size = _SCALED_FLOOR**2 * self.policies.log_size
        return min(1 / (2 * actions), math.sqrt(size / (interval * actions)))

    def search(self, windows: Windows, slot: int) -> None:
        _search(windows, slot, self.tests)


@compiled
def _search(windows: Windows, slot: int, tests: Tests) -> None:
    """Lengthen the window until its regrets or variances disagree with a shorter one's."""
    sizes, regrets = mean_losses(windows, slot)
    rules, floor, allowance = windows.rules, windows.floor, tests.allowance
    counts, plan = windows.counts[slot], windows.plan[slot]
    policy = np.empty(regrets.shape[1], np.int64)
    shares, trial, passed = np.empty(counts.shape), np.empty(plan.shape), -1
    for window in range(len(sizes)):
        _subtract_best(regrets[window], policy)
        for cell in range(len(plan)):
            shares[window, cell] = counts[window, cell] / sizes[window]
        if _regrets_differ(regrets, sizes, window, tests):
            break
        # Solving takes most of the time, and is needless if even the floor would pass.
        if _variances_may_differ(shares, sizes, window, floor, tests):
            problem = Exploration(rules, regrets[window], shares[window], floor, allowance)
            solve_exploration(problem, trial)
            if _variances_differ(rules, trial, shares, sizes, window, tests):
                break
        passed = window
    if passed >= 0:
        windows.chosen[slot] = sizes[passed]
        solve_exploration(
            Exploration(rules, regrets[passed], shares[passed], floor, allowance), plan
        )


@inlined
def _subtract_best(losses: Floats, policy: Ints) -> None:
    """Turn losses[group, rule] into regrets."""
    best_policy(losses, policy)
    for group in range(len(policy)):
        least = losses[group, policy[group]]
        for rule in range(losses.shape[1]):
            losses[group, rule] -= least


@compiled
def _regrets_differ(regrets: Floats, sizes: Ints, window: int, tests: Tests) -> bool:
    """Lines 8 and 9: some policy's regret is far higher on one window than on the other."""
    groups, rules = regrets.shape[1:]
    margin, policy = np.empty((groups, rules)), np.empty(groups, np.int64)
    for shorter in range(window):
        for high, low in ((shorter, window), (window, shorter)):
            for group in range(groups):
                for rule in range(rules):
                    allowed = tests.regret_ratio * regrets[low, group, rule]
                    margin[group, rule] = allowed - regrets[high, group, rule]
            if -best_policy(margin, policy) > tests.regret_slack / sizes[shorter]:
                return True
    return False


@compiled
def _variances_may_differ(
    shares: Floats, sizes: Ints, window: int, floor: float, tests: Tests
) -> bool:
    for shorter in range(window):
        surplus = 0.0
        for cell in range(shares.shape[1]):
            surplus += max(0.0, shares[shorter, cell] - tests.variance_ratio * shares[window, cell])
        if surplus / floor > tests.variance_slack / sizes[shorter]:
            return True
    return False


@compiled
def _variances_differ(
    rules: Ints, plan: Floats, shares: Floats, sizes: Ints, window: int, tests: Tests
) -> bool:
    """Line 12: the plan explores too little in cells that have lately become common."""
    table = np.empty(plan.shape)
    margin = np.empty((len(plan) // len(rules), rules.shape[1]))
    policy = np.empty(len(margin), np.int64)
    for shorter in range(window):
        for cell in range(len(plan)):
            room = tests.variance_ratio * shares[window, cell] - shares[shorter, cell]
            for action in range(plan.shape[1]):
                table[cell, action] = room / plan[cell, action]
        rule_losses(rules, table, margin)
        if -best_policy(margin, policy) > tests.variance_slack / sizes[shorter]:
            return True
    return False

"""Ada-Greedy: ε-greedy on the longest recent window that looks stationary (algorithm 1)."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from learners.bandits.bandit import FAILURE_CHANCE
from learners.bandits.policies import action_of, best_policy
from learners.bandits.windows import WindowedBandit, WindowOptions, Windows, mean_losses
from learners.compiled import compiled
from learners.problem import Problem

_SCALED_FLOOR = 0.08
_SCALED_CONFIDENCE = 3e-5


class AdaGreedyOptions(WindowOptions, frozen=True):
    """The options of `ada-greedy`."""

    variation: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """The paper's α: drift within a window, as a share of the cost range, that is let pass."""


class AdaGreedy(WindowedBandit):
    """Follows the best policy of its window, and explores uniformly."""

    Options = AdaGreedyOptions
    experts = ("ada-greedy",)
    damping = 10.0

    def __init__(self, problem: Problem, options: AdaGreedyOptions) -> None:
        super().__init__(problem, options)
        self._variation = options.variation
        confidence = math.log(4 * options.horizon**2 / FAILURE_CHANCE) + self.policies.log_size
        if not self.paper:
            confidence = _SCALED_CONFIDENCE * self.policies.log_size
        self._spread = confidence / self.floor

    def least_probability(self, options: WindowOptions) -> float:
        actions, size = self.problem.actions, self.policies.log_size - math.log(FAILURE_CHANCE)
        floor = options.interval ** (-1 / 3) * math.sqrt(size / actions)
        return min(1 / actions, floor if self.paper else _SCALED_FLOOR * floor)

    def search(self, windows: Windows, slot: int) -> None:
        _search(windows, slot, self._spread, self._variation)


@compiled
def _search(windows: Windows, slot: int, spread: float, variation: float) -> None:
    """Lengthen the window until its best policy does badly on a shorter one."""
    sizes, losses = mean_losses(windows, slot)
    groups = losses.shape[1]
    policies = np.empty((len(sizes), groups), np.int64)
    tolerated = np.empty(len(sizes))
    passed = -1
    for window in range(len(sizes)):
        deviation = 2 * math.sqrt(spread / sizes[window]) + spread / sizes[window]  # B(ℓ)
        least = best_policy(losses[window], policies[window])
        tolerated[window] = least + 4 * deviation + 2 * variation
        stationary = True
        for shorter in range(window):
            loss = 0.0
            for group in range(groups):
                loss += losses[shorter, group, policies[window, group]]
            stationary &= loss <= tolerated[shorter]
        if not stationary:
            break
        passed = window
    if passed < 0:
        return
    windows.chosen[slot] = sizes[passed]
    plan = windows.plan[slot]
    plan[:] = windows.floor
    for cell in range(len(plan)):
        action = action_of(windows.rules, policies[passed], cell)
        plan[cell, action] += 1 - plan.shape[1] * windows.floor

"""The one threshold on the mean score that would have cost least."""

import numpy as np

from flows.baseline_check import cheapest_cut
from learners.arrays import Floats, Ints

_STEPS = 1 << 16


class ThresholdSearch:
    """Finds the best threshold from a histogram of costs by score, in constant memory."""

    def __init__(self, costs: Floats, own_cut: float | None = None) -> None:
        """`costs` is a typical matrix. It tells which action is for high scores."""
        # What a mistake on each label costs, if high scores get the second action.
        mistakes = np.array([costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]])
        self._high = int(mistakes.sum() >= 0)
        static = np.clip(mistakes[0] / (mistakes.sum() or 1), 0, 1)
        # Even steps in the log-odds too, since a good classifier's scores crowd at both ends.
        log_spaced = 1 / (1 + np.exp(np.linspace(-30, 30, _STEPS)))
        even = np.linspace(0, 1, _STEPS)
        self._candidates = np.unique(np.r_[-1e-9, static, own_cut or 0, even, log_spaced])
        self._extra = np.zeros(len(self._candidates))

    def add(self, scores: Floats, prices: Floats) -> None:
        """prices[event, action]."""
        extra = prices[:, 1 - self._high] - prices[:, self._high]
        np.add.at(self._extra, self._candidates[:-1].searchsorted(scores), extra)

    def best(self) -> float:
        return float(self._candidates[cheapest_cut(self._extra)])

    def actions(self, scores: Floats, threshold: float) -> Ints:
        return np.where(scores > threshold, self._high, 1 - self._high)

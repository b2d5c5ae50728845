"""The one threshold on the mean score that would have cost least."""

import numpy as np

from learners.arrays import Floats, Ints

_STEPS = 1 << 16


class ThresholdSearch:
    """Finds the best threshold from a histogram of scores by label, in constant memory."""

    def __init__(self, costs: Floats) -> None:
        self._costs = costs
        # What a mistake on each label costs, if high scores get the second action.
        mistakes = np.array([costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]])
        self._high = int(mistakes.sum() >= 0)
        static = np.clip(mistakes[0] / (mistakes.sum() or 1), 0, 1)
        # Even steps in the log-odds too, since a good classifier's scores crowd at both ends.
        log_spaced = 1 / (1 + np.exp(np.linspace(-30, 30, _STEPS)))
        self._candidates = np.unique([-1e-9, static, *np.linspace(0, 1, _STEPS), *log_spaced])
        self._counts = np.zeros((2, len(self._candidates) + 1))

    def add(self, scores: Floats, labels: Ints) -> None:
        np.add.at(self._counts, (labels, np.searchsorted(self._candidates, scores, "left")), 1)

    def best(self) -> float:
        at_or_below = self._counts.cumsum(axis=1)[:, :-1]
        extra = self._costs[:, 1 - self._high] - self._costs[:, self._high]
        return float(self._candidates[np.argmin(extra @ at_or_below)])

    def actions(self, scores: Floats, threshold: float) -> Ints:
        return np.where(scores > threshold, self._high, 1 - self._high)

"""The same learners without what lets them forget, for comparison. `interval` is the horizon."""

import numpy as np

from learners.arrays import Ints
from learners.bandits.ada_greedy import AdaGreedy
from learners.bandits.ada_iltcb import AdaIltcb
from learners.bandits.exp4s import Exp4S, Exp4SOptions
from learners.problem import Problem


class Exp4(Exp4S):
    """Exp4.S without the fixed share."""

    def __init__(self, problem: Problem, options: Exp4SOptions) -> None:
        super().__init__(problem, options)
        # Not zero: a weight that underflowed could never return, as an exact one does.
        self.rates = self.rates._replace(share=1e-290)


class EpsilonGreedy(AdaGreedy):
    """Ada-Greedy with one window, of all rounds."""

    def window_lengths(self, interval: int) -> Ints:
        return np.array([interval])


class Iltcb(AdaIltcb):
    """Ada-ILTCB with one window, of all rounds."""

    def window_lengths(self, interval: int) -> Ints:
        return np.array([interval])

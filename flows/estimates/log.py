"""Logged decisions with the feedback that came, and what they show of another policy."""

from dataclasses import dataclass

import numpy as np

from flows.errors import JobError
from flows.estimates.estimators import Estimates, Evidence, estimate_cost
from flows.settings.vocabulary import Vocabulary
from learners.arrays import Bools, Floats, Ints
from learners.costs import CostModel
from learners.problem import FeedbackKind, mean_scores

_GUESS_BINS = 10


@dataclass(frozen=True)
class Log:
    """A row per event, in time order."""

    vocabulary: Vocabulary
    """Its costs are those to judge by, which need not be the ones that the log was made under."""
    feedback: FeedbackKind
    belief: Floats
    """[event, label]: the models' mean score."""
    action: Ints
    probabilities: Floats
    heard: Bools
    """Whether feedback came."""
    label_chance: Floats
    label: Ints
    """Negative where unknown. A backtest also knows the labels that were not `heard`."""
    paid: Floats
    """The logged cost of the action taken."""

    @property
    def priced_as_logged(self) -> bool:
        """Costs that came without their labels cannot be priced anew."""
        return bool((self.label[self.heard] < 0).any())

    def static_policy(self) -> Ints:
        return CostModel(self.vocabulary.costs).cheapest_actions(self.belief)

    def threshold_policy(self, threshold: float) -> Ints:
        if (labels := len(self.vocabulary.labels)) != 2:
            raise JobError(f"a threshold needs two labels; with {labels}, set costs.matrix instead")
        return (self.belief[:, 1] > threshold).astype(np.int64)

    def true_cost(self, policy: Ints) -> float | None:
        if (self.label < 0).any():
            return None
        return float(self.vocabulary.costs[self.label, policy].mean())

    def estimate(self, policy: Ints | None = None) -> Estimates:
        """The mean cost of taking these actions; by default, of those that were taken."""
        costs, seen, chance = self.vocabulary.costs, self.heard, self.label_chance
        if policy is None:
            policy = self.action
        elif self.feedback == "bandit":
            seen = seen & (policy == self.action)
            chance = chance * self.probabilities[np.arange(len(policy)), policy]
        cost = self.paid if self.priced_as_logged else costs[self.label, policy]
        possible = np.append(costs, cost[self.heard])
        least, most = float(possible.min()), float(possible.max())

        guess = self._expected(costs, policy)
        edges = np.linspace(costs.min(), costs.max(), _GUESS_BINS + 1)[1:-1]
        cell = policy * _GUESS_BINS + np.digitize(guess, edges)
        if self.feedback == "selective":
            # The learner's action tells of the label, and the chances are given that action.
            cell = cell * len(self.vocabulary.actions) + self.action
        square = self._expected(costs**2, policy)
        if self.priced_as_logged:
            guess, square = guess * self._unit(1), square * self._unit(2)
        return estimate_cost(Evidence(cost, seen, chance, guess, square, cell), (least, most))

    def _expected(self, matrix: Floats, policy: Ints) -> Floats:
        return np.asarray((self.belief * matrix.T[policy]).sum(axis=1))

    def _unit(self, power: int) -> float:
        """Costs that come alone may be sums of money where the matrix only has 0 and 1."""
        expected = self._expected(abs(self.vocabulary.costs) ** power, self.action).mean()
        return float((abs(self.paid) ** power).mean() / expected) if expected else 1.0


def beliefs(scores: Floats, labels: int) -> Floats:
    """[event, label], from scores as decisions publish them."""
    if labels == 2:
        return mean_scores(np.stack([1 - scores, scores], axis=2))
    return mean_scores(scores.reshape(len(scores), -1, labels))

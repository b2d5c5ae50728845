"""Logged decisions with the feedback that came, and what they show of another policy."""

from dataclasses import dataclass

import numpy as np

from flows.errors import JobError
from flows.estimates.estimators import Estimates, Observations, estimate_cost
from flows.settings.vocabulary import Vocabulary
from learners.arrays import Bools, Floats, Ints
from learners.costs import CostModel
from learners.problem import FeedbackKind, mean_scores

_COST_BINS = 10


@dataclass(frozen=True)
class Log:
    """Logged decisions and their feedback: a row per event, in time order."""

    vocabulary: Vocabulary
    """Its costs price the policies, and may differ from those that the job ran with."""
    feedback: FeedbackKind
    belief: Floats
    """[event, label]: the models' mean score."""
    action: Ints
    probabilities: Floats
    has_feedback: Bools
    """Whether feedback came."""
    label_chance: Floats
    label: Ints
    """Negative where unknown. A backtest also knows the labels that were not `has_feedback`."""
    paid: Floats
    """The logged cost of the action taken."""

    @property
    def priced_as_logged(self) -> bool:
        """Whether some costs came without labels, so that another matrix cannot reprice them."""
        return bool((self.label[self.has_feedback] < 0).any())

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
        costs, seen, propensity = self.vocabulary.costs, self.has_feedback, self.label_chance
        if policy is None:
            policy = self.action
        elif self.feedback == "bandit":
            seen = seen & (policy == self.action)
            propensity = propensity * self.probabilities[np.arange(len(policy)), policy]
        cost = self.paid if self.priced_as_logged else costs[self.label, policy]
        possible = np.append(costs, cost[self.has_feedback])
        least, most = float(possible.min()), float(possible.max())

        predicted = self._expected(costs, policy)
        edges = np.linspace(costs.min(), costs.max(), _COST_BINS + 1)[1:-1]
        stratum = policy * _COST_BINS + np.digitize(predicted, edges)
        if self.feedback == "selective":
            # Propensities are conditional on the logged action, which correlates with the label.
            stratum = stratum * len(self.vocabulary.actions) + self.action
        square = self._expected(costs**2, policy)
        if self.priced_as_logged:
            predicted, square = predicted * self._unit(1), square * self._unit(2)
        return estimate_cost(
            Observations(cost, seen, propensity, predicted, square, stratum), (least, most)
        )

    def _expected(self, matrix: Floats, policy: Ints) -> Floats:
        return np.asarray((self.belief * matrix.T[policy]).sum(axis=1))

    def _unit(self, power: int) -> float:
        """Scales the matrix to the logged costs, which may be money where it has only 0 and 1."""
        expected = self._expected(abs(self.vocabulary.costs) ** power, self.action).mean()
        return float((abs(self.paid) ** power).mean() / expected) if expected else 1.0


def beliefs(scores: Floats, labels: int) -> Floats:
    """[event, label], from scores as decisions publish them."""
    if labels == 2:
        return mean_scores(np.stack([1 - scores, scores], axis=2))
    return mean_scores(scores.reshape(len(scores), -1, labels))

"""What the cost would seem to be, from only the labels that selective feedback brings."""

from dataclasses import dataclass

import numpy as np

from flows.estimates.estimators import score_margin
from flows.report.decisions import Decisions
from flows.saving import Interval
from learners.arrays import Floats


@dataclass(frozen=True)
class SelectiveEstimate:
    """The cost that a live job would have estimated from the labels that it received."""

    labels_received: int
    unweighted_cost: float | None
    """The mean over those labels, which is biased."""
    estimated_cost: float | None
    """The inverse-propensity estimate. None if some events had no chance of a label."""
    estimated_cost_interval: Interval | None
    """Covers the randomness of the audit sample."""
    estimated_baseline_cost: float | None


class SelectiveTally:
    """Accumulates the inverse-propensity sums behind a `SelectiveEstimate`."""

    COLUMNS = ("label_chance", "audit")

    def __init__(self, costs: Floats) -> None:
        self._least, self._most = float(costs.min()), float(costs.max())
        self._odds = 0.0
        self._labelled = self._received = self._unobservable = 0
        self._plain = self._weighted = self._baseline = self._variance = 0.0

    def allow_for(self, *costs: Floats) -> None:
        """Events with costs of their own widen what an unseen one could cost."""
        self._least = min(self._least, *(float(each.min()) for each in costs))
        self._most = max(self._most, *(float(each.max()) for each in costs))

    def add(self, labelled: Decisions, costs: Floats, baseline_costs: Floats) -> None:
        chances = np.asarray(labelled.batch["label_chance"], np.float64)
        came = (chances >= 1) | (np.asarray(labelled.batch["audit"]) & (chances > 0))
        weighted = costs[came] / chances[came]
        self._labelled += len(labelled)
        self._received += int(came.sum())
        self._unobservable += int((chances <= 0).sum())
        self._odds = max(self._odds, 1 / float(chances[chances > 0].min(initial=1)) - 1)
        self._plain += float(costs[came].sum())
        self._weighted += float(weighted.sum())
        self._baseline += float((baseline_costs[came] / chances[came]).sum())
        self._variance += float((weighted**2 * (1 - chances[came])).sum())

    def estimate(self) -> SelectiveEstimate:
        unweighted = self._plain / self._received if self._received else None
        if self._unobservable or not self._received:
            return SelectiveEstimate(self._received, unweighted, None, None, None)
        cost = self._weighted / self._labelled
        low, high = cost - self._margin(-self._least), cost + self._margin(self._most)
        interval = (max(low, self._least), high)
        baseline = self._baseline / self._labelled
        return SelectiveEstimate(self._received, unweighted, cost, interval, baseline)

    def _margin(self, unseen_cost: float) -> float:
        """Widened for costs that an audit of this size could have missed."""
        return score_margin(self._odds * max(unseen_cost, 0), self._variance) / self._labelled

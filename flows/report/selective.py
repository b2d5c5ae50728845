"""What the cost would seem to be, from only the labels that selective feedback brings."""

import math
from dataclasses import dataclass

import numpy as np

from flows.report.decisions import Decisions
from flows.report.intervals import Interval
from learners.arrays import Floats

_Z = 1.96


@dataclass(frozen=True)
class SelectiveEstimate:
    labels_received: int
    unweighted_cost: float | None
    """The mean over those labels, which is biased."""
    estimated_cost: float | None
    """With each weighted by one over its chance. None if some events had no chance at all."""
    estimated_cost_interval: Interval | None
    """Allows for the luck of the audit draws."""
    estimated_baseline_cost: float | None


class SelectiveTally:
    COLUMNS = ("label_chance", "audit")

    def __init__(self, costs: Floats) -> None:
        self._least, self._most = float(costs.min()), float(costs.max())
        self._odds = 0.0
        self._labelled = self._received = self._hopeless = 0
        self._plain = self._weighted = self._baseline = self._variance = 0.0

    def add(self, labelled: Decisions, costs: Floats, baseline_costs: Floats) -> None:
        chances = np.asarray(labelled.batch["label_chance"], np.float64)
        came = (chances >= 1) | (np.asarray(labelled.batch["audit"]) & (chances > 0))
        weighted = costs[came] / chances[came]
        self._labelled += len(labelled)
        self._received += int(came.sum())
        self._hopeless += int((chances <= 0).sum())
        self._odds = max(self._odds, 1 / float(chances[chances > 0].min(initial=1)) - 1)
        self._plain += float(costs[came].sum())
        self._weighted += float(weighted.sum())
        self._baseline += float((baseline_costs[came] / chances[came]).sum())
        self._variance += float((weighted**2 * (1 - chances[came])).sum())

    def estimate(self) -> SelectiveEstimate:
        unweighted = self._plain / self._received if self._received else None
        if self._hopeless or not self._received:
            return SelectiveEstimate(self._received, unweighted, None, None, None)
        cost = self._weighted / self._labelled
        low, high = cost - self._margin(-self._least), cost + self._margin(self._most)
        interval = (max(low, self._least), high)
        baseline = self._baseline / self._labelled
        return SelectiveEstimate(self._received, unweighted, cost, interval, baseline)

    def _margin(self, unseen_cost: float) -> float:
        """As in Wilson's interval: an audit that missed the rare costs also looks too steady."""
        shift = _Z**2 * self._odds * max(unseen_cost, 0) / 2
        return (shift + math.sqrt(shift**2 + _Z**2 * self._variance)) / self._labelled

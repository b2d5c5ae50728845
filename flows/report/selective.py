"""What the cost would seem to be, from only the labels that selective feedback brings."""

import math
from dataclasses import dataclass

import numpy as np

from flows.report.decisions import Decisions
from flows.report.intervals import Interval
from learners.arrays import Floats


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

    def __init__(self) -> None:
        self._labelled = self._received = self._hopeless = 0
        self._plain = self._weighted = self._baseline = self._variance = 0.0

    def add(self, labelled: Decisions, costs: Floats, baseline_costs: Floats) -> None:
        chances = np.asarray(labelled.batch["label_chance"], np.float64)
        came = (chances >= 1) | (np.asarray(labelled.batch["audit"]) & (chances > 0))
        weighted = costs[came] / chances[came]
        self._labelled += len(labelled)
        self._received += int(came.sum())
        self._hopeless += int((chances <= 0).sum())
        self._plain += float(costs[came].sum())
        self._weighted += float(weighted.sum())
        self._baseline += float((baseline_costs[came] / chances[came]).sum())
        self._variance += float((weighted**2 * (1 - chances[came])).sum())

    def estimate(self) -> SelectiveEstimate:
        unweighted = self._plain / self._received if self._received else None
        if self._hopeless or not self._received:
            return SelectiveEstimate(self._received, unweighted, None, None, None)
        cost = self._weighted / self._labelled
        margin = 1.96 * math.sqrt(self._variance) / self._labelled
        interval = (cost - margin, cost + margin)
        baseline = self._baseline / self._labelled
        return SelectiveEstimate(self._received, unweighted, cost, interval, baseline)

"""The few events whose costs are so large that a saving says little about the others."""

import heapq
from dataclasses import dataclass

import numpy as np

from flows.report.decisions import Decisions
from learners.arrays import Floats

_MOST = 10
_TIMES_THE_MEAN, _SHARE_OF_THE_REST = 50, 0.1
"""An outlier's cost is beyond both, against the smaller costs that are not zero."""


@dataclass(frozen=True)
class Outlier:
    """An event, with what it cost under a policy and under the baseline."""

    id: str
    key: str
    cost: float
    baseline_cost: float

    @property
    def size(self) -> float:
        return max(abs(self.cost), abs(self.baseline_cost))


@dataclass(frozen=True)
class Outliers:
    """Events that make up most of the saving or most of the cost, the largest first."""

    events: list[Outlier]
    share_of_saving: float | None
    """None unless it is most of it."""
    share_of_cost: float
    """With each event at the greater of its two costs."""


class OutlierTally:
    """Keeps the costliest events of one policy and its baseline."""

    def __init__(self) -> None:
        self._largest: list[Outlier] = []
        self._costly, self._size, self._saved = 0, 0.0, 0.0

    def add(self, labelled: Decisions, costs: Floats, baseline: Floats) -> None:
        sizes = np.maximum(abs(costs), abs(baseline))
        costly = np.flatnonzero(sizes)
        self._costly += len(costly)
        self._size += float(sizes.sum())
        self._saved += float((baseline - costs).sum())
        for row in costly[np.argsort(-sizes[costly], kind="stable")[:_MOST]]:
            name, key = (labelled.batch[column][row].as_py() for column in ("id", "key"))
            self._largest.append(Outlier(name, key, float(costs[row]), float(baseline[row])))
        self._largest = heapq.nlargest(_MOST, self._largest, key=lambda one: one.size)

    def outliers(self) -> Outliers | None:
        events, rest = [], self._size
        for number, event in enumerate(self._largest[: self._costly - 1], 1):
            rest -= event.size
            mean = rest / (self._costly - number)
            if event.size > max(_SHARE_OF_THE_REST * rest, _TIMES_THE_MEAN * mean):
                events = self._largest[:number]
        if not events:
            return None
        of_cost = sum(one.size for one in events) / self._size
        saved = sum(one.baseline_cost - one.cost for one in events)
        if self._saved and (of_saving := saved / self._saved) > 0.5:
            return Outliers(events, of_saving, of_cost)
        return Outliers(events, None, of_cost) if of_cost > 0.5 else None

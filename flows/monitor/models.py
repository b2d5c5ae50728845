"""Which models held the weight in the job's decisions, and what challengers have saved."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flows.messages import Decision, Outcome
from flows.monitor.timeline import Timeline
from flows.text import CHALLENGERS
from learners.arrays import Floats, Ints

_MOST_VERSIONS, _MOST_IN_A_DECISION = 500, 8
_OTHERS = "later models"


class ModelFigures(NamedTuple):
    """Over all keys."""

    latest: dict[str, float]
    """In the last decision, by a version and its role."""
    period_starts: Ints
    bands: dict[str, Floats]
    saved: float | None
    """By challengers, on the labelled events that one took part in. None until there is one."""
    cost: float
    """Of those events."""


class ModelTally:
    """Sums of weights by version and period."""

    def __init__(self) -> None:
        self._timeline = Timeline(_MOST_VERSIONS + 1, 1)
        self._numbers: dict[str, int] = {}
        self._latest: Decision | None = None
        self._labels, self._saved, self._cost = 0, 0.0, 0.0

    def add_decisions(self, decisions: Sequence[Decision], times: Ints) -> None:
        scored = [one for one in decisions if one.scores]
        if not scored:
            return
        self._latest, times = scored[-1], times[[bool(one.scores) for one in decisions]]
        if not any(one.model_weights or one.versions != scored[0].versions for one in scored):
            numbers = np.full(len(times), self._number(scored[0].versions.models))
            self._timeline.add(numbers, times, 0, np.ones((len(times), 1)))
            return
        rows = [
            (
                self._number(CHALLENGERS if version == one.versions.challenger else version),
                time,
                weight,
            )
            for one, time in zip(scored, times.tolist(), strict=True)
            for version, weight in _weights(one)
        ]
        numbers, when, weights = map(np.array, zip(*rows, strict=True))
        self._timeline.add(numbers, when, 0, weights[:, None])

    def add_outcomes(self, outcomes: Sequence[Outcome], sign: int) -> None:
        for one in outcomes:
            if one.challenger_saving is not None:
                paid = one.cost if one.proposed is None else one.proposed_cost
                self._labels += sign
                self._saved += sign * one.weight * one.challenger_saving
                self._cost += sign * one.weight * (paid or 0.0)

    def figures(self) -> ModelFigures | None:
        """None while one version has decided alone."""
        if len(self._numbers) < 2 or not (last := self._latest):
            return None
        starts, totals = self._timeline.series(None)
        names = sorted(self._numbers, key=lambda name: name == CHALLENGERS)
        periods, cells = self._timeline.cells(np.array([self._numbers[name] for name in names]))
        order = periods.argsort()
        shown = order[np.isin(periods[order], starts)]
        roles = {last.versions.models: "deployed", last.versions.challenger: "challenger"}
        return ModelFigures(
            {
                f"{version} ({roles.get(version, 'earlier')})": own
                for version, own in _weights(last)
            },
            starts,
            dict(zip(names, cells[:, shown, 0] / totals[:, 0], strict=True)),
            self._saved if self._labels > 0 else None,
            self._cost,
        )

    def _number(self, name: str) -> int:
        if name not in self._numbers and len(self._numbers) >= _MOST_VERSIONS:
            name = _OTHERS
        return self._numbers.setdefault(name, len(self._numbers))


def _weights(decision: Decision) -> list[tuple[str, float]]:
    """Anyone may have written them."""
    given = decision.model_weights
    if (
        not given
        or len(given) > _MOST_IN_A_DECISION
        or not all(0 <= one <= 1 for one in given.values())
    ):
        return [(decision.versions.models, 1.0)]
    return list(given.items())

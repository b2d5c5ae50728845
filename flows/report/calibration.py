"""How well a predicted chance of a positive matches the labels."""

from dataclasses import dataclass

import numpy as np

from learners.arrays import Bools, Floats

_EDGES = np.array([0.01, 0.03, *np.arange(1, 10) / 10, 0.97, 0.99])
_SUREST = 1e-7
"""One certain mistake would make the log loss infinite."""


@dataclass(frozen=True)
class ReliabilityBin:
    """The events whose predictions lie in one range."""

    events: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class Calibration:
    """Means over the labelled events; lower is better."""

    brier: float
    log_loss: float
    calibration_error: float
    """The mean gap between `predicted` and `observed` in the event's bin."""
    bins: list[ReliabilityBin]


class CalibrationTally:
    """Accumulates the sums behind a `Calibration`."""

    def __init__(self) -> None:
        self._sums = np.zeros((len(_EDGES) + 1, 5))

    def add(self, chances: Floats, positive: Bools) -> None:
        of_the_label = np.where(positive, chances, 1 - chances).clip(_SUREST, 1)
        errors = (chances - positive) ** 2, -np.log(of_the_label)
        bins = _EDGES.searchsorted(chances)
        columns = np.ones(len(chances)), chances, 1.0 * positive, *errors
        # `add.at` is quick only along one axis, and on values of the sums' own type.
        for sums, column in zip(self._sums.T, columns, strict=True):
            np.add.at(sums, bins, column)

    def calibration(self) -> Calibration | None:
        """None unless there are labels of both kinds."""
        events, _, positives, brier, log_loss = self._sums.sum(axis=0).tolist()
        if not 0 < positives < events:
            return None
        gaps = float(abs(self._sums[:, 1] - self._sums[:, 2]).sum())
        bins = [
            ReliabilityBin(int(count), predicted / count, observed / count)
            for count, predicted, observed in self._sums[:, :3].tolist()
            if count
        ]
        return Calibration(brier / events, log_loss / events, gaps / events, bins)

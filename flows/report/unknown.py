"""What the saving could be, on a history that cannot tell some rows' labels."""

from dataclasses import dataclass

import numpy as np

from flows.saving import Interval
from learners.arrays import Floats, Ints

_NEGLIGIBLE = 0.005
"""Of the baseline's cost, and of the saving as a share of it."""


@dataclass(frozen=True)
class SavingRange:
    """The least and the most that a policy saved, whatever the unknown labels are."""

    events: int
    differing: int
    """Those of the unknown events on which it differs from the baseline."""
    total: Interval
    per_event: Interval
    share: Interval | None

    @property
    def sign_is_known(self) -> bool:
        low, high = self.total
        return low > 0 or high < 0 or low == high


class UnknownTally:
    """Sums the best and the worst case of one policy on the rows whose truth is unknown."""

    def __init__(self) -> None:
        self._events = self._differing = 0
        self._saved, self._baseline = np.zeros(2), np.zeros(2)

    def add(self, matrices: Floats, actions: Ints, baseline: Ints) -> Floats:
        """Returns the least and the most that each event saved."""
        rows = np.arange(len(actions))
        matrices = np.broadcast_to(matrices, (len(rows), *matrices.shape[1:]))
        theirs = matrices[rows, :, baseline]
        self._events += len(rows)
        self._differing += int((actions != baseline).sum())
        saved = _extremes(theirs - matrices[rows, :, actions])
        self._saved += saved.sum(axis=1)
        self._baseline += _extremes(theirs).sum(axis=1)
        return saved

    def range(self, labelled: int, saved: float, baseline: float | None) -> SavingRange | None:
        """With these totals of the labelled events. None without an unknown one.

        `baseline` is None where a share of it would mean nothing.
        """
        if not self._events:
            return None
        total, share = saved + self._saved, None
        if baseline is not None and (whole := baseline + self._baseline)[0] > 0:
            shares = np.outer(total, 1 / whole)
            share = float(shares.min()), min(float(shares.max()), 1.0)
        (low, high), events = map(float, total), labelled + self._events
        return SavingRange(
            self._events, self._differing, (low, high), (low / events, high / events), share
        )

    def matters(self, saved: float, baseline: float) -> bool:
        """Whether the figures of the labelled events could mislead."""
        doubt = max(abs(self._saved).max(), abs(self._baseline).max())
        low, high = saved + self._saved
        return bool(doubt > _NEGLIGIBLE * abs(baseline) or (low < high and low <= 0 <= high))


def _extremes(by_label: Floats) -> Floats:
    return np.array([by_label.min(axis=1), by_label.max(axis=1)])

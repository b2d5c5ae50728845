"""Whether the static threshold is a straw man: a rule that nobody would have used."""

from typing import NamedTuple

import numpy as np

from flows.text import percent
from learners.arrays import Bools, Floats, Ints

_TAIL = np.outer(10.0 ** np.arange(-6, -2), [1, 1.5, 2, 3, 5, 7]).ravel()
ROUND_CUTS = np.unique(np.round([*_TAIL, *np.arange(101) / 100, *(1 - _TAIL)], 8))
_CALIBRATION_BINS = np.searchsorted(ROUND_CUTS, [0, 0.001, 0.01, 0.05, *np.arange(1, 10) / 10])
_LEAST_LABELS = 200
_MUCH = 1 / 3
"""Of the static threshold's avoidable cost, or of the scores' Brier score."""
_BEYOND_CHANCE = 3.5
"""Standard errors. The cut is the best of many."""
_SUMS = 9
_WEIGHT, _WEIGHT_SQUARE, _SCORE, _POSITIVE, _BRIER = range(5)
_MISS, _MISS_SQUARE, _ALARM, _ALARM_SQUARE = range(5, _SUMS)
"""What allowing costs extra where that is the mistake, and what blocking does where that is."""


class StrawMan(NamedTuple):
    """What is wrong with the static threshold. At least one of the two faults is given."""

    cut: float | None
    """A fixed cut on the mean score that does much better."""
    saved: float
    """What that cut saves in all."""
    miscalibrated: bool
    mean_score: float
    positive_share: float

    def calibration_fault(self) -> str:
        """The means are only given where they show the fault."""
        low, high = sorted((self.mean_score, self.positive_share))
        if high < 1.5 * low:
            return "the scores are badly calibrated"
        return (
            f"the scores are badly calibrated (they average {percent(self.mean_score)}, "
            f"but {percent(self.positive_share)} of the events are positive)"
        )


def cheapest_cut(extra: Floats) -> int:
    """The cut up to which to allow, from each bin's extra cost of allowing over blocking.

    Bin i has the scores above cut i - 1, up to cut i. Of equal cuts it takes the middle one.
    """
    costs = extra.cumsum()
    best = np.flatnonzero(costs == costs.min())
    return int(best[len(best) // 2])


class BaselineCheck:
    """Sums labelled events by score in constant memory, to compare the static rule with cuts."""

    def __init__(self) -> None:
        self._sums = np.zeros((2, len(ROUND_CUTS), _SUMS))
        """[flagged, bin, sum]."""

    def add(
        self, scores: Floats, labels: Ints, weights: Floats, extra: Floats, flagged: Bools
    ) -> None:
        """`scores` are mean chances of a positive, and `extra` the cost of allowing less that of
        blocking. With an `extra` of zero, only the calibration is checked."""
        positive, extra = labels > 0, weights * extra
        by_weight = weights * scores, weights * positive, weights * (scores - positive) ** 2
        miss, alarm = np.maximum(extra, 0), np.maximum(-extra, 0)
        columns = np.array([weights, weights**2, *by_weight, miss, miss**2, alarm, alarm**2])
        np.add.at(self._sums, (1 * flagged, ROUND_CUTS[:-1].searchsorted(scores)), columns.T)

    def straw_man(self) -> StrawMan | None:
        total = self._sums.sum(axis=(0, 1))
        enough = total[_WEIGHT] ** 2 >= _LEAST_LABELS * total[_WEIGHT_SQUARE]
        # Labels of one kind alone say more about the feedback than about the scores.
        if not enough or not 0 < total[_POSITIVE] < total[_WEIGHT]:
            return None
        (cut, saved), miscalibrated = self._better_cut(), self._is_miscalibrated()
        if cut is None and not miscalibrated:
            return None
        means = (total[[_SCORE, _POSITIVE]] / total[_WEIGHT]).tolist()
        return StrawMan(cut, saved, miscalibrated, *means)

    def _better_cut(self) -> tuple[float | None, float]:
        allowed, flagged = self._sums
        both = allowed + flagged
        end = cheapest_cut(both[:, _MISS] - both[:, _ALARM]) + 1
        now_blocked, now_allowed = allowed[end:].sum(axis=0), flagged[:end].sum(axis=0)
        gains = (now_allowed[_ALARM] - now_allowed[_MISS], now_blocked[_MISS] - now_blocked[_ALARM])
        saved, total = float(sum(gains)), both.sum(axis=0)
        variance = (now_blocked + now_allowed)[[_MISS_SQUARE, _ALARM_SQUARE]].sum()
        # Were the gain only luck, the sample would lack that much in costs of the other kind.
        sizes = total[[_MISS_SQUARE, _ALARM_SQUARE]] / total[[_MISS, _ALARM]].clip(1e-300)
        variance += np.maximum(gains, 0) @ sizes
        avoidable = allowed[:, _MISS].sum() + flagged[:, _ALARM].sum()
        if saved > _MUCH * avoidable and saved > _BEYOND_CHANCE * np.sqrt(variance):
            return float(ROUND_CUTS[end - 1]), saved
        return None, 0.0

    def _is_miscalibrated(self) -> bool:
        """By the part of the Brier score that recalibrating would remove (Murphy, 1973)."""
        bins = np.add.reduceat(self._sums.sum(axis=0), _CALIBRATION_BINS)
        bins = bins[bins[:, _WEIGHT] > 0]
        weight = bins[:, _WEIGHT]
        reliability = ((bins[:, _SCORE] - bins[:, _POSITIVE]) ** 2 / weight).sum()
        by_chance = (bins[:, _BRIER] * bins[:, _WEIGHT_SQUARE] / weight**2).sum()
        # Scores that are nearly always right have a tiny Brier score, of which any flaw is much.
        positives = bins[:, _POSITIVE].sum()
        scale = max(bins[:, _BRIER].sum(), positives * (1 - positives / weight.sum()))
        return bool(reliability - _BEYOND_CHANCE * by_chance > _MUCH * scale)

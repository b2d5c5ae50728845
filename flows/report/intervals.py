"""Confidence intervals for totals over an autocorrelated stream."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from learners.arrays import Floats

_WAVES = 6
_STUDENT_T = 2.447
"""The 97.5% quantile of Student's t with `_WAVES` degrees of freedom."""
_LEAST_DIFFERING_BINS = 20

Interval = tuple[float, float]


@dataclass(frozen=True)
class Saving:
    """Cost saved against the baseline, with 95% intervals if there is enough data."""

    per_event: float
    per_event_interval: Interval | None
    share: float | None
    """1 - cost / baseline cost. None if costs can be negative or the baseline's is zero."""
    share_interval: Interval | None

    def without_intervals(self) -> "Saving":
        return replace(self, per_event_interval=None, share_interval=None)


def saving(costs: Floats, baseline: Floats, events: Floats, *, as_share: bool = True) -> Saving:
    """From totals over consecutive bins of about equally many events."""
    saved = baseline - costs
    per_event = float(saved.sum() / events.sum())
    enough = np.count_nonzero(saved) >= _LEAST_DIFFERING_BINS
    margin = _margin(saved - per_event * events) / float(events.sum())
    per_event_interval = (per_event - margin, per_event + margin) if enough else None
    if not as_share or baseline.sum() <= 0:
        return Saving(per_event, per_event_interval, None, None)
    ratio = float(costs.sum() / baseline.sum())
    if not enough or ratio == 0:
        return Saving(per_event, per_event_interval, 1 - ratio, None)
    # On the ratio's logarithm, so that no saving above 100% is claimed.
    factor = math.exp(_margin(costs / costs.sum() - baseline / baseline.sum()))
    return Saving(
        per_event, per_event_interval, 1 - ratio, (1 - ratio * factor, 1 - ratio / factor)
    )


def _margin(residuals: Floats) -> float:
    """The 95% margin of a total, by the equal-weighted cosine estimate of its variance.

    Only the lowest frequencies enter it, so that bursts and seasons widen the interval.
    """
    return _STUDENT_T * math.sqrt(2 * float(np.mean((_waves(len(residuals)) @ residuals) ** 2)))


@lru_cache(1)
def _waves(bins: int) -> Floats:
    middles = (np.arange(bins) + 0.5) / bins
    return np.asarray(np.cos(np.pi * np.outer(np.arange(1, _WAVES + 1), middles)))

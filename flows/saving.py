"""How much was saved against the baseline, how sure that is, and when labels are too few to say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learners.arrays import Floats

FEWEST_LABELS, FEWEST_OF_ANOTHER_CLASS = 100, 10
_FEWEST_DIFFERENCES, _FEWEST_PERIODS = 20, 3
_STUDENT_T = 12.706, 4.303, 3.182, 2.776, 2.571, 2.447
"""The 97.5% quantiles by degrees of freedom. As many waves estimate the variance."""
_FITTED_WAVES = 24
_SPELLS = np.linspace(0, 0.1, 21)
"""The lengths that spells are taken to have, as shares of the history."""

Interval = tuple[float, float]


@dataclass(frozen=True)
class Saving:
    """Cost saved against the baseline, with 95% intervals if there is enough data.

    Either both intervals hold zero, or neither does.
    """

    per_event: float
    per_event_interval: Interval | None
    share: float | None
    """1 - cost / baseline cost. None if costs can be negative or the baseline's is zero."""
    share_interval: Interval | None
    """None also if the baseline's cost is so unsteady that the share has no lower end."""

    def without_intervals(self) -> "Saving":
        return replace(self, per_event_interval=None, share_interval=None)


def too_few_labels(by_class: Sequence[float]) -> bool:
    """Whether these counts are too few to judge by. Give one count if classes are not known."""
    labels = sum(by_class)
    one_sided = len(by_class) > 1 and labels - max(by_class) < FEWEST_OF_ANOTHER_CLASS
    return labels < FEWEST_LABELS or one_sided


def saving(
    costs: Floats,
    baseline: Floats,
    events: Floats,
    *,
    as_share: bool = True,
    squares: float = 0,
    differing: float = 0,
) -> Saving:
    """From totals over consecutive periods, at least one of which has events.

    With long periods, also give `squares`, the sum of each event's squared saving, and the
    number of events whose costs are `differing`.
    """
    costs, baseline, events = (totals[events > 0] for totals in (costs, baseline, events))
    saved, whole, count = baseline - costs, float(baseline.sum()), float(events.sum())
    total = float(saved.sum())
    share = total / whole if as_share and whole > 0 else None
    differences = max(float(np.count_nonzero(saved)), differing)
    if differences < _FEWEST_DIFFERENCES or len(events) < _FEWEST_PERIODS:
        return Saving(total / count, None, share, None)
    covariance, quantile = _covariance(saved, baseline, events)
    if squares:
        covariance[0, 0] = max(covariance[0, 0], squares - total**2 / count)
    spread = quantile**2 * covariance
    margin = math.sqrt(spread[0, 0])
    interval = (total - margin) / count, (total + margin) / count
    return Saving(
        total / count, interval, share, None if share is None else _shares(total, whole, spread)
    )


def _covariance(saved: Floats, baseline: Floats, events: Floats) -> tuple[Floats, float]:
    """Of the two totals, with Student's quantile for it.

    Mistakes come in spells, so only the slowest cosine waves of each series tell how much its
    total could vary (the equal-weighted cosine estimate). Long spells damp even those waves. The
    spell that best fits the spectrum says by how much, as for a first-order autoregression.
    """
    waves = np.arange(min(_FITTED_WAVES + 1, len(events)))
    places, sizes = (events.cumsum() - events / 2) / events.sum(), np.sqrt(events)[:, None]
    basis = np.linalg.qr(sizes * np.cos(np.pi * np.outer(places, waves))).Q[:, 1:]
    amplitudes = basis.T @ (np.column_stack([saved, baseline]) / sizes)
    damping = 1 + (np.pi * np.outer(_SPELLS, waves[1:])) ** 2
    misfit = (damping @ amplitudes[:, 0] ** 2) / np.exp(np.log(damping).mean(axis=1))
    slowest = (amplitudes * np.sqrt(damping[misfit.argmin()])[:, None])[: len(_STUDENT_T)]
    return events.sum() * slowest.T @ slowest / len(slowest), _STUDENT_T[len(slowest) - 1]


def _shares(saved: float, baseline: float, spread: Floats) -> Interval | None:
    """Fieller's interval: the shares s for which `saved - s * baseline` could be chance.

    At s = 0 that is the test of the amount itself. No saving is above 100%.
    """
    a, b = baseline**2 - float(spread[1, 1]), saved * baseline - float(spread[0, 1])
    c = saved**2 - float(spread[0, 0])
    if a > 0:
        root = math.sqrt(max(b**2 - a * c, 0))
        return (b - root) / a, min((b + root) / a, 1.0)
    if saved > 0 and c > 0 and b > 0:
        return c / (b + math.sqrt(b**2 - a * c)), 1.0
    return None

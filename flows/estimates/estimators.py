"""Inverse-propensity estimates of a mean cost, with 95% intervals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flows.errors import JobError
from learners.arrays import Bools, Floats, Ints

Z = 1.96
_MOST_RARE = 0.01
_LEAST_EFFECTIVE = 50
_MODEL_WINDOW = 200
_MODEL_PRIOR = 4
_PROPENSITY_BANDS = 0.01, 0.1, 0.5


class Unsupported(JobError):
    """The log says too little about the policy for any estimate to be trusted."""


class Observations(NamedTuple):
    """What a log shows of one policy's costs: a row per event, in time order."""

    cost: Floats
    """Read only where `seen`."""
    seen: Bools
    propensity: Floats
    """The probability that the cost was seen, given all that came before."""
    predicted: Floats
    """The expected cost, by the models' scores."""
    predicted_square: Floats
    """The expected square of the cost."""
    stratum: Ints
    """The events of a stratum are assumed to share the error of their predictions."""


@dataclass(frozen=True)
class Estimate:
    """A mean cost per event, and its 95% interval."""

    cost: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimates:
    """One policy's cost by three estimators, and how much data they rest on."""

    ips: Estimate
    self_normalised: Estimate
    doubly_robust: Estimate
    effective_events: float
    """The effective sample size."""
    rare_events: int
    """Events whose propensity is too small to weight. The intervals allow them any cost."""
    exact: bool


def estimate_cost(observed: Observations, bounds: tuple[float, float]) -> Estimates:
    """`bounds` are the least and the most that an event can cost."""
    events = len(observed.cost)
    if unobservable := np.count_nonzero(observed.propensity <= 0):
        raise Unsupported(
            f"its cost had no chance of being seen on {unobservable:,} of {events:,} events"
        )
    # Below this propensity, a weight would widen an interval more than assuming the worst does.
    rare = observed.propensity < min(Z**2 / events, 0.5)
    if rare.mean() > _MOST_RARE:
        raise Unsupported(
            f"its cost had almost no chance of being seen on {rare.sum():,} of {events:,} events"
        )
    usable = Observations._make(column[~rare] for column in observed)
    count, seen = len(usable.cost), usable.seen
    mean_weight = float((1 / usable.propensity).mean())
    exact = mean_weight == 1 and count == events
    if not seen.any() or (count / mean_weight < _LEAST_EFFECTIVE and not exact):
        raise Unsupported(
            f"what was seen of its cost is worth {min(seen.sum(), count / mean_weight):.0f} "
            f"events, and an interval needs {_LEAST_EFFECTIVE}"
        )

    costs, propensities = usable.cost[seen], usable.propensity[seen]
    # Only earlier events inform the doubly robust model, so that it is independent of each
    # event's own draw, however the logging learner changed. The variance may use hindsight.
    predicted = _corrected(usable, usable.cost, usable.predicted, ahead=0).clip(*bounds)
    mean = _in_hindsight(usable, usable.cost, usable.predicted).clip(*bounds)
    square = _in_hindsight(usable, usable.cost**2, usable.predicted_square)
    spread = (square - mean**2).clip(0)
    odds = 1 / usable.propensity - 1
    weights = float((1 / propensities).sum())

    def around(centre: Floats, total: float) -> Estimate:
        """All three estimators weigh the seen costs' distances from some centre."""
        cost = float(centre.mean() + ((costs - centre[seen]) / propensities).sum() / total)
        cost = min(max(cost, bounds[0]), bounds[1])
        # Over all events: a sample that missed the rare large weights would understate it.
        variance = float((odds * (spread + (mean - centre) ** 2)).sum()) / count**2
        low, high = _interval(cost, variance, float(odds.mean()) / count, bounds)
        share = 1 - count / events
        return Estimate(cost, low + share * (bounds[0] - low), high + share * (bounds[1] - high))

    return Estimates(
        ips=around(np.zeros(count), count),
        self_normalised=around(np.full(count, (costs / propensities).sum() / weights), weights),
        doubly_robust=around(predicted, count),
        effective_events=count / mean_weight,
        rare_events=events - count,
        exact=exact,
    )


def _in_hindsight(observed: Observations, values: Floats, predictions: Floats) -> Floats:
    """Correct by stratum, then by propensity: a learner avoids an action when it is costly."""
    bands = np.digitize(observed.propensity, _PROPENSITY_BANDS)
    banded = observed._replace(stratum=observed.stratum * (len(_PROPENSITY_BANDS) + 1) + bands)
    by_stratum = _corrected(observed, values, predictions, _MODEL_WINDOW)
    return _corrected(banded, values, by_stratum, _MODEL_WINDOW)


def _corrected(observed: Observations, values: Floats, predictions: Floats, ahead: int) -> Floats:
    """Add to each prediction its stratum's mean error, on recent seen costs and `ahead` more."""
    order = np.argsort(observed.stratum, kind="stable")
    stratum, seen = observed.stratum[order], observed.seen[order]
    errors = np.append(0.0, (values - predictions)[order][seen].cumsum())
    checked = seen.cumsum() - seen
    in_stratum = np.bincount(stratum[seen], minlength=stratum[-1] + 1)
    first = np.maximum((in_stratum.cumsum() - in_stratum)[stratum], checked - _MODEL_WINDOW)
    last = np.minimum(in_stratum.cumsum()[stratum], checked + ahead)
    corrected = predictions.copy()
    corrected[order] += (errors[last] - errors[first]) / (last - first + _MODEL_PRIOR)
    return corrected


def _interval(
    cost: float, variance: float, miss: float, bounds: tuple[float, float]
) -> tuple[float, float]:
    """A score interval: like Wilson's, it takes the variance at each end, not at the estimate.

    A sample that missed rare costs has both a low mean and a low variance. `miss` is how fast
    the variance would grow with costs that were spread evenly over the events and not seen.
    """
    least, most = bounds
    below = score_margin(miss * (cost - least), variance)
    above = score_margin(miss * (most - cost), variance)
    return max(least, cost - below), min(most, cost + above)


def score_margin(slope: float, variance: float) -> float:
    """The 95% margin where the variance grows by `slope` with the distance from the estimate."""
    shift = Z**2 * slope / 2
    return shift + math.sqrt(shift**2 + Z**2 * variance)

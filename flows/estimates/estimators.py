"""The mean of costs of which each was seen with a known chance, with 95% intervals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flows.errors import JobError
from learners.arrays import Bools, Floats, Ints

_Z = 1.96
_MOST_FAINT = 0.01
_LEAST_EFFECTIVE = 50
_MODEL_WINDOW = 200
_MODEL_PRIOR = 4
_CHANCE_BANDS = 0.01, 0.1, 0.5


class Unsupported(JobError):
    """The log says too little about the policy for any estimate to be trusted."""


class Evidence(NamedTuple):
    """What a log shows of one policy, by event in time order."""

    cost: Floats
    """Read only where `seen`."""
    seen: Bools
    chance: Floats
    """Of being seen, given all that came before."""
    guess: Floats
    """The cost that the scores predict."""
    guessed_square: Floats
    """Likewise its square."""
    cell: Ints
    """Events of one cell are taken to stray alike from their guess."""


@dataclass(frozen=True)
class Estimate:
    cost: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimates:
    ips: Estimate
    self_normalised: Estimate
    doubly_robust: Estimate
    effective_events: float
    """A plain random sample of this many events would tell about as much."""
    faint_events: int
    """Too unlikely to be seen for a weight to stand for them; the intervals assume the worst."""
    exact: bool


def estimate_cost(evidence: Evidence, bounds: tuple[float, float]) -> Estimates:
    """`bounds` are the least and the most that an event can cost."""
    events = len(evidence.cost)
    if hopeless := np.count_nonzero(evidence.chance <= 0):
        raise Unsupported(
            f"its cost had no chance of being seen on {hopeless:,} of {events:,} events"
        )
    # Below this chance, a weight would widen an interval more than assuming the worst does.
    faint = evidence.chance < min(_Z**2 / events, 0.5)
    if faint.mean() > _MOST_FAINT:
        raise Unsupported(
            f"its cost had almost no chance of being seen on {faint.sum():,} of {events:,} events"
        )
    usable = Evidence._make(column[~faint] for column in evidence)
    count, seen = len(usable.cost), usable.seen
    mean_weight = float((1 / usable.chance).mean())
    exact = mean_weight == 1 and count == events
    if not seen.any() or (count / mean_weight < _LEAST_EFFECTIVE and not exact):
        raise Unsupported(
            f"what was seen of its cost is worth {min(seen.sum(), count / mean_weight):.0f} "
            f"events, and an interval needs {_LEAST_EFFECTIVE}"
        )

    costs, chances = usable.cost[seen], usable.chance[seen]
    # Only earlier events inform the doubly robust model, so that it is independent of each
    # event's own draw, however the logging learner changed. The variance may use hindsight.
    predicted = _corrected(usable, usable.cost, usable.guess, ahead=0).clip(*bounds)
    mean = _in_hindsight(usable, usable.cost, usable.guess).clip(*bounds)
    square = _in_hindsight(usable, usable.cost**2, usable.guessed_square)
    spread = (square - mean**2).clip(0)
    odds = 1 / usable.chance - 1
    weights = float((1 / chances).sum())

    def around(centre: Floats, total: float) -> Estimate:
        """All three estimators weigh the seen costs' distances from some centre."""
        cost = float(centre.mean() + ((costs - centre[seen]) / chances).sum() / total)
        cost = min(max(cost, bounds[0]), bounds[1])
        # Over all events: a sample that missed the rare large weights would look too steady.
        variance = float((odds * (spread + (mean - centre) ** 2)).sum()) / count**2
        low, high = _interval(cost, variance, float(odds.mean()) / count, bounds)
        share = 1 - count / events
        return Estimate(cost, low + share * (bounds[0] - low), high + share * (bounds[1] - high))

    return Estimates(
        ips=around(np.zeros(count), count),
        self_normalised=around(np.full(count, (costs / chances).sum() / weights), weights),
        doubly_robust=around(predicted, count),
        effective_events=count / mean_weight,
        faint_events=events - count,
        exact=exact,
    )


def _in_hindsight(evidence: Evidence, values: Floats, guesses: Floats) -> Floats:
    """By cell, and then by chance within it: a learner shuns an action just when it is costly."""
    bands = np.digitize(evidence.chance, _CHANCE_BANDS)
    banded = evidence._replace(cell=evidence.cell * (len(_CHANCE_BANDS) + 1) + bands)
    by_cell = _corrected(evidence, values, guesses, _MODEL_WINDOW)
    return _corrected(banded, values, by_cell, _MODEL_WINDOW)


def _corrected(evidence: Evidence, values: Floats, guesses: Floats, ahead: int) -> Floats:
    """Each guess, plus the mean error of those checked in its cell lately or up to `ahead` on."""
    order = np.argsort(evidence.cell, kind="stable")
    cell, seen = evidence.cell[order], evidence.seen[order]
    errors = np.append(0.0, (values - guesses)[order][seen].cumsum())
    checked = seen.cumsum() - seen
    in_cell = np.bincount(cell[seen], minlength=cell[-1] + 1)
    first = np.maximum((in_cell.cumsum() - in_cell)[cell], checked - _MODEL_WINDOW)
    last = np.minimum(in_cell.cumsum()[cell], checked + ahead)
    corrected = guesses.copy()
    corrected[order] += (errors[last] - errors[first]) / (last - first + _MODEL_PRIOR)
    return corrected


def _interval(
    cost: float, variance: float, miss: float, bounds: tuple[float, float]
) -> tuple[float, float]:
    """A score interval: like Wilson's, it takes the variance at each end, not at the estimate.

    A sample that missed rare costs has both a low mean and a low variance. `miss` is how fast
    the variance would grow with costs that were spread evenly over the events and not seen.
    """

    def margin(slope: float) -> float:
        shift = _Z**2 * slope / 2
        return shift + math.sqrt(shift**2 + _Z**2 * variance)

    least, most = bounds
    below = margin(miss * (cost - least))
    above = margin(miss * (most - cost))
    return max(least, cost - below), min(most, cost + above)

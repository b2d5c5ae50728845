"""Selection bias: the share of a class's labels that may be due to its being reported more often.

An event's residual is its score less the running mean score. In a fair sample, the residuals of
the labelled events sum to zero.
"""

import math

from learners.adaptive.losses import (
    EVENTS,
    LONGEST,
    OWN_RESIDUAL,
    RECENT,
    RESIDUAL,
    SQUARES,
    SUM,
    WEIGHT,
)
from learners.arrays import Floats
from learners.compiled import step

ASSUME_BIASED, ASSUME_FAIR = 2.0, -3.0
"""Margins in standard errors: labels must prove to be a fair sample, or prove not to be."""
_LEAST_SIGNAL = 0.1
"""Scores are taken to set a class apart by this many standard deviations at least. Otherwise a
key that really has one class alone could never show that its labels are fair."""


@step
def selection_bias(losses: Floats, label: int, margin: float) -> float:
    """The bias at the longest horizon, or more if a shorter one shows that a skew has begun."""
    sums, squares = losses[LONGEST, label, SUM], losses[LONGEST, label, SQUARES]
    others = sums[RESIDUAL] - sums[OWN_RESIDUAL]
    variance = squares[RESIDUAL] - squares[OWN_RESIDUAL]
    # If the other classes' labels lean the same way, labels follow the scores, which is fair.
    if others * sums[OWN_RESIDUAL] > 0.0 and others**2 > ASSUME_FAIR**2 * variance > 0.0:
        return 0.0
    most = 0.0
    for horizon in range(RECENT, LONGEST + 1):
        own_margin = margin if horizon == LONGEST else ASSUME_FAIR
        most = max(most, _excess_share(losses[horizon], label, own_margin))
    return most


@step
def _excess_share(sums: Floats, label: int, margin: float) -> float:
    """The share of the class's labels that would have to go for the residuals to sum to zero, plus
    `margin` standard errors, but no more than the unlabelled events could account for."""
    labelled = 0.0
    for each in range(len(sums)):
        labelled += sums[each, SUM, WEIGHT]
    missing = sums[0, SUM, EVENTS] - labelled
    if missing <= 0.0:
        return 0.0
    count = max(sums[label, SUM, WEIGHT], 0.0)
    most = missing / (missing + max(labelled - count, 0.0))
    residual, own = sums[label, SUM, RESIDUAL], sums[label, SUM, OWN_RESIDUAL]
    squares = max(sums[label, SQUARES, RESIDUAL], 0.0)
    if own == 0.0 or labelled <= 0.0:
        return most if margin > 0.0 else 0.0
    signal = max(abs(own), _LEAST_SIGNAL * count * math.sqrt(squares / labelled))
    lean = residual if own > 0.0 else -residual
    return min(max((lean + margin * math.sqrt(squares)) / signal, 0.0), most)

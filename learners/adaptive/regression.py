"""Logistic regression whose coefficients drift, tracked by an extended Kalman filter.

The filter finds its own step size from the data, and copes with inputs that are nearly the same.
"""

import numpy as np

from learners.adaptive.moves import MOST_WEIGHT, target
from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Floats
from learners.batch import NO_LABEL
from learners.compiled import compiled

SAID = np.int16
_UNIT = 1 / 256
_MOST_SAID = 127.0


def initial_filters(members: int, heads: int, prior: Floats) -> Floats:
    """[member, head]: the covariance of the coefficients, and under it their mean."""
    return np.tile(np.vstack([np.diag(prior), np.zeros(len(prior))]), (members, heads, 1, 1))


@compiled
def play_regressions(
    moves: Array,
    inputs: Floats,
    said: Array,
    filters: Floats,
    prior: Floats,
    drift: Floats,
    shifts: Floats,
    first: int,
) -> None:
    """A filter wider than `inputs` also reads the first members' shifts.

    It learns from what they `said` at the decision, and so finds how far to trust each of them
    when labels are late. Each label adds `drift[member]` to the variances, up to their `prior`.
    """
    _, members, heads, _, size = filters.shape
    scored = inputs.shape[2]
    x, gain = np.empty(size), np.empty(size)
    for move in moves:
        row, slot, deciding = move["row"], move["slot"], move["label"] == NO_LABEL
        for head in range(heads):
            base = inputs[row, head, BASE]
            for i in range(scored):
                x[i] = inputs[row, head, i]
            for i in range(size - scored):
                if deciding:
                    clipped = min(max(shifts[row, head, i], -_MOST_SAID), _MOST_SAID)
                    said[row, head, i] = np.rint(clipped / _UNIT)
                x[np.uint64(scored + i)] = _UNIT * said[row, head, i]
            for member in range(members):
                shift = 0.0
                for i in range(size):
                    shift += filters[slot, member, head, size, i] * x[i]
                if deciding:
                    shifts[row, head, first + member] = shift
                    continue

                for i in range(size):
                    if filters[slot, member, head, i, i] < prior[i]:
                        filters[slot, member, head, i, i] += drift[member, i]
                spread = 0.0
                for i in range(size):
                    along = 0.0
                    for j in range(size):
                        along += filters[slot, member, head, i, j] * x[j]
                    gain[i] = along
                    spread += along * x[i]
                weight, belief = min(abs(move["weight"]), MOST_WEIGHT), sigmoid(base + shift)
                error = target(move, head + (heads == 1), base) - belief
                curvature = belief * (1.0 - belief)
                # A confident mistake has no curvature, and a Newton step would fly past it.
                damping = max(curvature, abs(error) / (2.0 + abs(base + shift)))
                step = weight * error / (1.0 + weight * damping * spread)
                shrink = weight * curvature / (1.0 + weight * curvature * spread)
                for i in range(size):
                    along = gain[i]
                    filters[slot, member, head, size, i] += step * along
                    for j in range(size):
                        filters[slot, member, head, i, j] -= shrink * (along * gain[j])

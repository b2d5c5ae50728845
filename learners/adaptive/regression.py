"""Logistic regression whose coefficients drift, tracked by an extended Kalman filter.

The filter finds its own step size from the data, and copes with inputs that are nearly the same.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.adaptive.lanes import WIDTH, load, store, total
from learners.adaptive.moves import MOST_WEIGHT, target
from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Floats
from learners.batch import NO_LABEL
from learners.compiled import stage

PACES = ("slow", "fast")
SAID = np.int16
"""The type in which experts' shifts are saved with a decision."""
UNSAID = np.zeros((0, 0, 0), SAID)
_UNIT = 1 / 256
_MOST_SAID = 127.0
_X, _GAIN = range(2)


class Regressions(NamedTuple):
    prior: Floats
    """Each coefficient's variance at the start. The first is the bias."""
    drift: Floats
    """[expert, coefficient]: what a label adds to that variance, up to the prior."""

    def initial(self, heads: int) -> Floats:
        """[expert, head]: the covariance of the coefficients, and under it their mean."""
        one = np.eye(len(self.prior) + 1, WIDTH) * np.append(self.prior, 0.0)[:, None]
        return np.tile(one, (len(self.drift), heads, 1, 1))

    def process(
        self, moves: Array, inputs: Floats, said: Array, filters: Floats, shifts: Floats, first: int
    ) -> None:
        """The last coefficients are for what the experts after the threshold `said`, if any."""
        _play(moves, inputs, said, filters, *self, shifts, first, np.zeros((2, WIDTH)))


def on_scores(inputs: int) -> Regressions:
    others = [1, inputs - 1]
    drift = np.array([[1e-6, 1e-8], [1e-2, 1e-5]])
    return Regressions(np.repeat([1.0, 0.1], others), np.repeat(drift, others, axis=1))


def stack(inputs: int, experts: int) -> Regressions:
    """Learns from what experts said at the decision, so it finds how far late labels help each."""
    scored = min(inputs, WIDTH - experts)
    prior = np.repeat([0.1, 0.01, 0.05], [1, scored - 1, experts])
    return Regressions(prior, np.repeat([[1e-5, 3e-7]], [1, len(prior) - 1], axis=1))


@stage
def _play(
    moves: Array,
    inputs: Floats,
    said: Array,
    filters: Floats,
    prior: Floats,
    drift: Floats,
    shifts: Floats,
    first: int,
    spare: Floats,
) -> None:
    _, experts, heads, rows, _ = filters.shape
    size, heard = rows - 1, said.shape[2]
    scored = size - heard
    for move in moves:
        row, slot, deciding = move["row"], move["slot"], move["label"] == NO_LABEL
        for head in range(heads):
            base = inputs[row, head, BASE]
            for i in range(scored):
                spare[_X, i] = inputs[row, head, i]
            for i in range(heard):
                if deciding:
                    clipped = min(max(shifts[row, head, 1 + i], -_MOST_SAID), _MOST_SAID)
                    said[row, head, i] = np.rint(clipped / _UNIT)
                spare[_X, np.uint64(scored + i)] = _UNIT * said[row, head, i]
            x = load(spare, (_X,), WIDTH)
            for expert in range(experts):
                mean = load(filters, (slot, expert, head, size), WIDTH)
                shift = total(mean * x)
                if deciding:
                    shifts[row, head, first + expert] = shift
                    continue

                gain = x * 0.0
                for i in range(size):
                    gain = gain + load(filters, (slot, expert, head, i), WIDTH) * spare[_X, i]
                spread = total(gain * x)
                weight, belief = min(abs(move["weight"]), MOST_WEIGHT), sigmoid(base + shift)
                error = target(move, head + (heads == 1), base) - belief
                curvature = belief * (1.0 - belief)
                # A confident mistake has no curvature, and a Newton step would fly past it.
                damping = max(curvature, abs(error) / (2.0 + abs(base + shift)))
                step = weight * error / (1.0 + weight * damping * spread)
                store(filters, (slot, expert, head, size), mean + gain * step)
                # One factor for both sides keeps the covariance symmetric to the last bit.
                gain = gain * math.sqrt(weight * curvature / (1.0 + weight * curvature * spread))
                store(spare, (_GAIN,), gain)
                for i in range(size):
                    line = load(filters, (slot, expert, head, i), WIDTH) - gain * spare[_GAIN, i]
                    store(filters, (slot, expert, head, i), line)
                for i in range(size):
                    if filters[slot, expert, head, i, i] < prior[i]:
                        filters[slot, expert, head, i, i] += drift[expert, i]

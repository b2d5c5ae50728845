"""Logistic regression whose coefficients drift, tracked by an extended Kalman filter."""

import numpy as np

from learners.adaptive.moves import target
from learners.adaptive.odds import BASE, sigmoid
from learners.arrays import Array, Floats
from learners.batch import NO_LABEL
from learners.compiled import compiled

_UNIT = 0.125


@compiled
def play_regressions(
    moves: Array, inputs: Floats, said: Array, filters: Floats, prior: Floats, drift: Floats,
    shifts: Floats, first: int, cap: float,
) -> None:  # fmt: skip
    _, members, heads, _, size = filters.shape
    scored = inputs.shape[2]
    offset = 1 if heads == 1 else 0
    x, gain = np.empty(size), np.empty(size)
    for move in moves:
        row, slot = move["row"], move["slot"]
        for head in range(heads):
            base = inputs[row, head, BASE]
            for i in range(scored):
                x[i] = inputs[row, head, i]
            if move["label"] == NO_LABEL:
                for i in range(size - scored):
                    x[scored + i] = min(max(shifts[row, head, i], -127 * _UNIT), 127 * _UNIT)
                    said[row, head, i] = np.rint(x[scored + i] / _UNIT)
            else:
                for i in range(size - scored):
                    x[scored + i] = _UNIT * said[row, head, i]
            for member in range(members):
                shift = 0.0
                for i in range(size):
                    shift += filters[slot, member, head, size, i] * x[i]
                if move["label"] == NO_LABEL:
                    shifts[row, head, first + member] = shift
                    continue
                for j in range(size):
                    gain[j] = 0.0
                    if filters[slot, member, head, j, j] < prior[j]:
                        filters[slot, member, head, j, j] += drift[member, j]
                for i in range(size):
                    along = x[i]
                    for j in range(size):
                        gain[j] += filters[slot, member, head, i, j] * along
                spread = 0.0
                for i in range(size):
                    spread += gain[i] * x[i]
                weight = min(abs(move["weight"]), cap)
                belief = sigmoid(base + shift)
                error = target(move, head + offset, base) - belief
                curvature = belief * (1.0 - belief)
                damping = max(curvature, abs(error) / (2.0 + abs(base + shift)))
                step = weight * error / (1.0 + weight * damping * spread)
                shrink = weight * curvature / (1.0 + weight * curvature * spread)
                for i in range(size):
                    along = gain[i]
                    filters[slot, member, head, size, i] += step * along
                    for j in range(size):
                        filters[slot, member, head, i, j] -= shrink * (along * gain[j])

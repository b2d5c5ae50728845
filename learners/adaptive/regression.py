"""Logistic regression whose coefficients drift, tracked by an extended Kalman filter.

The filter finds its own step size from the data, and copes with inputs that are nearly the same.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.adaptive.odds import BASE, WIDTH, sigmoid
from learners.adaptive.updates import ExpertBatch, target
from learners.arrays import Array, Floats
from learners.batch import MAX_WEIGHT, NO_LABEL
from learners.compiled import inlined, scalar_stage
from learners.simd import load, store, total

PACES = ("slow", "fast")
LOGIT = np.int16
"""The fixed-point type in which the experts' shifts are saved with a decision."""
NO_LOGITS = np.zeros((0, 0, 0), LOGIT)
UNIT = 1 / 256
_MAX_LOGIT = 127.0
_X, _GAIN = range(2)
"""The rows of the scratch array."""


class Regressions(NamedTuple):
    """Experts that regress on the same features, and differ in how fast coefficients drift."""

    prior: Floats
    """Each coefficient's variance at the start. The first is the bias."""
    drift: Floats
    """[expert, coefficient]: what a label adds to that variance, up to the prior."""
    scratch: Floats
    used: Floats = np.zeros((0, WIDTH))
    """If it has rows: by event, the coefficients that it was decided with, for the last head."""

    def initial(self, heads: int) -> Floats:
        """[expert, head]: the covariance of the coefficients, and under it their mean."""
        one = np.eye(len(self.prior) + 1, WIDTH) * np.append(self.prior, 0.0)[:, None]
        return np.tile(one, (len(self.drift), heads, 1, 1))


def on_scores(inputs: int) -> Regressions:
    repeats = [1, inputs - 1]
    drift = np.repeat([[1e-6, 1e-8], [1e-2, 1e-5]], repeats, axis=1)
    return Regressions(np.repeat([1.0, 0.1], repeats), drift, np.zeros((2, WIDTH)))


def stack(inputs: int, experts: int) -> Regressions:
    """Regresses on the experts' shifts at decision time, so it finds how far late labels help."""
    scored = min(inputs, WIDTH - experts)
    prior = np.repeat([0.1, 0.01, 0.05], [1, scored - 1, experts])
    drift = np.repeat([[1e-5, 3e-7]], [1, len(prior) - 1], axis=1)
    return Regressions(prior, drift, np.zeros((2, WIDTH)))


@scalar_stage
def process(
    batch: ExpertBatch, model: Regressions, filters: Floats, logits: Array, first_expert: int
) -> None:
    """`logits[row, head]` saves the shifts of the experts after the threshold, as features."""
    heads, size = batch.inputs.shape[1], len(model.prior)
    for update in batch.updates:
        row, deciding = update["row"], update["label"] == NO_LABEL
        weight = min(abs(update["weight"]), MAX_WEIGHT)
        for head in range(heads):
            for i in range(logits.shape[2] if deciding else 0):
                clipped = min(max(batch.shifts[row, head, 1 + i], -_MAX_LOGIT), _MAX_LOGIT)
                logits[row, head, i] = np.rint(clipped / UNIT)
            _write_features(model, batch.inputs, logits, row, head)
            base = batch.inputs[row, head, BASE]
            for expert in range(len(model.drift)):
                state = filters[update["slot"], expert, head]
                shift = total(load(state, (size,), WIDTH) * load(model.scratch, (_X,), WIDTH))
                if deciding:
                    batch.shifts[row, head, first_expert + expert] = shift
                    if len(model.used):
                        store(model.used, (row,), load(state, (size,), WIDTH))
                    continue
                wanted = target(update, head, heads, base)
                _kalman_step(state, model.scratch, base + shift, wanted, weight)
                for i in range(size):
                    if state[i, i] < model.prior[i]:
                        state[i, i] += model.drift[expert, i]


@inlined
def _write_features(model: Regressions, inputs: Floats, logits: Array, row: int, head: int) -> None:
    scored = len(model.prior) - logits.shape[2]
    for i in range(scored):
        model.scratch[_X, i] = inputs[row, head, i]
    for i in range(logits.shape[2]):
        model.scratch[_X, np.uint64(scored + i)] = UNIT * logits[row, head, i]


@inlined
def _kalman_step(state: Floats, scratch: Floats, odds: float, wanted: float, weight: float) -> None:
    """With gain g = Σx and curvature h: mean += g·error / (1 + h·xᵀg), Σ -= h·ggᵀ / (1 + h·xᵀg)."""
    size, x = len(state) - 1, load(scratch, (_X,), WIDTH)
    gain = x * 0.0
    for i in range(size):
        gain = gain + load(state, (i,), WIDTH) * scratch[_X, i]
    variance, belief = total(gain * x), sigmoid(odds)
    error, curvature = wanted - belief, belief * (1.0 - belief)
    # A confident mistake has no curvature, and a Newton step would fly past it.
    damping = max(curvature, abs(error) / (2.0 + abs(odds)))
    step = weight * error / (1.0 + weight * damping * variance)
    store(state, (size,), load(state, (size,), WIDTH) + gain * step)
    # One factor for both sides keeps the covariance symmetric to the last bit.
    gain = gain * math.sqrt(weight * curvature / (1.0 + weight * curvature * variance))
    store(scratch, (_GAIN,), gain)
    for i in range(size):
        store(state, (i,), load(state, (i,), WIDTH) - gain * scratch[_GAIN, i])

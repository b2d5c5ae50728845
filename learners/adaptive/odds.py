"""Class probabilities as log-odds, the scale on which every member corrects the models.

A head is one class against the rest. Two classes need one head, for the second; more need one each.
"""

import math

import numpy as np

from learners.arrays import Floats
from learners.compiled import compiled, inlined

BIAS, BASE, FIRST_MODEL = range(3)
"""The columns of `score_inputs`."""
MODEL_GROUPS = 6
"""More models than this share inputs, since a regression's cost grows with their square."""
_TRUSTED = 8.0
_TINY = 1e-30


def head_count(labels: int) -> int:
    return 1 if labels == 2 else labels


def input_count(models: int) -> int:
    return FIRST_MODEL + (min(models, MODEL_GROUPS) if models > 1 else 0)


@inlined
def sigmoid(odds: float) -> float:
    return 1.0 / (1.0 + math.exp(-odds))


@inlined
def log_odds(probability: float) -> float:
    """Compressed far from zero, in order, so that labels can overturn a model that is certain."""
    odds = math.log(max(probability, _TINY) / max(1.0 - probability, _TINY))
    if abs(odds) <= _TRUSTED:
        return odds
    return math.copysign(_TRUSTED + math.log(1.0 + abs(odds) - _TRUSTED), odds)


@compiled
def score_inputs(scores: Floats, heads: int, columns: int) -> Floats:
    """[row, head, column]: one, the mean score's log-odds, and each model's departure from it."""
    rows, models, labels = scores.shape
    groups = columns - FIRST_MODEL
    inputs = np.empty((rows, heads, columns))
    for row in range(rows):
        for head in range(heads):
            label = labels - heads + head
            total = 0.0
            for model in range(models):
                total += scores[row, model, label]
            base = log_odds(total / models)
            inputs[row, head, BIAS] = 1.0
            inputs[row, head, BASE] = base
            for group in range(groups):
                total, size = 0.0, 0
                for model in range(group, models, groups):
                    total += scores[row, model, label]
                    size += 1
                inputs[row, head, FIRST_MODEL + group] = log_odds(total / size) - base
    return inputs

"""Class probabilities as log-odds, the scale on which every expert shifts the models' mean score.

A head is one class against the rest. Two classes need one head, for the second; more need one each.
"""

import math

import numpy as np

from learners.arrays import Floats
from learners.compiled import stage, step
from learners.recordings import ONCE, Calls

BIAS, BASE, FIRST_MODEL = range(3)
"""The columns of `score_inputs`."""
MODEL_GROUPS = 6
"""More models than this share columns, since a regression's work grows with their square."""
WIDTH = 16
"""SIMD lanes: room for all the experts, and for all the features of a regression."""
_TRUSTED = 8.0
_TINY = 1e-30


def head_count(labels: int) -> int:
    return 1 if labels == 2 else labels


def input_count(models: int) -> int:
    return FIRST_MODEL + (min(models, MODEL_GROUPS) if models > 1 else 0)


@step
def label_of(head: int, heads: int) -> int:
    return head + (heads == 1)


@step
def sigmoid(odds: float) -> float:
    return 1.0 / (1.0 + math.exp(-odds))


@step
def log_odds(probability: float) -> float:
    """Grows only logarithmically far from zero, so that labels can overturn a certain model."""
    odds = math.log(max(probability, _TINY) / max(1.0 - probability, _TINY))
    if abs(odds) <= _TRUSTED:
        return odds
    return math.copysign(_TRUSTED + math.log(1.0 + abs(odds) - _TRUSTED), odds)


def score_inputs(scores: Floats, call: Calls = ONCE) -> Floats:
    """[row, head, column]: one, the mean score's log-odds, and each model's departure from it."""
    rows, models, labels = scores.shape
    inputs = np.empty((rows, head_count(labels), input_count(models)))
    call(_fill, scores, inputs)
    return inputs


@stage
def _fill(scores: Floats, inputs: Floats) -> None:
    rows, models, labels = scores.shape
    _, heads, columns = inputs.shape
    for row in range(rows):
        for head in range(heads):
            inputs[row, head, BIAS], base = 1.0, 0.0
            for column in range(BASE, columns):
                model = max(column - FIRST_MODEL, 0)
                total = count = 0.0
                while model < models:
                    total, count = total + scores[row, model, labels - heads + head], count + 1.0
                    model += 1 if column == BASE else MODEL_GROUPS
                inputs[row, head, column] = log_odds(total / count) - base
                base = inputs[row, head, BASE]

"""The paper's learner over a finite context, at several half-lives.

Its energies are E[c, a] = Σ_label counts[c, label] · cost[label, a]. Keeping the discounted counts
instead leaves the state free of the costs; the action of least energy is the same. Two imagined
labels that agree with the models stand in for a warm-up.
"""

import math

import numpy as np

from learners.adaptive.moves import faded
from learners.adaptive.odds import BASE, log_odds, sigmoid
from learners.arrays import Array, Floats
from learners.batch import NO_LABEL
from learners.compiled import stage, step

HALF_LIVES = (16, 512, 16384)
"""In labels."""
_RATES = tuple(math.log(2) / half_life for half_life in HALF_LIVES)
_CELLS = 24
_IMAGINED_LABELS = 2.0


def initial_counts(heads: int) -> Floats:
    """[cell, expert]: labels of each head, all labels, and the clock when they last faded."""
    return np.zeros((_CELLS, len(HALF_LIVES), heads + 2))


@step
def _cell(inputs: Floats) -> int:
    """With two classes a band of the mean score, with more the likeliest class."""
    if len(inputs) == 1:
        odds = inputs[0, BASE]
        band = _CELLS * (0.5 + 0.5 * odds / (3.0 + abs(odds)))
        # Odds that are NaN or infinite have no band.
        return int(band) if 0.0 <= band < _CELLS else _CELLS // 2
    likeliest = 0
    for head in range(1, len(inputs)):
        if inputs[head, BASE] > inputs[likeliest, BASE]:
            likeliest = head
    return likeliest % _CELLS


@stage
def play_bins(moves: Array, inputs: Floats, state: Floats, shifts: Floats, first: int) -> None:
    heads = inputs.shape[1]
    total, dated = heads, heads + 1
    for move in moves:
        row, label = move["row"], move["label"]
        counts = state[move["slot"], _cell(inputs[row])]
        for expert in range(len(_RATES)):
            kept = math.exp(_RATES[expert] * (counts[expert, dated] - move["clock"]))
            if label == NO_LABEL:
                seen = kept * counts[expert, total] + _IMAGINED_LABELS
                for head in range(heads):
                    base = inputs[row, head, BASE]
                    hits = kept * counts[expert, head] + _IMAGINED_LABELS * sigmoid(base)
                    shifts[row, head, first + expert] = log_odds(hits / seen) - base
                continue
            weight = move["weight"]
            if move["revision"]:
                weight *= math.exp(-_RATES[expert] * move["age"])
            for column in range(dated):
                counted = column == total or label == column + (heads == 1)
                counts[expert, column] = faded(counts[expert, column], kept) + counted * weight
            counts[expert, dated] = move["clock"]

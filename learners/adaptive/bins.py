"""The paper's learner over a finite context, at several half-lives.

Its energies are E[c, a] = Σ_label counts[c, label] · cost[label, a]. Keeping the discounted counts
instead leaves the state free of the costs; the action of least energy is the same. A prior of two
labels that agree with the models stands in for a warm-up.
"""

import math

import numpy as np

from learners.adaptive.odds import BASE, label_of, log_odds, sigmoid
from learners.adaptive.updates import ExpertBatch, discounted
from learners.arrays import Floats
from learners.batch import NO_LABEL
from learners.compiled import scalar_stage, step

HALF_LIVES = (16, 512, 16384)
"""In labels."""
_RATES = tuple(math.log(2) / half_life for half_life in HALF_LIVES)
_CELLS = 24
_PRIOR_LABELS = 2.0


def initial_counts(heads: int) -> Floats:
    """[cell, expert]: labels of each head, all labels, and the clock at their last discount."""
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


@scalar_stage
def process(batch: ExpertBatch, state: Floats, first_expert: int) -> None:
    updates, inputs, shifts = batch
    heads = inputs.shape[1]
    total, stamp = heads, heads + 1
    for update in updates:
        row, label = update["row"], update["label"]
        counts = state[update["slot"], _cell(inputs[row])]
        for expert in range(len(_RATES)):
            kept = math.exp(_RATES[expert] * (counts[expert, stamp] - update["clock"]))
            if label == NO_LABEL:
                seen = kept * counts[expert, total] + _PRIOR_LABELS
                for head in range(heads):
                    base = inputs[row, head, BASE]
                    hits = kept * counts[expert, head] + _PRIOR_LABELS * sigmoid(base)
                    shifts[row, head, first_expert + expert] = log_odds(hits / seen) - base
                continue
            added = update["weight"]
            if update["revision"]:
                added *= math.exp(-_RATES[expert] * update["age"])
            for at in range(stamp):
                counted = at == total or label == label_of(at, heads)
                counts[expert, at] = discounted(counts[expert, at], kept) + counted * added
            counts[expert, stamp] = update["clock"]

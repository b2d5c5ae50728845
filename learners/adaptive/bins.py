"""The paper's learner over a finite context, at several half-lives.

Its energies are E[c, a] = Σ_label counts[c, label] · cost[label, a]. Keeping the discounted counts
instead leaves the state free of the costs; the action of least energy is the same.
"""

import math

from learners.adaptive.odds import BASE, log_odds, sigmoid
from learners.arrays import Array, Floats
from learners.batch import NO_LABEL
from learners.compiled import compiled, inlined

HALF_LIVES = (16, 512, 16384)
CELLS = 24
_PRIOR_LABELS = 2.0


@inlined
def _cell(inputs: Floats, row: int) -> int:
    """With two classes a band of the mean score, with more the likeliest class."""
    heads = inputs.shape[1]
    if heads == 1:
        odds = inputs[row, 0, BASE]
        return int(CELLS * (0.5 + 0.5 * odds / (3.0 + abs(odds))))
    likeliest = 0
    for head in range(1, heads):
        if inputs[row, head, BASE] > inputs[row, likeliest, BASE]:
            likeliest = head
    return likeliest % CELLS


@compiled
def play_bins(
    moves: Array, inputs: Floats, counts: Floats, rates: Floats, shifts: Floats, first: int
) -> None:
    """counts[slot, cell, member]: labels of each head, all labels, and their clock."""
    heads = inputs.shape[1]
    total, dated = heads, heads + 1
    for move in moves:
        row, slot = move["row"], move["slot"]
        cell = _cell(inputs, row)
        for member in range(len(rates)):
            kept = math.exp(rates[member] * (counts[slot, cell, member, dated] - move["clock"]))
            if move["label"] == NO_LABEL:
                seen = kept * counts[slot, cell, member, total] + _PRIOR_LABELS
                for head in range(heads):
                    base = inputs[row, head, BASE]
                    hits = kept * counts[slot, cell, member, head] + _PRIOR_LABELS * sigmoid(base)
                    shifts[row, head, first + member] = log_odds(hits / seen) - base
                continue
            for column in range(dated):
                counts[slot, cell, member, column] *= kept
            weight = move["weight"] * math.exp(-rates[member] * move["age"])
            counts[slot, cell, member, dated] = move["clock"]
            counts[slot, cell, member, total] += weight
            if heads > 1:
                counts[slot, cell, member, move["label"]] += weight
            elif move["label"] == 1:
                counts[slot, cell, member, 0] += weight

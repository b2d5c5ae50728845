"""A ceiling on the false-positive rate, held from late labels.

`tail[rank]` is the discounted weight of the labelled negatives that the learner wanted to block
at that rank of belief or above, and `tail[0]` that of all negatives. A block stands if blocking
from its rank up would have kept to the ceiling lately. Drift and delay still let mistakes
through, so a debt counts false positives beyond the allowance and tightens the ceiling until
they are paid back.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Floats
from learners.compiled import inlined

UNSEEN = 0
"""The rank of a decision made while the ceiling was off."""
UNWANTED = 1
"""The rank of an event that nothing wanted to block."""
TOP = 255
EVEN_ODDS = 96
RANKS_PER_LOGIT = 8

# In false positives, so that they suit any ceiling, and multiplied by `_scale`.
MEMORY = 25.0
"""The tail remembers as many negatives as allow this many."""
RESERVE = 15.0
"""The credit that is kept in hand against a burst."""
PAYBACK = 15.0
"""Each shortfall of this size tightens the ceiling by a factor of e."""
MAX_CREDIT = 60.0
"""Credit stops here, so that a long quiet spell does not excuse a long bad one."""

UNIT_ALLOWANCE = 200.0
"""The scale is the number of false positives allowed so far, divided by this."""
HORIZON = 100_000.0
"""In negatives: the scale grows no further."""

DEBT, NEGATIVES = range(2)
"""The columns of `account`."""

NAMES = "ceiling_tail", "ceiling_account"
CONTEXT_FIELDS = {"ceiling_rank": np.dtype(np.uint8), "ceiling_blocked": np.dtype(np.uint8)}


class Ceiling(NamedTuple):
    """The highest false-positive rate, the state by slot, and the decision context by row."""

    rate: float
    tail: Floats
    account: Floats
    rank: Array
    blocked: Array


OFF = Ceiling(0.0, np.empty((0, 0)), np.empty((0, 0)), np.empty(0, np.uint8), np.empty(0, np.uint8))


def initial_state() -> dict[str, Array]:
    return dict(zip(NAMES, (np.zeros(TOP + 1), np.zeros(2)), strict=True))


@inlined
def rank_of(negative: float) -> float:
    """Where an event with this probability of being negative lies, on a scale of log-odds.

    NaN ranks lowest, as an event that is certainly negative does.
    """
    negative = max(negative, 1e-15) if negative < 1 - 1e-15 else 1 - 1e-15
    rank = EVEN_ODDS + RANKS_PER_LOGIT * math.log((1 - negative) / negative)
    return min(max(rank, UNWANTED + 1.0), float(TOP))


@inlined
def forbids(ceiling: Ceiling, slot: int, negative: float) -> bool:
    """Whether a block would break the ceiling, at this probability of a negative."""
    rate, tail, account = ceiling.rate, ceiling.tail[slot], ceiling.account[slot]
    # Too few labels to show so small a rate: assume calibrated beliefs, evenly spread.
    if tail[0] * rate < 1.0 and negative * negative > rate:
        return True
    rank = rank_of(negative)
    below, above = tail[int(rank)], tail[min(int(rank) + 1, TOP)]
    mistakes = below + (above - below) * (rank - int(rank))
    shortfall = account[DEBT] / _scale(account[NEGATIVES], rate) + RESERVE
    return bool(mistakes > tail[0] * rate * math.exp(-max(shortfall, 0.0) / PAYBACK))


@inlined
def count_negative(ceiling: Ceiling, slot: int, row: int, weight: float) -> None:
    """Count a row that was labelled negative. A weight below zero takes the label back."""
    rate, tail, account = ceiling.rate, ceiling.tail[slot], ceiling.account[slot]
    account[NEGATIVES] += weight
    scale, rank = _scale(account[NEGATIVES], rate), ceiling.rank[row]
    account[DEBT] = max(account[DEBT] + weight * (ceiling.blocked[row] - rate), -MAX_CREDIT * scale)
    discount = math.exp(-max(weight, 0.0) * rate / (MEMORY * scale))
    for each in range(TOP + 1):
        tail[each] = max(tail[each] * discount + (weight if each <= rank else 0.0), 0.0)


@inlined
def _scale(negatives: float, rate: float) -> float:
    """Under a high ceiling, a few false positives are no burst, and answering them would swing
    between blocking too much and nothing."""
    return max(rate * min(negatives, HORIZON) / UNIT_ALLOWANCE, 1.0)

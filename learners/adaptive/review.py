"""From the accounts to Boltzmann distributions over the experts.

The voters are the experts, from the threshold to the stack, and then a mixer for each account but
the longest. A mixer is a distribution over the experts, whose energies are their costs in its
account. The longest account gives a distribution over the mixers, which is acted on only while
they have shown a saving. Temperatures follow the noise in the energies, so no scale is assumed.
"""

import math

import numpy as np

from learners.adaptive.evidence import ACCOUNTS, EVENTS, FIRST_VOTER, GAP, OWN_GAP, WEIGHT
from learners.arrays import Floats
from learners.compiled import step

THRESHOLD = 0
MIXERS = ACCOUNTS - 1
_RECENT, _LONGEST = 1, ACCOUNTS - 1
_ENERGY, _VARIANCE, _SHARE = range(3)
_STACK_PRIOR = 4.0
"""The stack already weighs the other experts, so it starts with more say than each of them."""
_LEAST_SIGNAL = 0.1
"""Scores are taken to set a class apart by this many standard deviations at least. Otherwise a
key that really has one class alone could never show that its labels are fair."""

# All in standard errors.
_SHARPNESS = 4.0
"""One standard error of extra cost divides a voter's share by e to this power."""
_PROVEN, _PROVEN_LATELY, _DISPROVEN_LATELY = 1.5, 4.0, -3.0
"""The savings that open and close the gate."""
SUSPICIOUS, TRUSTING = 2.0, -3.0
"""Margins for `doubt`: labels must show that they are a fair sample, or that they are not."""


def working_space(experts: int) -> Floats:
    return np.empty((ACCOUNTS, 3, experts + MIXERS))


@step
def _excess(account: Floats, label: int, margin: float) -> float:
    """The share of a class's labels that may be due to its being reported more than the others.

    In a fair sample the gaps sum to nothing. This is the share that would have to go to make them,
    plus `margin` standard errors, but no more than the unlabelled events could account for.
    """
    labelled = 0.0
    for each in range(len(account)):
        labelled += account[each, 0, WEIGHT]
    missing = account[0, 0, EVENTS] - labelled
    if missing <= 0.0:
        return 0.0
    count = max(account[label, 0, WEIGHT], 0.0)
    most = missing / (missing + max(labelled - count, 0.0))
    gap, own = account[label, 0, GAP], account[label, 0, OWN_GAP]
    squares = max(account[label, 1, GAP], 0.0)
    if own == 0.0 or labelled <= 0.0:
        return most if margin > 0.0 else 0.0
    signal = max(abs(own), _LEAST_SIGNAL * count * math.sqrt(squares / labelled))
    lean = gap if own > 0.0 else -gap
    return min(max((lean + margin * math.sqrt(squares)) / signal, 0.0), most)


@step
def doubt(books: Floats, label: int, margin: float) -> float:
    """The excess in the longest account, or more if a shorter one shows that a skew has begun."""
    gaps = books[_LONGEST, label]
    others, squares = gaps[0, GAP] - gaps[0, OWN_GAP], gaps[1, GAP] - gaps[1, OWN_GAP]
    # If the other classes' labels lean the same way, labels follow the scores, which is fair.
    if others * gaps[0, OWN_GAP] > 0.0 and others**2 > TRUSTING**2 * squares > 0.0:
        return 0.0
    most = 0.0
    for account in range(_RECENT, ACCOUNTS):
        most = max(
            most, _excess(books[account], label, margin if account == _LONGEST else TRUSTING)
        )
    return most


@step
def review(books: Floats, margin: float, shares: Floats, sums: Floats) -> None:
    """Writes shares[mixer, expert], and in the last row the whole mixture's."""
    voters = sums.shape[2]
    experts = voters - MIXERS
    _sum_classes(books, margin, sums)
    for account in range(ACCOUNTS):
        first, last = (0, experts) if account < MIXERS else (experts, voters)
        _boltzmann(sums[account], first, last)
    lately = _saving(sums[_RECENT], sums[_LONGEST])
    proven = _saving(sums[_LONGEST], sums[_LONGEST]) > _PROVEN and lately > _DISPROVEN_LATELY
    for expert in range(experts):
        share = 0.0
        for mixer in range(MIXERS):
            shares[mixer, expert] = sums[mixer, _SHARE, expert]
            share += sums[_LONGEST, _SHARE, experts + mixer] * shares[mixer, expert]
        shares[MIXERS, expert] = share if proven or lately > _PROVEN_LATELY else expert == THRESHOLD


@step
def _sum_classes(books: Floats, margin: float, sums: Floats) -> None:
    """Savings on a class count only as far as its labels are a fair share. Losses stand."""
    for label in range(books.shape[1]):
        believed = 1.0 - doubt(books, label, margin)
        for account in range(ACCOUNTS):
            for voter in range(sums.shape[2]):
                extra = books[account, label, 0, FIRST_VOTER + voter]
                energy = max(extra, believed * extra)
                variance = max(books[account, label, 1, FIRST_VOTER + voter], 0.0)
                if label:
                    energy += sums[account, _ENERGY, voter]
                    variance += sums[account, _VARIANCE, voter]
                sums[account, _ENERGY, voter], sums[account, _VARIANCE, voter] = energy, variance


@step
def _boltzmann(sums: Floats, first: int, last: int) -> None:
    # One worst mistake is always counted as noise, so that a run of small savings proves little.
    least, variance, whole = np.inf, 1.0, 0.0
    for voter in range(first, last):
        least = min(least, sums[_ENERGY, voter])
        variance += sums[_VARIANCE, voter] / (last - first)
    beta, stack = _SHARPNESS / math.sqrt(variance), sums.shape[1] - MIXERS - 1
    for voter in range(first, last):
        prior = _STACK_PRIOR if voter == stack else 1.0
        sums[_SHARE, voter] = prior * math.exp(beta * (least - sums[_ENERGY, voter]))
        whole += sums[_SHARE, voter]
    for voter in range(first, last):
        sums[_SHARE, voter] /= whole


@step
def _saving(sums: Floats, longest: Floats) -> float:
    """What the mixers saved in one account, in standard errors."""
    saving, variance = 0.0, 1.0
    for mixer in range(sums.shape[1] - MIXERS, sums.shape[1]):
        saving -= longest[_SHARE, mixer] * sums[_ENERGY, mixer]
        variance += longest[_SHARE, mixer] * sums[_VARIANCE, mixer]
    return saving / math.sqrt(variance)

"""Which of a key's labels the shared model may learn from.

A label's disagreement is the chance that the models gave to any other label. No label can move
the models, so it is a yardstick that cannot be poisoned. A key that disagrees far more than the
others has only a part of its labels shared. Its earlier labels set that part, never the label at
hand, so those that are shared stay a fair sample.
"""

import math

import numpy as np

from learners.arrays import Floats
from learners.compiled import step

LABELS, _USUAL, _MASS = range(3)
"""The columns of the totals over all keys."""
_RECENT, _STAMP, _MEAN, _LONG_MEAN, _CREDIT, _JUDGING_CREDIT, _WITHHELD = range(1, 8)
TAUGHT, INHERITED, GRANTED, NEXT_TRIAL = range(8, 12)
"""With LABELS, the columns of a key's standing. TAUGHT counts its shared labels, and INHERITED
those from before it shared. It got its own learner at the shared clock GRANTED, and may try one
from NEXT_TRIAL labels on."""
FIRST_TRIAL = 256

_SHARE_RATE = math.log(2) / 4096
_USUAL_LABELS, _KEY_LABELS, _LONG_LABELS, _PRIOR_LABELS = 256.0, 32.0, 128.0, 4.0
_TOLERATED = 3.0
"""How many times the usual odds of disagreeing a key may have. Less where it has many of the
labels, and where the models are so weak that even flipped labels do not stand out by much."""
_LEAST_USUAL = 0.01
"""Or where positives are very rare, the first few of a new attack would shut their key out."""
_CONTRARY_MARGIN, _CONTRARY_NOISE = 0.05, 0.5
_LEAST_MASS = 1 / 16
_SPELL = 48.0
"""So many withheld labels are a bad spell, from which the corrections' mixture should learn."""
_SPELL_KEPT = 1 - 1 / 512


def initial_totals() -> Floats:
    return np.zeros(_MASS + 1)


def initial_standing() -> Floats:
    standing = np.zeros(NEXT_TRIAL + 1)
    standing[NEXT_TRIAL] = FIRST_TRIAL
    return standing


@step
def disagreement_of(scores: Floats, label: int) -> float:
    chance = 0.0
    for model in range(len(scores)):
        chance += scores[model, label] / len(scores)
    return min(max(1.0 - chance, 0.0), 1.0)


@step
def share_of(standing: Floats, totals: Floats) -> float:
    """The key's part of all recent labels."""
    recent = standing[_RECENT] * math.exp(_SHARE_RATE * min(standing[_STAMP] - totals[LABELS], 0.0))
    of_all = math.expm1(-_SHARE_RATE * totals[LABELS]) / math.expm1(-_SHARE_RATE)
    return min(float(recent / max(of_all, 1.0)), 1.0)


@step
def is_alone(standing: Floats, totals: Floats) -> bool:
    return bool(standing[LABELS] >= totals[LABELS])


@step
def admit(standing: Floats, totals: Floats, disagreement: float) -> tuple[bool, bool, float]:
    """Whether the key's next label is shared, whether it judges the corrections, and its weight in
    the usual disagreement. The label then counts towards the key's standing."""
    trust, share = _trust(standing, totals), share_of(standing, totals)
    judging = max(trust, 1.0 / (1.0 + (standing[_WITHHELD] / _SPELL) ** 4))
    is_shared = _draws(standing, _CREDIT, trust)
    judges = not is_alone(standing, totals) and _draws(standing, _JUDGING_CREDIT, judging)
    kept = math.exp(_SHARE_RATE * min(standing[_STAMP] - totals[LABELS] - 1.0, 0.0))
    standing[_RECENT], standing[_STAMP] = standing[_RECENT] * kept + 1.0, totals[LABELS] + 1.0
    standing[LABELS] += 1.0
    standing[TAUGHT] += is_shared
    for column, memory in ((_MEAN, _KEY_LABELS), (_LONG_MEAN, _LONG_LABELS)):
        standing[column] += (disagreement - standing[column]) / min(standing[LABELS], memory)
    standing[_WITHHELD] = _SPELL_KEPT * standing[_WITHHELD] + 1.0 - trust
    # Neither a flood nor a liar may set what is usual, but a change that reaches all keys must.
    return is_shared, judges, max(1.0 - share, _LEAST_MASS) * max(trust, _LEAST_MASS)


@step
def count(totals: Floats, disagreement: float, mass: float) -> None:
    if mass > 0.0:
        totals[LABELS] += 1.0
        totals[_MASS] = min(totals[_MASS] + mass, _USUAL_LABELS)
        totals[_USUAL] += mass / totals[_MASS] * (disagreement - totals[_USUAL])


@step
def _trust(standing: Floats, totals: Floats) -> float:
    """The part of the key's next labels that is shared."""
    if is_alone(standing, totals):
        return 1.0
    usual, seen = max(totals[_USUAL], _LEAST_USUAL), min(standing[LABELS], _KEY_LABELS)
    # Under weak models a contrary key stands out by little, but it does worse than a coin.
    excess = max(standing[_LONG_MEAN] - max(usual + _CONTRARY_MARGIN, 0.5), 0.0)
    errors = excess * math.sqrt(min(standing[LABELS], _LONG_LABELS)) / _CONTRARY_NOISE
    trust = float(1.0 / (1.0 + errors**4))
    # One label that the models did not foresee proves nothing.
    own = (seen * standing[_MEAN] + _PRIOR_LABELS * usual - 1.0) / (seen + _PRIOR_LABELS)
    if own <= usual:
        return trust
    tolerated = _TOLERATED ** ((1.0 - usual) ** 2 * (1.0 - share_of(standing, totals) / 2))
    return min(float(tolerated * usual * (1.0 - own) / (own * (1.0 - usual))) ** 3, trust)


@step
def _draws(standing: Floats, column: int, chance: float) -> bool:
    """True for this share of the calls, evenly spread."""
    credit = standing[column] + chance
    standing[column] = credit - (credit >= 1.0)
    return bool(credit >= 1.0)

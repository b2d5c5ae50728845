"""From the discounted losses to the experts' weights, in two levels of exponential weighting.

Each horizon but the longest has an aggregator: a Boltzmann distribution over the experts, whose
energies are their losses at that horizon. The longest horizon weighs the aggregators alike. A gate
gives all weight to the threshold until they have shown a saving. Experts and aggregators together
are the forecasters. Temperatures follow the noise in the energies, so no scale is assumed.
"""

import math

import numpy as np

from learners.adaptive.losses import FIRST_LOSS, HORIZONS, LONGEST, RECENT, SQUARES, SUM
from learners.arrays import Floats
from learners.compiled import step

THRESHOLD = 0
AGGREGATORS = HORIZONS - 1
FINAL = AGGREGATORS
"""The row of a key's weights that decides, below those of the aggregators."""
_ENERGY, _VARIANCE, _WEIGHT = range(3)
STACK_PRIOR = 4.0
"""The stack already weighs the other experts, so it starts with more weight than each of them."""
_SHARPNESS = 4.0
"""One standard error of extra cost divides a forecaster's weight by e to this power."""
_OPENS, _OPENS_ON_CHARGEBACKS, _OPENS_ON_OWN_BASELINE = 1.5, 2.0, 2.5
"""The long-run saving, in standard errors, that opens the gate. A holdout's labels are few and
heavy, and a user's own rule is likely to be tuned already."""
_OPENS_LATELY, _CLOSES_LATELY = 4.0, -3.0
"""The recent savings that open and close it."""


def blank_table(experts: int) -> Floats:
    """Scratch for `reweigh`: [horizon, energy or variance or weight, forecaster]."""
    return np.empty((HORIZONS, 3, experts + AGGREGATORS))


@step
def opening(chargebacks: bool, own_baseline: bool) -> float:
    if own_baseline:
        return _OPENS_ON_OWN_BASELINE
    return _OPENS_ON_CHARGEBACKS if chargebacks else _OPENS


@step
def reweigh(
    losses: Floats, fair: Floats, opens: float, stack_prior: float, weights: Floats, table: Floats
) -> None:
    """Write weights[aggregator or FINAL, expert]. `fair[label]` is 1 less its selection bias."""
    forecasters = table.shape[2]
    experts = forecasters - AGGREGATORS
    _write_energies(losses, fair, table)
    for horizon in range(HORIZONS):
        first, last = (experts, forecasters) if horizon == LONGEST else (0, experts)
        _boltzmann(table[horizon], first, last, stack_prior)
    overall, lately = _saving(table, LONGEST), _saving(table, RECENT)
    is_open = (overall > opens and lately > _CLOSES_LATELY) or lately > _OPENS_LATELY
    for expert in range(experts):
        mixed = 0.0
        for aggregator in range(AGGREGATORS):
            weights[aggregator, expert] = table[aggregator, _WEIGHT, expert]
            mixed += table[LONGEST, _WEIGHT, experts + aggregator] * weights[aggregator, expert]
        weights[FINAL, expert] = mixed if is_open else expert == THRESHOLD


@step
def _write_energies(losses: Floats, fair: Floats, table: Floats) -> None:
    """Sum over the classes. Selection bias discounts a saving, and never a loss."""
    for label in range(losses.shape[1]):
        for horizon in range(HORIZONS):
            for each in range(table.shape[2]):
                extra = losses[horizon, label, SUM, FIRST_LOSS + each]
                energy = max(extra, fair[label] * extra)
                variance = max(losses[horizon, label, SQUARES, FIRST_LOSS + each], 0.0)
                if label:
                    energy += table[horizon, _ENERGY, each]
                    variance += table[horizon, _VARIANCE, each]
                table[horizon, _ENERGY, each], table[horizon, _VARIANCE, each] = energy, variance


@step
def _boltzmann(table: Floats, first: int, last: int, stack_prior: float) -> None:
    """weight ∝ prior·exp(-β·energy), over these forecasters at one horizon."""
    # One worst mistake is always counted as noise, so that a run of small savings proves little.
    least, variance, total = np.inf, 1.0, 0.0
    for each in range(first, last):
        least = min(least, table[_ENERGY, each])
        variance += table[_VARIANCE, each] / (last - first)
    beta, stack = _SHARPNESS / math.sqrt(variance), table.shape[1] - AGGREGATORS - 1
    for each in range(first, last):
        prior = stack_prior if each == stack else 1.0
        table[_WEIGHT, each] = prior * math.exp(beta * (least - table[_ENERGY, each]))
        total += table[_WEIGHT, each]
    for each in range(first, last):
        table[_WEIGHT, each] /= total


@step
def _saving(table: Floats, horizon: int) -> float:
    """What the aggregators, as now weighted, saved at this horizon, in standard errors."""
    saving, variance = 0.0, 1.0
    for each in range(table.shape[2] - AGGREGATORS, table.shape[2]):
        saving -= table[LONGEST, _WEIGHT, each] * table[horizon, _ENERGY, each]
        variance += table[LONGEST, _WEIGHT, each] * table[horizon, _VARIANCE, each]
    return saving / math.sqrt(variance)

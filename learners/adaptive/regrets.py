"""Costs by event on the scale of a key's typical mistake, so that one huge amount proves little."""

import math

import numpy as np

from learners.arrays import Array, Floats
from learners.batch import NO_LABEL
from learners.compiled import stage

MAX_REGRET = 16.0
"""In typical mistakes. No event counts for more when experts are judged."""
_MEMORY = 4096
"""In events."""
_COUNT, _LOG_MEAN = range(2)
STATE_NAME, CONTEXT_NAME = "typical_cost", "cost_unit"
LIMITS = {STATE_NAME: ((0, -800), (_MEMORY, 800))}


def initial_state() -> Floats:
    """How many events, and the running mean of the logarithm of each one's worst mistake."""
    return np.zeros(2)


def scaled_regrets(updates: Array, costs: Floats, state: Floats, units: Floats) -> Floats:
    """[row, label, action]: what an action costs beyond the label's best, in the row's unit.

    The unit is saved with the decision, so that a correction takes back exactly what was added.
    """
    regrets = costs - costs.min(axis=2, keepdims=True)
    worst = regrets.max(axis=(1, 2))
    _write_units(updates, worst, state, units)
    # A decision from before the costs had fields has no unit.
    unit = np.where(units > 0, units, np.where(worst > 0, worst, 1.0))
    # Shrinking the whole matrix keeps the event's best action, which clipping one cost would not.
    return np.asarray(regrets / np.maximum(unit, worst / MAX_REGRET)[:, None, None])


@stage
def _write_units(updates: Array, worst: Floats, state: Floats, units: Floats) -> None:
    """The geometric mean, which an outlier hardly moves."""
    for update in updates:
        row, own = update["row"], state[update["slot"]]
        if update["label"] == NO_LABEL and worst[row] > 0.0:
            own[_COUNT] = min(own[_COUNT] + 1.0, _MEMORY)
            own[_LOG_MEAN] += (math.log(worst[row]) - own[_LOG_MEAN]) / own[_COUNT]
            units[row] = math.exp(own[_LOG_MEAN])

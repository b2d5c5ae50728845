"""With chargebacks, a positive is reported long before the negatives of the same day are assumed.

In a steady stream that does no harm, since older negatives arrive beside it. But a new key gets
only positives until its first events mature, and a sudden rise in traffic is much the same. So a
positive teaches the experts only as far as negatives keep pace with the allowed events.
"""

import numpy as np

from learners.adaptive.updates import discounted
from learners.arrays import Array, Bools, Floats
from learners.batch import NO_LABEL, Rows
from learners.compiled import stage
from learners.costs import CostModel

STATE_NAME = "label_flow"
LIMITS = {STATE_NAME: (0, np.inf)}
_ALLOWED, _NEGATIVES, _POSITIVES = range(3)
_EVENTS = 1024.0
"""About how far back the counts go."""
_SLACK = 2.0
"""Negatives may fall behind by this factor, since traffic varies by hour and by weekday."""
_BEGUN = 0.5
"""Below this pace, the negatives may be only an analyst's early ones."""


def initial_state() -> Floats:
    """Discounted counts: events that the baseline allows, negative labels, and positive ones."""
    return np.zeros(3)


def balanced_weights(updates: Array, rows: Rows, costs: CostModel, state: Floats) -> Floats:
    """The weights with which the experts are to learn. Marks the updates that come `early`."""
    reviews = ~costs.blocks
    reviews[costs.allow] = False
    weights: Floats = updates["weight"].copy()
    allowed = rows.baseline == costs.allow
    _balance(updates, weights, allowed, reviews[rows.action], costs.harmless, state)
    return weights


@stage
def _balance(
    updates: Array, weights: Floats, allowed: Bools, reviewed: Bools, harmless: int, state: Floats
) -> None:
    for at, update in enumerate(updates):
        row, label, counts = update["row"], update["label"], state[update["slot"]]
        if label == NO_LABEL:
            for each in range(len(counts)):
                counts[each] = discounted(counts[each], 1.0 - 1.0 / _EVENTS)
            counts[_ALLOWED] += allowed[row]
            continue
        # A review gives either label as soon as the other.
        if not (reviewed[row] or update["revision"]) and update["weight"] > 0.0:
            # By weight, so that a holdout keeps up the pace where much is blocked.
            weight = min(update["weight"], _EVENTS)
            counts[_NEGATIVES if label == harmless else _POSITIVES] += weight
        due = max(counts[_ALLOWED] - counts[_POSITIVES], 1.0)
        pace = min(_SLACK * counts[_NEGATIVES] / due, 1.0)
        update["early"] = pace < _BEGUN
        if label != harmless and not reviewed[row]:
            weights[at] *= pace

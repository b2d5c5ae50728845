"""Labels that come for some actions and not for others."""

import math
from collections.abc import Iterator

import numpy as np

from flows.monitor.attention.changes import LONGEST_CHANGE
from flows.monitor.attention.evidence import ratios, summed
from flows.monitor.attention.history import History
from flows.monitor.concerns import Concern
from flows.text import name
from learners.arrays import Floats

_UNEVEN = 1.5
_STANDARD_ERRORS = 4


def uneven_coverage(history: History) -> Iterator[Concern]:
    """Over the last week of events whose labels are due, if no audit or holdout weighs them."""
    tally, actions = history.tally, history.tally.actions.listed()
    if tally.chargebacks or history.decided.audited.any() or history.decided.sampled.any():
        return
    recent = tally.by_action.taken
    cells, due = recent.cells(), recent.window_start(history.delay(0.99) + 1)
    # Labels can outlast their decisions on the topics.
    kept = (cells.starts < due) & (cells.starts >= due - LONGEST_CHANGE) & (cells.sums[:, 0] > 0)
    taken, negatives, positives = (
        summed(cells.keys[kept], each, len(actions)) for each in cells.sums[kept].T
    )
    used = np.flatnonzero(taken)
    if len(used) < 2 or not history.acted.tells_classes.all():
        return
    covered = ratios(negatives + positives, taken).clip(0, 1)
    most, least = used[covered[used].argmax()], used[covered[used].argmin()]

    def differs(labelled: Floats, among: Floats) -> bool:
        counts = among[[most, least]]
        high, low = ratios(labelled[[most, least]], counts).clip(0, 1)
        if counts.min() < 1 or high <= _UNEVEN * low:
            return False
        pooled = np.average([high, low], weights=counts)
        error = math.sqrt(pooled * (1 - pooled) * (1 / counts).sum())
        return bool(high - low > _STANDARD_ERRORS * error)

    if not differs(negatives + positives, taken):
        return
    # If one class's labels merely come sooner, the other class is covered alike for all actions.
    most_allows = most == tally.naming.roles.allow
    only_misses = most_allows and not covered[least] and not negatives[most]
    if only_misses or (
        differs(negatives, taken - positives) and differs(positives, taken - negatives)
    ):
        advice = "chargeback" if most_allows else "selective --audit SHARE"
        yield Concern(
            "Labels depend on the action",
            f"Of the events whose labels are due, {covered[most]:.0%} of {name(actions[most])} but "
            f"{covered[least]:.0%} of {name(actions[least])} have one, and no audit is on. "
            "So cost, recall and false positives are biased. "
            f"Run the job with --feedback {advice}.",
        )

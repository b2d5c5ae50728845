"""What a policy saves against the baseline on the events of a log, under any feedback."""

import dataclasses

import numpy as np

from flows.estimates.estimators import Unsupported
from flows.estimates.holdout import HoldoutTally, MatureEvents, Saving
from flows.estimates.log import Log
from flows.estimates.totals import Total, combined
from learners.arrays import Ints
from learners.batch import NO_LABEL


def logged_saving(log: Log) -> Saving:
    return _saving(log, None, log.sides.baseline, slice(None))


def policy_saving(log: Log, policy: Ints) -> Saving:
    """Of a policy that has no holdout of its own."""
    return _saving(log, policy, log.sides.baseline, slice(None))


def proposed_saving(log: Log) -> Saving | None:
    """On the events that were decided in shadow mode, if any were."""
    if not (sides := log.sides).shadowed.any():
        return None
    return _saving(log, sides.proposed, sides.proposed_baseline, np.flatnonzero(sides.shadowed))


def _saving(log: Log, policy: Ints | None, baseline: Ints, rows: Ints | slice) -> Saving:
    if log.feedback == "bandit":
        return _from_own_costs(log, policy, baseline, len(baseline[rows]))
    costs = log.vocabulary.costs
    events = MatureEvents(
        log.action if policy is None else policy,
        log.sides.held_back if policy is None else np.full(len(policy), costs.allow),
        baseline,
        log.label_chance,
        log.sides.risk,
        log.matrices,
        np.where(log.has_feedback, log.label, NO_LABEL),
        log.costs,
    )
    tally = HoldoutTally()
    tally.add(MatureEvents._make(column[rows] for column in events), costs.harmless, costs.allow)
    saving = tally.saving()
    if saving.total is None and log.feedback == "selective":
        reason = f"the two sides differ on {saving.unlabelled:,} events that no audit stands for"
        return dataclasses.replace(saving, reason=reason)
    return saving


def _from_own_costs(log: Log, policy: Ints | None, baseline: Ints, events: int) -> Saving:
    """Bandit feedback shows one action's cost, so each side is estimated by itself."""
    totals = []
    for whose, actions in (("the baseline", baseline), ("the policy", policy)):
        try:
            found = log.estimate(actions).doubly_robust
        except Unsupported as reason:
            return Saving(events, None, f"for {whose}, {reason}")
        totals.append(Total(found.cost, found.low, found.high).over(1 / len(baseline)))
    whole, cost = totals
    saved = combined(0.0, [], [whole, Total(-cost.value, -cost.high, -cost.low)])
    return Saving(events, saved, None, whole if events == len(baseline) else None)

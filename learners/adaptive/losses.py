"""Discounted losses: what each forecaster's actions cost beyond the threshold's.

Where one class is reported later than another, the newest labels are mostly of the quick class.
So losses wait, in cohorts of consecutive events, until the slow class has had time to come in.
Only then are they added to the discounted sums, of which there is one for each horizon.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.adaptive.updates import discounted
from learners.arrays import Array, Floats
from learners.compiled import inlined, step
from learners.keyed_state import Limits

HALF_LIVES = (64, 1024, 16384, 65536)
"""In labels, one for each horizon."""
HORIZONS = len(HALF_LIVES)
RECENT, LONGEST = 1, HORIZONS - 1
MATURE = HORIZONS
"""A key's buckets are its horizons, the cohort of events that are old enough, then younger ones."""
COHORTS = 5

LABELS, EVENTS, WEIGHT, OWN_RESIDUAL, RESIDUAL, FIRST_LOSS = range(6)
"""The columns of losses[bucket, label, moment]. RESIDUAL sums the class's residual over all
labelled events, and OWN_RESIDUAL over those of the class. Then each forecaster has a column."""
SUM, SQUARES = range(2)
"""The moments."""
COUNT, AGE, AGE_SQUARED = range(3)
"""The columns of delays[label]: running means of how many events later its labels come."""
DECIDED, NEWEST_LABELLED, COUNTED = range(3)
"""The columns of a key's `counters`, all numbers of events."""

_RATES = tuple(math.log(2) / half_life for half_life in HALF_LIVES)
_DELAY_LABELS = 256
_MAX_WEIGHT = 50.0
_MAX_RARE_STAKE = 5.0
"""In worst mistakes."""
MAX_EVENTS = 2.0**53
LIMITS: Limits = {
    "numbers": (0, MAX_EVENTS),
    # By column, since the running means divide by the count.
    "delays": ((0, -MAX_EVENTS, 0), (_DELAY_LABELS, MAX_EVENTS, MAX_EVENTS**2)),
    "cohort_ends": (0, np.inf),
}


class DecisionContext(NamedTuple):
    """What is saved with each decision, by row, to judge the forecasters when its label comes."""

    number: Floats
    """Which of its key's events this was. Zero if another learner decided it."""
    residuals: Array
    """By label, the event's mean score less the running mean score."""
    actions: Array
    """What each forecaster would have done. The first is the threshold."""
    own_baseline: Array
    """As the module `baselines` describes."""
    risks: Array
    """The forecasts of the module `risk`. All zero in older records, which then add no loss."""


@step
def cohort_of(number: float, cohort_ends: Floats) -> int:
    cohort = 0
    while cohort < COHORTS - 1 and number > cohort_ends[cohort]:
        cohort += 1
    return cohort


@inlined
def buckets_for(update: Array, cohort: int) -> range:
    """A label goes to its event's cohort, but a revision follows the original to the horizons."""
    matured = update["revision"] and cohort == 0
    return range(HORIZONS) if matured else range(MATURE + cohort, MATURE + cohort + 1)


@inlined
def weight_in(bucket: int, update: Array) -> float:
    """At a horizon, a revision is discounted as far as the original."""
    weight = min(max(float(update["weight"]), -_MAX_WEIGHT), _MAX_WEIGHT)
    return weight * math.exp(-_RATES[bucket] * update["age"]) if bucket < HORIZONS else weight


@step
def add_label(
    update: Array, saved: DecisionContext, costs: Floats, cohort: int, losses: Floats, rare: bool
) -> None:
    """Add a label's losses to the cohort of its event.

    A few `rare` labels may all be of the cheap class by luck, and then look like a steady saving.
    So their noise also counts what another label would have cost. Their weights are capped, or the
    noise of one would drown a thousand other labels.
    """
    for bucket in buckets_for(update, cohort):
        _add_terms(update, weight_in(bucket, update), saved, costs, losses[bucket], rare)


@inlined
def _add_terms(
    update: Array, weight: float, saved: DecisionContext, costs: Floats, sums: Floats, rare: bool
) -> None:
    row, label, squared = update["row"], update["label"], weight * abs(weight)
    residuals, actions = saved.residuals[row], saved.actions[row]
    sums[label, SUM, LABELS] += not update["revision"]
    sums[label, SUM, WEIGHT] += weight
    sums[label, SUM, OWN_RESIDUAL] += weight * residuals[label]
    sums[label, SQUARES, OWN_RESIDUAL] += squared * residuals[label] ** 2
    for other in range(len(costs)):
        sums[other, SUM, RESIDUAL] += weight * residuals[other]
        sums[other, SQUARES, RESIDUAL] += squared * residuals[other] ** 2
    if rare:
        full = min(abs(float(update["weight"])), _MAX_WEIGHT)
        weight *= min(max(_MAX_RARE_STAKE / _worst_mistake(costs), 1.0) / full, 1.0)
        squared = weight * abs(weight)
    for forecaster in range(1, len(actions)):
        action, baseline = actions[forecaster], actions[0]
        # Actions come back from the ledger on disk, so they are not trusted as indices.
        if action != baseline and max(action, baseline) < costs.shape[1]:
            extra = costs[label, action] - costs[label, baseline]
            stake = abs(extra)
            for other in range(len(costs) if rare else 0):
                stake = max(stake, abs(costs[other, action] - costs[other, baseline]))
            sums[label, SUM, FIRST_LOSS + forecaster] += weight * extra
            sums[label, SQUARES, FIRST_LOSS + forecaster] += squared * abs(extra) * stake


@step
def _worst_mistake(costs: Floats) -> float:
    worst = 0.0
    for label in range(len(costs)):
        for action in range(costs.shape[1]):
            worst = max(worst, costs[label, action])
    return worst


@step
def add_delay(number: float, counters: Floats, delays: Floats) -> None:
    """Count the delay of the label for this event. `delays` are those of the label's class."""
    counters[NEWEST_LABELLED] = max(counters[NEWEST_LABELLED], number)
    age = counters[DECIDED] - number
    delays[COUNT] = min(delays[COUNT] + 1.0, _DELAY_LABELS)
    rate = 1.0 / delays[COUNT]
    delays[AGE] += rate * (age - delays[AGE])
    delays[AGE_SQUARED] += rate * (age * age - delays[AGE_SQUARED])


@step
def waiting_time(delays: Floats) -> float:
    """How many events must follow a decision before its losses count.

    Long enough for most of the slowest class, and no time at all if the classes come alike.
    """
    soonest, latest, most = np.inf, 0.0, 0.0
    for label in range(len(delays)):
        if delays[label, COUNT] > 0.0:
            age = delays[label, AGE]
            soonest = min(soonest, age)
            if age > latest:
                deviation = math.sqrt(max(delays[label, AGE_SQUARED] - age * age, 0.0))
                latest, most = age, age + 2.0 * deviation
    return min(most, max(4.0 * (latest - soonest), 0.0))


@step
def delays_spanned(delays: Floats, losses: Floats) -> float:
    """The events behind the longest horizon, in delays of the slowest class."""
    longest = 1.0
    for label in range(len(delays)):
        longest = max(longest, delays[label, AGE])
    events: float = losses[LONGEST, 0, SUM, EVENTS]
    return events / longest


@step
def advance_cohorts(
    wait: float, counters: Floats, ends: Floats, tables: tuple[Floats, Floats]
) -> None:
    """Close the newest cohort if it is wide enough, and add the mature ones to every horizon.

    A cohort holds the events numbered up to its end. That of the open one is infinite. The first
    table has the columns of this module, and the other has only the same buckets.
    """
    now, newest, losses = counters[DECIDED], 1, tables[0]
    while newest < COHORTS - 1 and ends[newest] < np.inf:
        newest += 1
    if newest < COHORTS - 1 and now - ends[newest - 1] >= wait / (COHORTS - 2):
        ends[newest] = now
    while ends[1] <= now - wait and ends[1] < np.inf:
        for cohort in range(1, newest + 1):
            ends[cohort - 1], ends[cohort] = ends[cohort], np.inf
            for table in tables:
                _add_bucket(table, MATURE + cohort, MATURE + cohort - 1, 1.0)
                _clear(table, MATURE + cohort)

    # Events newer than any label may be only late, so they do not count as unlabelled yet.
    counted = min(ends[0], counters[NEWEST_LABELLED])
    losses[MATURE, 0, SUM, EVENTS], counters[COUNTED] = counted - counters[COUNTED], counted
    labels = 0.0
    for label in range(losses.shape[1]):
        labels += losses[MATURE, label, SUM, LABELS]
    for horizon in range(HORIZONS):
        discount = math.exp(-_RATES[horizon] * labels)
        for table in tables:
            _add_bucket(table, MATURE, horizon, discount)
    for table in tables:
        _clear(table, MATURE)


@step
def _add_bucket(losses: Floats, source: int, target: int, discount: float) -> None:
    for label in range(losses.shape[1]):
        for moment in range(2):
            factor = discount * discount if moment == SQUARES else discount
            for at in range(losses.shape[3]):
                before = discounted(losses[target, label, moment, at], factor)
                losses[target, label, moment, at] = before + losses[source, label, moment, at]


@step
def _clear(losses: Floats, bucket: int) -> None:
    for label in range(losses.shape[1]):
        for moment in range(2):
            for column in range(losses.shape[3]):
                losses[bucket, label, moment, column] = 0.0

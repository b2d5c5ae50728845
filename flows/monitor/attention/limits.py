"""Limits that are exceeded: the job's own, and those that hold for any job."""

from collections.abc import Iterator

import numpy as np

from flows.messages import Limits
from flows.monitor.attention.actions import MOST_ACTIONS
from flows.monitor.attention.changes import (
    LONGEST_CHANGE,
    MARGIN,
    NOTABLE,
    RISE,
    Limit,
    Series,
    ratios,
    summed,
)
from flows.monitor.attention.history import Finding, History, Side
from flows.monitor.concerns import Concern
from flows.monitor.sums import ACTED, DECIDED_WIDTH, PROPOSED, Judged
from flows.monitor.tally import NameIndex
from flows.text import count, percent
from producers.messages.times import duration

_HOUR = duration("1h")
_NEARLY_ALL = Limit(0.5, 0.9)
_EVEN = Limit(0.5, 0.5)


def exceeded(history: History, limits: Limits) -> Iterator[Finding]:
    """In shadow mode, guards hold the proposals and not the actions."""
    for side in filter(None, (history.acted, history.proposed)):
        yield from _losses(history, side)
    yield from _new_keys_that_block(history)
    if limits.max_fpr:
        yield from _ceiling(history, limits.max_fpr)
    yield from _capacities(history, limits)


def loss(history: History, side: Side, key: int | None, since: int) -> Concern:
    sums = side.since(key, since)
    who = "The job costs" if side is history.acted else "The proposals cost"
    own, baseline = map(history.money, (sums.cost, sums.baseline_cost))
    detail = f"{who} {own} where the baseline costs {baseline}."
    return Concern(f"{who} more than the baseline", detail, history.name(key), since, "problem")


def _losses(history: History, side: Side) -> Iterator[Finding]:
    for change in side.losses().changes(RISE, _EVEN):
        concern = loss(history, side, change.key, change.since)
        yield Finding(concern, change.evidence)


def _new_keys_that_block(history: History) -> Iterator[Finding]:
    """They have no past to move from, so they are set against the other keys."""
    blocked, decisions = history.decided.proposed_blocked, history.decided.decisions
    own, own_count = (history.by_key(history.events, each) for each in (blocked, decisions))
    others = ratios(own.sum() - own, own_count.sum() - own_count)
    is_new = history.first_events >= history.tally.decided.end - LONGEST_CHANGE
    suspect = is_new & (others < _NEARLY_ALL.bound) & (ratios(own, own_count) > _NEARLY_ALL.notable)
    if len(own) < 2 or not suspect.any():
        return
    who = "The proposals block" if history.proposed else "The job blocks"
    for change in history.block_rate(blocked).changes(RISE, _NEARLY_ALL):
        if (key := change.key) is not None and suspect[key]:
            detail = f"{who} {percent(change.level)} here, {percent(others[key])} in other keys."
            title = f"{who} nearly everything"
            concern = Concern(title, detail, history.name(key), change.since, "problem")
            yield Finding(concern, change.evidence)


def _ceiling(history: History, ceiling: float) -> Iterator[Finding]:
    """The guard steers a key's lifetime rate to the ceiling, so a shorter while has more room."""
    side, end = history.proposed or history.acted, history.tally.labelled.end
    totals = history.tally.timeline.totals()[:, DECIDED_WIDTH:]
    life = Judged(*totals[:, PROPOSED if history.proposed else ACTED].T)
    keys = np.flatnonzero(side.tells_rates[: len(totals)])
    alarms, negatives = np.array([life.false_positives, life.negatives])
    sums = alarms[keys], negatives[keys], alarms[keys]
    lifetime = Series(np.full(len(keys), end), keys, sums, side.weights, end)
    recent = side.rate(side.sums.false_positives, side.sums.negatives)
    lately = recent.changes(
        RISE, Limit(MARGIN * ceiling, min(NOTABLE * ceiling, (1 + ceiling) / 2))
    )
    ever = lifetime.changes(RISE, Limit(ceiling, 1.1 * ceiling))
    name = "The proposals' false-positive rate" if history.proposed else "False-positive rate"
    for key, change in {each.key: each for each in (*ever, *lately)}.items():
        goes_on = change in lately
        latest = side.since(key, change.since if goes_on else end - LONGEST_CHANGE)
        rows = keys if key is None else [key]
        detail = (
            f"{name} {percent(_share(latest.false_positives, latest.negatives))} "
            f"{'lately' if goes_on else 'in the last week'} and "
            f"{percent(_share(alarms[rows].sum(), negatives[rows].sum()))} in all, "
            f"against a max_fpr of {percent(ceiling)}."
        )
        since = change.since if goes_on else None
        concern = Concern(
            f"{name} is over its ceiling", detail, history.name(key), since, "problem"
        )
        yield Finding(concern, change.evidence)


def _capacities(history: History, limits: Limits) -> Iterator[Finding]:
    """Only periods that lie wholly within the last hour count, so no excess is made up."""
    if not (limits.capacity_per_hour or limits.shared_capacity_per_hour):
        return
    recent = history.tally.by_action.proposed
    cells = recent.cells().since(recent.end - _HOUR + 1)
    keys, actions = np.divmod(cells.keys, MOST_ACTIONS)
    verb = "proposed" if history.proposed else "taken"
    for action, number in history.tally.actions.numbers.items():
        counted = cells.sums[:, 0] * (actions == number) * (cells.starts <= recent.end)
        used = summed(keys, counted, len(history.names))
        over: list[tuple[int | None, float, int]] = []
        if (most := limits.capacity_per_hour.get(action)) is not None:
            over += [(key, used[key], most) for key in np.flatnonzero(used > most).tolist()]
        if (most := limits.shared_capacity_per_hour.get(action)) is not None and used.sum() > most:
            over.append((None, used.sum(), most))
        for key, times, most in over:
            if history.name(key) != NameIndex.OTHERS:
                detail = (
                    f"{action} was {verb} {count(times)} times in the last hour, against a "
                    f"capacity of {count(most)}. Hard bounds can force that."
                )
                title = f"{action} is over its capacity"
                yield Finding(Concern(title, detail, history.name(key), None, "problem"), times)


def _share(part: float, whole: float) -> float | None:
    return min(max(part / whole, 0), 1) if whole > 0.5 else None

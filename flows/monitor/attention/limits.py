"""Keys that lose to the baseline, block nearly everything, or exceed a capacity."""

from collections.abc import Iterator

import numpy as np

from flows.messages import Limits
from flows.monitor.attention.actions import MOST_ACTIONS
from flows.monitor.attention.changes import LONGEST_CHANGE, RECOVERY, RISE, Change, Limit
from flows.monitor.attention.evidence import ratios, split, summed
from flows.monitor.attention.history import WORSE, Finding, History, Side, excess
from flows.monitor.concerns import Concern
from flows.monitor.sums import Judged
from flows.monitor.tally import NameIndex
from flows.text import count, name, percent
from producers.messages.times import duration

_HOUR = duration("1h")
_NEARLY_ALL = Limit(0.5, 0.9)
_EVEN = Limit(0.5, 0.5)


def exceeded(history: History, limits: Limits) -> Iterator[Finding]:
    for side in history.sides:
        yield from _losses(history, side)
    if history.tally.chargebacks:
        yield from _mature_losses(history)
    yield from _new_keys_that_block(history)
    yield from _capacities(history, limits)


def loss(history: History, side: Side, key: int | None, since: int) -> Concern:
    sums = side.since(key, since)
    who = "The job costs" if side is history.acted else "The proposals cost"
    own, baseline = map(history.money, (sums.cost, sums.baseline_cost))
    detail = f"{who} {own} where the baseline costs {baseline}."
    return Concern(f"{who} more than the baseline", detail, history.name(key), since, "problem")


def _losses(history: History, side: Side) -> Iterator[Finding]:
    for change in side.losses().changes(RISE, _EVEN):
        if not _has_ended(side, change):
            yield Finding(
                loss(history, side, change.key, change.since), change.evidence, is_dated=False
            )


def _mature_losses(history: History) -> Iterator[Finding]:
    """Under chargebacks only the lifetime can tell, and few keys' own holdouts could."""
    mature = history.tally.mature.of(None)
    found, who = mature.saving, "The job costs"
    if history.proposed:
        found, who = mature.proposals, "The proposals cost"
    if found.total and found.total.high < 0 and not (found.share and found.share.value > -WORSE):
        detail = (
            f"{who} {history.money(-found.total.value)} more on all the events that are mature."
        )
        title = f"{who} more than the baseline"
        yield Finding(Concern(title, detail, history.name(None), None, "problem"), 0)


def _has_ended(side: Side, change: Change) -> bool:
    """A learner that has returned to the baseline gains nothing, but its losses stay away."""
    sums = Judged(*side.cells(change.key, change.since).by_period()[1].T)
    (lost, _, labels), earlier = split(np.array([excess(sums), sums.saved_square, sums.weight]))
    rate, variance = ratios(earlier[:2], earlier[2])
    return bool(((lost <= 0) & (labels * rate**2 > 2 * RECOVERY * variance)).any())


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
                    f"The action {name(action)} was {verb} {count(times)} times in the last hour, "
                    f"against a capacity of {count(most)}. Hard bounds can force that."
                )
                title = f"The action {name(action)} is over its capacity"
                yield Finding(Concern(title, detail, history.name(key), None, "problem"), times)

"""The rules of docker/prometheus/alerts.yml, so that whoever is paged finds the cause named."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from flows.monitor.attention.changes import DAY, summed
from flows.monitor.attention.history import WORSE, Finding, History
from flows.monitor.attention.limits import loss
from flows.monitor.concerns import Concern
from flows.monitor.recent import Recent
from flows.text import percent, span
from learners.arrays import Floats
from producers.messages.times import duration

JUMP_WINDOW, JUMP_FOR = duration("15m"), duration("10m")
JUMP_FACTOR, JUMP_MARGIN = 2, 0.02
JUMP_EVENTS, JUMP_EVENTS_BEFORE = 200, 2000
WORSE_WINDOW, WORSE_FOR, WORSE_LABELS = duration("6h"), duration("30m"), 1000
SILENCE, LONG_SILENCE, SILENT_EVENTS, PAUSES_WITHIN = duration("6h"), 3 * DAY, 100, 7 * DAY


def share_jump(history: History) -> Iterator[Finding]:
    """BoltzflowBlockRateJump. When one action's share jumps so does another's: one is named."""
    taken, actions = history.tally.by_action.taken, history.tally.actions.listed()
    jumped = np.ones(len(actions), bool)
    for end in (taken.end - JUMP_FOR, taken.end - JUMP_FOR // 2, taken.end):
        now = _by_action(taken, end - JUMP_WINDOW, end, len(actions))
        before = _by_action(taken, end - JUMP_WINDOW - DAY, end - JUMP_WINDOW, len(actions))
        if now.sum() <= JUMP_EVENTS or before.sum() <= JUMP_EVENTS_BEFORE:
            return
        now, before = now / now.sum(), before / before.sum()
        jumped &= np.maximum(now, before) > JUMP_FACTOR * np.minimum(now, before) + JUMP_MARGIN
    for at in np.flatnonzero(jumped)[-1:]:
        name, way = f"The share of {actions[at]}", "rose" if now[at] > before[at] else "fell"
        detail = (
            f"{name} is {percent(now[at])} in the last {span(JUMP_WINDOW)}, "
            f"and was {percent(before[at])} in the day before."
        )
        yield Finding(Concern(f"{name} {way}", detail, history.name(None)), 0)


def worse_than_baseline(history: History) -> Iterator[Finding]:
    """BoltzflowWorseThanThreshold."""
    labelled, sums, starts = history.tally.labelled, history.acted.sums, history.labels.starts
    if history.tally.chargebacks:
        return
    for ago in (WORSE_FOR, WORSE_FOR // 2, 0):
        since = labelled.window_start(WORSE_WINDOW + ago)
        cells = slice(*np.searchsorted(starts, [since, labelled.end - ago + 1]))
        cost, baseline = sums.cost[cells].sum(), sums.baseline_cost[cells].sum()
        if sums.labels[cells].sum() <= WORSE_LABELS or sums.uncompared[cells].sum() > 0.5:
            return
        if cost - baseline <= WORSE * abs(baseline):
            return
    concern = loss(history, history.acted, None, since)
    detail = f"{concern.detail} That is enough for the alert, which does not rule out chance."
    yield Finding(replace(concern, detail=detail, level="warning"), 0)


def _by_action(taken: Recent, start: int, end: int, actions: int) -> Floats:
    cells = taken.cells()
    first, last = np.searchsorted(cells.starts, [start + 1, end + 1])
    return summed(cells.keys[first:last], cells.sums[first:last, 0], actions)

"""The rules of docker/prometheus/alerts.yml, so that whoever is paged finds the cause named.

Each must hold now, as long ago as its alert's `for`, and halfway between.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from flows.monitor.attention.ceiling import Ceiling
from flows.monitor.attention.changes import DAY
from flows.monitor.attention.evidence import summed
from flows.monitor.attention.history import WORSE, Finding, History, Side
from flows.monitor.attention.limits import loss
from flows.monitor.concerns import Concern
from flows.monitor.recent import Recent
from flows.text import name, percent, span
from learners.arrays import Floats, Ints
from producers.messages.times import duration

JUMP_WINDOW, JUMP_FOR = duration("15m"), duration("10m")
JUMP_FACTOR, JUMP_MARGIN = 2, 0.02
JUMP_EVENTS, JUMP_EVENTS_BEFORE = 200, 2000
LABEL_WINDOW, LABEL_FOR, LEAST_LABELS = duration("6h"), duration("30m"), 1000
CEILING_WINDOW, CEILING_FACTOR, CEILING_ALARMS = DAY, 2, 250
SILENCE, LONG_SILENCE, SILENT_EVENTS, PAUSES_WITHIN = duration("6h"), 3 * DAY, 100, 7 * DAY

UNTESTED = "That is enough for the alert, which does not rule out chance."


def firing(history: History, ceiling: Ceiling | None) -> Iterator[Finding]:
    """But for BoltzflowLabelsStopped, which is with the other tests of silence."""
    concerns = list(_share_jump(history))
    if _labels_tell(history):
        for side in history.sides:
            concerns += _worse(history, side)
        concerns += _over_ceiling(history, ceiling) if ceiling else []
    return map(untested, concerns)


def untested(concern: Concern) -> Finding:
    noted = replace(concern, detail=f"{concern.detail} {UNTESTED}", level="warning")
    return Finding(noted, 0, is_dated=False)


def _share_jump(history: History) -> Iterator[Concern]:
    """BoltzflowBlockRateJump. When one action's share jumps so does another's: one is named."""
    taken, actions = history.tally.by_action.taken, history.tally.actions.listed()
    cells, jumped = taken.cells(), np.ones(len(actions), bool)
    for ago in (JUMP_FOR, JUMP_FOR // 2, 0):
        now, before = (
            summed(cells.keys[rows], cells.sums[rows, 0], len(actions))
            for rows in (
                _window(taken, cells.starts, JUMP_WINDOW, ago),
                _window(taken, cells.starts, DAY, ago + JUMP_WINDOW),
            )
        )
        if now.sum() <= JUMP_EVENTS or before.sum() <= JUMP_EVENTS_BEFORE:
            return
        now, before = now / now.sum(), before / before.sum()
        jumped &= np.maximum(now, before) > JUMP_FACTOR * np.minimum(now, before) + JUMP_MARGIN
    for at in np.flatnonzero(jumped)[-1:].tolist():
        is_block = history.tally.naming.roles.flagging == (at,)
        what = "Block rate" if is_block else f"The share of {name(actions[at])}"
        detail = (
            f"{what} {percent(now[at])} in the last {span(JUMP_WINDOW)}, "
            f"was {percent(before[at])} in the day before."
        )
        way = "rose" if now[at] > before[at] else "fell"
        yield Concern(f"{what} {way}", detail, history.name(None))


def _labels_tell(history: History) -> bool:
    sums = history.acted.sums
    return (
        not history.tally.chargebacks
        and bool(history.all_asked.all())
        and _lately(history, sums.labels).min() > LEAST_LABELS
    )


def _worse(history: History, side: Side) -> Iterator[Concern]:
    """BoltzflowWorseThanThreshold and BoltzflowShadowWorse."""
    cost, baseline, uncompared = (
        _lately(history, each)
        for each in (side.sums.cost, side.sums.baseline_cost, side.sums.uncompared)
    )
    if ((cost - baseline > WORSE * np.abs(baseline)) & (uncompared < 0.5)).all():
        yield loss(history, side, None, history.tally.labelled.window_start(LABEL_WINDOW))


def _over_ceiling(history: History, ceiling: Ceiling) -> Iterator[Concern]:
    """BoltzflowOverCeiling."""
    told = history.acted.tells_rates[history.labels.keys]
    alarms, negatives = (_lately(history, each * told, CEILING_WINDOW) for each in ceiling.recent)
    if (alarms > np.maximum(CEILING_FACTOR * ceiling.most * negatives, CEILING_ALARMS)).all():
        yield ceiling.concern(None, history.tally.labelled.window_start(CEILING_WINDOW))


def _lately(history: History, values: Floats, length: int = LABEL_WINDOW) -> Floats:
    """The labels' sums over the window, at each of the three times."""
    recent, starts = history.tally.labelled, history.labels.starts
    agos = LABEL_FOR, LABEL_FOR // 2, 0
    return np.array([values[_window(recent, starts, length, ago)].sum() for ago in agos])


def _window(recent: Recent, starts: Ints, length: int, ago: int) -> slice:
    """The cells of a window that ended so long ago."""
    end = recent.window_start(ago) if ago else recent.end + 1
    return slice(*np.searchsorted(starts, [recent.window_start(ago + length), end]))

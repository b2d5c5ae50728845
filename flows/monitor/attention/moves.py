"""Figures that have left their usual level."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from flows.monitor.attention.changes import FALL, RISE, Change, Series, ratios, summed
from flows.monitor.attention.history import Finding, History, Side
from flows.monitor.concerns import Concern
from flows.text import amount, percent
from learners.arrays import Floats


class _Figure(NamedTuple):
    name: str
    series: Series
    shown: Callable[[float], str] = percent
    level: Literal["problem", "warning"] = "warning"
    both_ways: bool = False
    baseline: Floats | None = None
    """The baseline's totals, for a figure that the learner can move by itself."""
    side: Side | None = None
    delay: int = 0
    """From a change to the first labels of it."""


def moves(history: History) -> Iterator[Finding]:
    """The proposals are named only where the actions' same figure is not."""
    world = list(_changes(_of_world(history)))
    disturbed = {change.key for _, change in world}
    found, named = list(world), set()
    for side in filter(None, (history.acted, history.proposed)):
        for figure, change in _changes(_of_side(history, side)):
            improved = change.key not in disturbed and _is_improvement(figure, change)
            if not improved and (figure.name, change.key) not in named:
                named.add((figure.name, change.key))
                whose = "" if side is history.acted else "the proposals' "
                found.append((figure._replace(name=whose + figure.name), change))
    for figure, change in found:
        name, way = figure.name.capitalize(), "rose" if change.level > change.usual else "fell"
        detail = f"{name} {figure.shown(change.level)}, was {figure.shown(change.usual)}."
        concern = Concern(
            f"{name} {way}", detail, history.name(change.key), change.since, figure.level
        )
        yield Finding(concern, change.evidence)


def _of_world(history: History) -> Iterator[_Figure]:
    """Those that no decision affects."""
    yield _Figure("mean score", history.scores(), amount, both_ways=True)
    if not history.tally.chargebacks:
        sums = history.acted.sums
        yield _Figure("share of positive labels", history.acted.rate(sums.positives, sums.weight))


def _of_side(history: History, side: Side) -> Iterator[_Figure]:
    decided, sums = history.decided, side.sums
    yield _Figure(
        "block rate",
        history.block_rate(decided.blocked if side is history.acted else decided.proposed_blocked),
        both_ways=True,
        baseline=decided.baseline_blocked,
        side=side,
        delay=history.delay(0.5),
    )
    alarms = side.rate(sums.false_positives, sums.negatives)
    baseline = sums.baseline_false_positives
    yield _Figure("false-positive rate", alarms, level="problem", baseline=baseline, side=side)
    if not history.tally.chargebacks:
        misses = side.rate(sums.positives - sums.true_positives, sums.positives)
        baseline = sums.positives - sums.baseline_true_positives
        yield _Figure("miss rate", misses, level="problem", baseline=baseline, side=side)
        yield _Figure("cost per label", side.cost(), history.money, level="problem")
    elif side is history.acted:
        yield _Figure("chargebacks", history.chargebacks(), _a_day, level="problem")


def _changes(figures: Iterator[_Figure]) -> Iterator[tuple[_Figure, Change]]:
    for figure in figures:
        for direction in (RISE, FALL)[: 1 + figure.both_ways]:
            yield from ((figure, change) for change in figure.series.changes(direction))


def _is_improvement(figure: _Figure, change: Change) -> bool:
    """Whether the learner has left a steady baseline, and the labels since show that it pays."""
    if figure.baseline is None or (side := figure.side) is None:
        return False
    series, direction = figure.series, RISE if change.level > change.usual else FALL
    cells = slice(None) if change.key is None else np.flatnonzero(series.keys == change.key)
    after = (series.starts[cells] >= change.since).astype(np.int64)
    totals, counts = (summed(after, each[cells], 2) for each in (figure.baseline, series.sums[1]))
    was, now = ratios(totals, counts)
    if direction * (now - was) > abs(change.level - change.usual) / 2:
        return False
    since = side.since(change.key, change.since + figure.delay)
    known = side.tells_saving.all() if change.key is None else side.tells_saving[change.key]
    return bool(known) and since.cost < since.baseline_cost


def _a_day(level: float) -> str:
    return f"{amount(level)} a day"

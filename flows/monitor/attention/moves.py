"""Figures that have left their usual level."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from flows.monitor.attention.changes import FALL, RISE, Change, Series
from flows.monitor.attention.evidence import ratios, summed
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
    delay: int = 0
    """From a change to the first labels of it."""


def moves(history: History, apart: Sequence[int]) -> Iterator[Finding]:
    """Keys `apart` are named already, and left out of the figures of all keys.

    The proposals are named only where the actions' same figure is not.
    """
    world = list(_changes(_of_world(history), apart))
    yield from (_finding(history, figure, change) for figure, change in world)
    end, named = history.tally.decided.end, set()
    for side in history.sides:
        for figure, change in _changes(_of_side(history, side), apart):
            # What came much later is not its cause.
            midway = (change.since + end) / 2
            disturbed = any(one.key == change.key and one.since <= midway for _, one in world)
            by_learner = not disturbed and _leaves_baseline(figure, change)
            pays = by_learner and side.saves(change.key, change.since + figure.delay)
            if not pays and (figure.name, change.key) not in named:
                named.add((figure.name, change.key))
                whose = "" if side is history.acted else "the proposals' "
                note = ", and the baseline's has not moved as much" * by_learner
                yield _finding(history, figure._replace(name=whose + figure.name), change, note)


def _finding(history: History, figure: _Figure, change: Change, note: str = "") -> Finding:
    name, way = figure.name.capitalize(), "rose" if change.level > change.usual else "fell"
    detail = f"{name} {figure.shown(change.level)}, was {figure.shown(change.usual)}{note}."
    key = history.name(change.key)
    return Finding(
        Concern(f"{name} {way}", detail, key, change.since, figure.level), change.evidence
    )


def _of_world(history: History) -> Iterator[_Figure]:
    """Those that no decision affects."""
    yield _Figure("mean score", history.scores(), amount, both_ways=True)
    if not history.tally.chargebacks:
        sums = history.acted.sums
        share = history.settled(history.acted.rate(sums.positives, sums.weight))
        yield _Figure("share of positive labels", share)


def _of_side(history: History, side: Side) -> Iterator[_Figure]:
    decided, sums = history.decided, side.sums
    yield _Figure(
        "block rate",
        history.block_rate(decided.blocked if side is history.acted else decided.proposed_blocked),
        both_ways=True,
        baseline=decided.baseline_blocked,
        delay=history.delay(0.5),
    )
    alarms = side.rate(sums.false_positives, sums.negatives)
    baseline = sums.baseline_false_positives
    yield _Figure("false-positive rate", alarms, level="problem", baseline=baseline)
    if not history.tally.chargebacks:
        misses = side.rate(sums.positives - sums.true_positives, sums.positives)
        baseline = sums.positives - sums.baseline_true_positives
        yield _Figure("miss rate", misses, level="problem", baseline=baseline)
        yield _Figure("cost per label", side.cost(), history.money, level="problem")
    elif side is history.acted:
        yield _Figure("chargebacks", history.chargebacks(), _a_day, level="problem")


def _changes(figures: Iterator[_Figure], apart: Sequence[int]) -> Iterator[tuple[_Figure, Change]]:
    for figure in figures:
        for direction in (RISE, FALL)[: 1 + figure.both_ways]:
            yield from ((figure, each) for each in figure.series.changes(direction, apart=apart))


def _leaves_baseline(figure: _Figure, change: Change) -> bool:
    """Whether the baseline's figure made less than half of the move."""
    if figure.baseline is None:
        return False
    series = figure.series
    cells = slice(None) if change.key is None else np.flatnonzero(series.keys == change.key)
    after = (series.starts[cells] >= change.since).astype(np.int64)
    was, now = ratios(
        *(summed(after, each[cells], 2) for each in (figure.baseline, series.sums[1]))
    )
    return bool((now - was) / (change.level - change.usual) < 0.5)


def _a_day(level: float) -> str:
    return f"{amount(level)} a day"

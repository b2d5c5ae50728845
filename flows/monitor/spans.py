"""A tally's sums over its lifetime and over a recent window, by key and by period."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flows.monitor.mature import MAX_ROWS
from flows.monitor.recent import Cells
from flows.monitor.results import Basis, Result
from flows.monitor.sums import DECIDED_WIDTH, LABELLED_WIDTH, Sums
from flows.monitor.tally import Tally
from learners.arrays import Floats, Ints
from producers.messages.times import duration

WINDOWS = {name: duration(name) for name in ("1m", "15m", "1h", "6h", "24h", "7d", "30d")}
_ENOUGH = 1000
_CHARTED_WINDOWS = 2
_THIN = 0.25


class Series(NamedTuple):
    """Results by period, for a chart."""

    times: Ints
    """When each period ends, so that a mark falls in the period that it changed."""
    results: list[Result]
    running: list[Result]
    """Of all periods up to each."""


@dataclass
class Lifetime:
    """All that was read, by the events' time."""

    tally: Tally
    basis: Basis

    @cached_property
    def totals(self) -> Floats:
        """[key, measure]"""
        return self.tally.timeline.totals()

    def sums(self, key: int | None) -> Sums:
        return Sums.of(self.totals.sum(axis=0) if key is None else self.totals[key])

    def result(self, key: int | None) -> Result:
        if self.basis.chargebacks:
            return self.basis.of_mature(self.sums(key), self.tally.mature.of(key))
        return self.basis.of(self.sums(key))

    def with_interval(self, key: int | None) -> Result:
        _, periods = self.tally.timeline.series(key, outliers=True)
        return self.basis.with_interval(self.result(key), self.sums(key), periods)

    def gaining_and_losing(self) -> tuple[int, int] | None:
        """How many keys have a saving above zero, and how many below. None if no key's is known."""
        keys = range(
            min(len(self.totals), MAX_ROWS if self.basis.chargebacks else len(self.totals))
        )
        savings = [saved for key in keys if (saved := self.result(key).saved) is not None]
        return (
            (sum(one > 0 for one in savings), sum(one < 0 for one in savings)) if savings else None
        )

    def series(self, key: int | None) -> Series:
        starts, periods = self.tally.timeline.series(key)
        times = _ends(starts, self.tally.timeline.width, self.tally)
        if not self.basis.chargebacks or self.tally.mature.of(key).gap:
            return _series(self.basis, times, periods)
        # One period has too few held-out events for a rate of its own.
        mature = self.tally.mature.series(key, starts)
        so_far = mature.cumsum(axis=0) * (mature[:, :1] > 0)
        return Series(
            times,
            [self.basis.of(Sums.of(row)) for row in periods],
            [self.basis.of_complete(Sums.of(row)) for row in so_far],
        )


@dataclass
class Window:
    """The newest decisions, and the labels that came last, whatever the age of their events."""

    tally: Tally
    basis: Basis
    length: int

    @property
    def start(self) -> int:
        return self.tally.decided.window_start(self.length)

    @property
    def end(self) -> int:
        return self.tally.decided.end

    @cached_property
    def totals(self) -> Floats:
        """[key, measure]"""
        keys = len(self.tally.keys.listed())
        return np.hstack([cells.by_key(keys) for cells in self._cells(self.length)])

    def sums(self, key: int | None) -> Sums:
        return Sums.of(self.totals.sum(axis=0) if key is None else self.totals[key])

    def result(self, key: int | None) -> Result:
        return self.basis.of(self.sums(key))

    def with_interval(self, key: int | None) -> Result:
        _, periods = self._cells(self.length)[1].of(key).by_period()
        periods = np.pad(periods, ((0, 0), (DECIDED_WIDTH, 0)))
        return self.basis.with_interval(self.result(key), self.sums(key), periods)

    def series(self, key: int | None) -> Series:
        """It begins earlier than the window, to show what came before."""
        both = self._cells(_CHARTED_WINDOWS * self.length)
        recents = self.tally.decided, self.tally.labelled
        width = max(
            int(recent.widths(cells.starts[:1]).max(initial=1))
            for recent, cells in zip(recents, both, strict=True)
        )
        (decided_at, decided), (labelled_at, labelled) = (
            cells.of(key).by_period(width) for cells in both
        )
        starts = np.union1d(decided_at, labelled_at)
        periods = np.zeros((len(starts), DECIDED_WIDTH + LABELLED_WIDTH))
        periods[starts.searchsorted(decided_at), :DECIDED_WIDTH] = decided
        periods[starts.searchsorted(labelled_at), DECIDED_WIDTH:] = labelled
        return _series(self.basis, _ends(starts, width, self.tally), periods)

    def _cells(self, length: int) -> list[Cells]:
        recents = self.tally.decided, self.tally.labelled
        return [each.cells().since(each.window_start(length)) for each in recents]


def fitting_window(tally: Tally) -> int:
    """The shortest from an hour up that has a thousand decisions, or else half of them all."""
    cells = tally.decided.cells()
    enough = min(_ENOUGH, cells.sums[:, 0].sum() / 2)
    for length in WINDOWS.values():
        held = cells.since(tally.decided.window_start(length)).sums[:, 0].sum()
        if length >= WINDOWS["1h"] and held >= enough:
            break
    return length


def _ends(starts: Ints, width: int, tally: Tally) -> Ints:
    """The newest period ends where the stream has got to."""
    return np.asarray(np.clip(tally.labelled.end, starts, starts + width))


def _series(basis: Basis, times: Ints, periods: Floats) -> Series:
    """A last period that has hardly begun joins the one before, since its rates would jump."""
    messages = periods[:, 0] + periods[:, DECIDED_WIDTH]
    if len(times) > 2 and messages[-1] < _THIN * messages.mean():
        times, periods = np.delete(times, -2), np.vstack([periods[:-2], periods[-2:].sum(axis=0)])
    return Series(
        times,
        *([basis.of(Sums.of(row)) for row in rows] for rows in (periods, periods.cumsum(axis=0))),
    )

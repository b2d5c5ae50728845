"""Finds where a figure has changed beyond chance, by trying each period as the change point.

docs/attention.md has the method and its measured errors.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flows.monitor.attention.evidence import (
    CERTAIN,
    ROUNDING,
    TINY,
    evidence_of_difference,
    needed_evidence,
    ratios,
    split,
    summed,
)
from learners.arrays import Floats, Ints
from producers.messages.times import duration

DAY = duration("1d")
LONGEST_CHANGE = 7 * DAY
"""An older change is the new normal."""
RISE, FALL = 1, -1
RECOVERY, _COMMON = 6.0, 3.0
"""The evidence that a change has ended, and that the other keys share it."""
MARGIN, NOTABLE = 1.25, 2.0
"""A level is tested against the usual odds times the first, and must reach the second."""
_SWINGS = 3
_CYCLES = DAY, 7 * DAY
_MOST_KEYS = 200
"""So many keys with the most evidence get the full test, for each figure."""


class Limit(NamedTuple):
    """A fixed level to test against, and the least that is worth naming."""

    bound: float
    notable: float


class Change(NamedTuple):
    """A level that has held since a change point."""

    key: int | None
    """None for all keys but those with a change of their own."""
    since: int
    level: float
    usual: float
    evidence: float


@dataclass(frozen=True)
class Series:
    """One figure, as a total over a count, in cells of a key and a period."""

    starts: Ints
    keys: Ints
    sums: Sequence[Floats]
    """Totals, counts, and the sums of the squares of what was added to the totals."""
    sizes: Floats
    """By key, the least that one event is taken to add. Larger events are fewer, and prove less."""
    end: int
    is_share: bool = True
    """Otherwise it is an amount, without an upper bound."""
    least_change: float = 0.0
    earliest: float = -math.inf
    """A change before this time is the new normal at once."""

    def changes(
        self, direction: int, limit: Limit | None = None, apart: Sequence[int] = ()
    ) -> list[Change]:
        """Against each key's own past, or above a limit. Keys `apart` do not count for all."""
        if not self.sums[1].any():
            return []
        keys = self._suspects(direction, limit)
        grid = self._grid(keys)
        others = self._all_keys - grid
        found = list(self._confirmed(grid, self.sizes[keys], others, direction, limit))
        named, rest = [*apart, *(keys[row] for row, _ in found)], self._all_keys
        if named:
            rest = self._summed(1 * np.isin(self.keys, named), 2, self._periods[1])[:, :1]
        counts = self._coarse[1].sum(axis=1).clip(TINY)
        size = np.average(self.sizes, weights=counts, keepdims=True)
        overall = self._confirmed(rest, size, 0 * rest, direction, limit)
        keyed = [each._replace(key=int(keys[row])) for row, each in found]
        return keyed + [each for _, each in overall]

    def _scaled(self, levels: Floats, factor: float) -> Floats:
        """Shares are scaled as odds, so that a high one can still double."""
        return factor * levels / (1 + (factor - 1) * levels * self.is_share)

    @property
    def _needed(self) -> float:
        return needed_evidence(len(self.sizes))

    @cached_property
    def _periods(self) -> tuple[Ints, Ints]:
        """Their starts, and each cell's number among them."""
        starts = np.unique(self.starts)
        return starts, np.searchsorted(starts, self.starts)

    @cached_property
    def _all_keys(self) -> Floats:
        return self._summed(np.zeros_like(self.keys), 1, self._periods[1])

    @cached_property
    def _coarse(self) -> Floats:
        """With one period for each doubling of age."""
        starts, numbers = self._periods
        doublings = np.log2((self.end - starts).clip(1000)).astype(np.int64)
        columns = np.unique(-doublings, return_inverse=True)[1]
        return self._summed(self.keys, len(self.sizes), columns[numbers])

    def _grid(self, keys: Ints) -> Floats:
        rows = np.full(len(self.sizes), len(keys))
        rows[keys] = np.arange(len(keys))
        return self._summed(rows[self.keys], len(keys) + 1, self._periods[1])[:, :-1]

    def _summed(self, rows: Ints, height: int, columns: Ints) -> Floats:
        """[sum, row, period]"""
        width = int(columns.max()) + 1
        cells = rows * width + columns
        sums = [summed(cells, each, height * width) for each in self.sums]
        return np.array(sums).reshape(3, height, width)

    def _suspects(self, direction: int, limit: Limit | None) -> Ints:
        """A quick look at all keys, with a lenient test."""
        (level, count), (usual, past) = map(self._level, split(self._coarse[:2]))
        if limit:
            usual, past = np.full_like(level, limit.bound), np.full_like(level, CERTAIN)
        bound = usual if limit else self._scaled(usual, MARGIN**direction)
        moved = (direction * (level - bound) > 0) & (count > 0) & (past > 0)
        evidence = np.zeros_like(level)
        evidence[moved] = self._evidence(level[moved], count[moved], usual[moved], past[moved])
        best = evidence.max(axis=1) / self.sizes
        keys = np.argsort(-best)[:_MOST_KEYS]
        return np.asarray(keys[best[keys] > self._needed / 3])

    def _confirmed(
        self, grid: Floats, sizes: Floats, others: Floats, direction: int, limit: Limit | None
    ) -> Iterator[tuple[int, Change]]:
        """Each with its row of the grid."""
        starts, periods = self._periods[0], np.arange(grid.shape[2])
        recent = int(np.searchsorted(starts, max(self.end - LONGEST_CHANGE, self.earliest)))
        evidence = self._scan(grid, sizes, others, direction, limit)[0]
        for row in np.flatnonzero(evidence.max(axis=1) > self._needed).tolist():
            # What came before a new normal is forgotten, and so is each change that has ended.
            best, first = int(evidence[row].argmax()), recent
            kept = grid[:, [row]] * (periods >= (best if best < recent and not limit else 0))
            while True:
                scanned = self._scan(kept, sizes[[row]], others[:, [row]], direction, limit)
                tried = scanned[0][0] * (periods >= first)
                if tried[at := int(tried.argmax())] <= self._needed:
                    break
                _, usual, notable = (float(each[0, at]) for each in scanned)
                if lasted := self._lasted(kept[:, 0, at:], sizes[row], direction, notable):
                    first = at + lasted
                    kept[:, :, at:first] = 0
                    continue
                if limit or not self._recurs(grid[:, row], at, direction, usual):
                    level = float(self._level(kept[:, 0, at:].sum(axis=1))[0])
                    yield row, Change(None, int(starts[at]), level, usual, tried[at])
                break

    def _scan(
        self, grid: Floats, sizes: Floats, others: Floats, direction: int, limit: Limit | None
    ) -> tuple[Floats, Floats, Floats]:
        """By row and change point: the evidence, the usual level and the least notable one."""
        after, before = split(grid)
        (level, count), (usual, past) = self._level(after), self._level(before)
        if limit:
            bound, notable, past = (np.full_like(level, each) for each in (*limit, CERTAIN))
        else:
            expected = self._following(usual, others, sizes, direction)
            bound, notable = (self._scaled(expected, each**direction) for each in (MARGIN, NOTABLE))
            swung = expected + direction * _SWINGS * self._swing(grid, others, usual, sizes)
            bound = _further(direction, bound, swung).clip(0, 1 if self.is_share else None)
            notable = _further(direction, notable, expected + direction * self.least_change)
        moved = direction * (level - _further(direction, bound, notable)) > 0
        moved &= grid[1] > ROUNDING
        size = np.maximum(sizes[:, None], ratios(after[2], after[0]))
        return moved * self._evidence(level, count, bound, past) / size, usual, notable

    def _following(self, usual: Floats, others: Floats, sizes: Floats, direction: int) -> Floats:
        """Where a key would be if it had moved as the others have, by factor or by difference."""
        (now, count), (then, past) = map(self._level, split(others))
        common = self._evidence(now, count, then, past) > _COMMON * sizes[:, None]
        room = ratios(1 - usual, 1 - then) if self.is_share else 1
        moved = _further(direction, usual * ratios(now, then), usual + (now - then) * room)
        expected = np.where(common, _further(direction, usual, moved), usual)
        return expected.clip(0, 1 if self.is_share else None)

    def _swing(self, grid: Floats, others: Floats, usual: Floats, sizes: Floats) -> Floats:
        """The standard deviation of earlier periods' true levels, by the method of moments.

        What a key shares with the others is left out, since `_following` allows for it.
        """
        levels, counts = self._level(grid)
        both = np.array([levels, levels - self._level(others)[0]])
        count, periods = split(np.array([counts, counts > ROUNDING]))[1]
        totals, squares = split(np.array([both, both**2]) * counts)[1]
        spread = (squares - totals**2 / count.clip(ROUNDING)).min(axis=0)
        noise = sizes[:, None] * usual * (1 - usual * self.is_share)
        return np.sqrt(ratios(spread - noise * (periods + 2 * np.sqrt(2 * periods)), count))

    def _lasted(self, sums: Floats, size: float, direction: int, notable: float) -> int:
        """For how many periods a change went on, or 0 if it still does.

        It may have ended and come again. That takes more evidence, since a lull can be anywhere.
        """
        calm = np.cumsum(direction * (notable * sums[1] - sums[0]))
        lull_end = int((calm - np.minimum.accumulate(calm)).argmax()) + 1
        for end, needed in ((lull_end, 2 * self._needed), (len(calm), RECOVERY)):
            (level, count), (changed, past) = map(self._level, split(sums[:, :end]))
            is_back = direction * (changed - level) > 0
            evidence = self._evidence(level, count, changed, past) * is_back / size
            at = int(evidence.argmax())
            if evidence[at] > needed and direction * (notable - level[at]) >= 0:
                return at
        return 0

    def _recurs(self, sums: Floats, at: int, direction: int, usual: float) -> bool:
        """Whether half as much happened a day or a week earlier.

        It compares what was in excess of the usual, since earlier periods are longer.
        """
        starts = self._periods[0]
        excess = direction * (sums[0] - usual * sums[1])
        margin = abs(self._scaled(np.array(usual), MARGIN**direction) - usual) * sums[1]
        for cycle in _CYCLES:
            first, last = np.searchsorted(starts, [starts[at] - cycle, self.end - cycle], "right")
            then = slice(max(first - 1, 0), last)
            if last <= at and excess[then].sum() > max(excess[at:].sum() / 2, margin[then].sum()):
                return True
        return False

    def _level(self, sums: Floats) -> tuple[Floats, Floats]:
        """With its count."""
        return ratios(sums[0], sums[1]).clip(0, 1 if self.is_share else None), sums[1].clip(0)

    def _evidence(self, level: Floats, count: Floats, other: Floats, other_count: Floats) -> Floats:
        return evidence_of_difference(level, count, other, other_count, self.is_share)


def _further(direction: int, one: Floats, other: Floats) -> Floats:
    return np.maximum(one, other) if direction == RISE else np.minimum(one, other)

"""Sums by key and period, with short periods for what is new and longer ones for what is old."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from learners.arrays import Bools, Floats, Ints
from producers.messages.times import duration, now

_DAY = duration("1d")
LONGEST = 60 * _DAY
"""Anything older is forgotten."""
_WIDTHS = np.array([*map(duration, ("1s", "10s", "1m", "5m", "30m", "2h", "12h", "1d"))])
_AGES = np.array([*map(duration, ("0s", "20s", "3m", "30m", "2h", "12h", "2d", "14d"))])
"""A period has each width once its end is this old. Each width is a multiple of the one before."""
MAX_CELLS = 400_000
"""Past this, periods lengthen at a third of those ages."""
_MOST_AHEAD = 10_000
_LEAST_PENDING = 50_000
_LATEST_TIMES = 64


class Cells(NamedTuple):
    """One cell for each key and period that hold anything, in order of time and then of key."""

    starts: Ints
    keys: Ints
    sums: Floats
    """[cell, measure]"""

    def of(self, key: int | None) -> "Cells":
        return self if key is None else self._rows(self.keys == key)

    def since(self, start: int) -> "Cells":
        return self._rows(slice(np.searchsorted(self.starts, start), None))

    def until(self, end: int, more: int = 0) -> "Cells":
        """Those that start by `end`, and so many more."""
        return self._rows(slice(np.searchsorted(self.starts, end, "right") + more))

    def by_key(self, keys: int) -> Floats:
        """[key, measure]"""
        return _summed(self.keys, keys, self.sums)

    def by_period(self, width: int = 1) -> tuple[Ints, Floats]:
        """The periods' starts and their [period, measure] sums. None is shorter than `width`."""
        starts, which = np.unique(self.starts // width * width, return_inverse=True)
        return starts, _summed(which, len(starts), self.sums)

    def _rows(self, rows: slice | Bools) -> "Cells":
        return Cells(self.starts[rows], self.keys[rows], self.sums[rows])


class Recent:
    """Sums over the last 60 days before `end`, which its owner moves on with the stream."""

    def __init__(self, measures: int) -> None:
        self.end = 0
        none = np.zeros(0, np.int64)
        self._cells = Cells(none, none, np.zeros((0, measures)))
        self._pending: list[Cells] = []
        self._unmerged, self._merged_at, self._ages = 0, 0, _AGES

    def add(self, keys: Ints, times: Ints, values: Floats) -> None:
        self._pending.append(_grouped(self.starts(times), keys, values))
        self._unmerged += len(self._pending[-1].keys)
        if self._unmerged > max(_LEAST_PENDING, len(self._cells.keys) // 2):
            self._merge()

    def cells(self) -> Cells:
        """Without times that lie over a day ahead of the stream."""
        if self._pending or self._merged_at != self.end:
            self._merge()
        return self._cells.until(self.end + _DAY)

    def widths(self, times: Ints) -> Ints:
        """Of the periods that these times lie in."""
        ends = (times[:, None] // _WIDTHS[1:] + 1) * _WIDTHS[1:]
        return np.asarray(_WIDTHS[(self.end - ends >= self._ages[1:]).sum(axis=1)])

    def starts(self, times: Ints) -> Ints:
        distinct, which = np.unique(times // _WIDTHS[0] * _WIDTHS[0], return_inverse=True)
        widths = self.widths(distinct)
        return np.asarray((distinct // widths * widths)[which])

    def window_start(self, length: int) -> int:
        """The start of the period in which a window of this length begins."""
        return int(self.starts(np.array([self.end - length + 1]))[0])

    def _merge(self) -> None:
        starts, keys, sums = zip(self._cells, *self._pending, strict=True)
        cells = _grouped(self.starts(np.concatenate(starts)), np.concatenate(keys), *sums)
        self._cells = cells.since(self.window_start(LONGEST)).until(self.end, _MOST_AHEAD)
        self._pending, self._unmerged, self._merged_at = [], 0, self.end
        if len(self._cells.keys) > MAX_CELLS and self._ages is _AGES:
            self._ages = _AGES // 3
            self._merge()


class Newest:
    """The time that a topic's messages have reached, which a few wild times cannot move."""

    def __init__(self) -> None:
        self._latest: dict[int, deque[int]] = {}
        self._reached: dict[int, int] = {}

    def add(self, partition: int, times: Sequence[int]) -> None:
        latest = self._latest.setdefault(partition, deque(maxlen=_LATEST_TIMES))
        latest.extend(times[-_LATEST_TIMES:])
        ordered = sorted(latest)
        low, high = (ordered[(len(ordered) - 1) * quarters // 4] for quarters in (1, 3))
        fence = high + max(3 * (high - low), duration("1m"))
        self._reached[partition] = max(time for time in ordered if time <= fence)

    @property
    def time(self) -> int | None:
        """A partition that lies in the future counts only if most do, as in a simulation."""
        times = list(self._reached.values())
        past = [time for time in times if time <= now() + _DAY]
        return max(past if 2 * len(past) >= len(times) else times, default=None)


def _grouped(starts: Ints, keys: Ints, *values: Floats) -> Cells:
    if not len(keys):
        return Cells(starts, keys, values[0])
    count = int(keys.max()) + 1
    cells, which = np.unique(starts // _WIDTHS[0] * count + keys, return_inverse=True)
    return Cells(cells // count * _WIDTHS[0], cells % count, _summed(which, len(cells), *values))


def _summed(groups: Ints, count: int, *values: Floats) -> Floats:
    """The rows of all `values` are joined a column at a time, to spare a copy of them all."""
    sums = np.zeros((values[0].shape[1], count))
    for measure in range(len(sums)):
        if (column := np.concatenate([each[:, measure] for each in values])).any():
            sums[measure] = np.bincount(groups, column, count)
    return sums.T

"""Sums by key and by period of the events' time, in a fixed amount of memory."""

import math
import mmap

import numpy as np

from learners.arrays import Floats, Ints

PERIODS = 96
_TAIL = 0.02


def lazy_zeros(*shape: int) -> Floats:
    """Memory is taken only where it is written. `np.zeros` would take it in huge pages."""
    memory = mmap.mmap(-1, 8 * math.prod(shape), flags=mmap.MAP_PRIVATE)
    return np.frombuffer(memory).reshape(shape)


class Timeline:
    """Sums by key and period. Periods double in length whenever there are too many.

    Only periods that hold something are kept, so an outlying timestamp takes just one.
    """

    def __init__(self, keys: int, measures: int) -> None:
        self.width = 1000
        self._columns: dict[int, int] = {}
        self._sums = lazy_zeros(measures, keys, PERIODS)
        self._measures_in_use: set[int] = set()
        self._keys_in_use = 0

    def add(self, keys: Ints, times: Ints, first_measure: int, values: Floats) -> None:
        """values[row] is added to the measures from `first_measure` on."""
        self._keys_in_use = max(self._keys_in_use, int(keys.max()) + 1)
        while True:
            periods, which = np.unique(times // self.width, return_inverse=True)
            if len(self._columns.keys() | periods.tolist()) <= PERIODS:
                break
            self._coarsen()
        columns = [self._columns.setdefault(each, len(self._columns)) for each in periods.tolist()]
        cells = keys * PERIODS + np.array(columns)[which]
        for measure, column in enumerate(values.T, first_measure):
            if column.any():
                self._measures_in_use.add(measure)
                np.add.at(self._sums[measure].reshape(-1), cells, column)

    def totals(self) -> Floats:
        """[key, measure]"""
        return self._summed(slice(self._keys_in_use), axis=1)

    def cells(self, keys: Ints) -> tuple[Ints, Floats]:
        """All periods' starts, in any order, and these keys' [key, period, measure] sums."""
        starts = np.array(list(self._columns), np.int64) * self.width
        columns = np.array(list(self._columns.values()), np.int64)
        return starts, np.moveaxis(self._sums[:, keys[:, None], columns], 0, -1)

    def series(self, key: int | None, outliers: bool = False) -> tuple[Ints, Floats]:
        """Periods' starts and their [period, measure] sums. Outlying periods would flatten a chart.

        The first measure weights the periods when looking for outliers.
        """
        periods = np.array(sorted(self._columns), np.int64)
        sums = self._summed(slice(self._keys_in_use) if key is None else slice(key, key + 1), 0)
        sums = sums[[self._columns[period] for period in periods.tolist()]]
        kept = sums.any(axis=1)
        if not outliers and (mass := sums[:, 0].cumsum()).any():
            low, high = periods[np.searchsorted(mass, mass[-1] * np.array([_TAIL, 1 - _TAIL]))]
            reach = max(high - low, PERIODS)
            kept &= (periods >= low - reach) & (periods <= high + reach)
        return periods[kept] * self.width, sums[kept]

    def _summed(self, keys: slice, axis: int) -> Floats:
        sums = np.zeros((self._sums[0, keys].shape[1 - axis], len(self._sums)))
        for measure in self._measures_in_use:
            sums[:, measure] = self._sums[measure, keys].sum(axis=axis)
        return sums

    def _coarsen(self) -> None:
        self.width *= 2
        merged: dict[int, int] = {}
        moves = np.zeros((PERIODS, PERIODS))
        for period, column in self._columns.items():
            moves[column, merged.setdefault(period // 2, len(merged))] = 1
        for measure in self._measures_in_use:
            sums = self._sums[measure, : self._keys_in_use]
            sums[:] = sums @ moves
        self._columns = merged

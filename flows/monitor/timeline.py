"""Sums by key and by period of the events' time, in a fixed amount of memory."""

import numpy as np

from learners.arrays import Floats, Ints

PERIODS = 96
_TAIL = 0.02


class Timeline:
    """Sums by key and period. Periods double in length whenever there are too many.

    Only periods that hold something are kept, so an outlying timestamp takes just one.
    """

    def __init__(self, keys: int, measures: int) -> None:
        self.width = 1000
        self._columns: dict[int, int] = {}
        self._sums = np.zeros((keys, PERIODS, measures))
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
        _, _, measures = self._sums.shape
        cells = (keys * PERIODS + np.array(columns)[which]) * measures + first_measure
        flat = cells[:, None] + np.arange(values.shape[1])
        np.add.at(self._sums.reshape(-1), flat.ravel(), values.ravel())

    def totals(self) -> Floats:
        """[key, measure]"""
        return np.asarray(self._sums[: self._keys_in_use].sum(axis=1))

    def cells(self, keys: Ints) -> tuple[Ints, Floats]:
        """All periods' starts, in any order, and these keys' [key, period, measure] sums."""
        starts = np.array(list(self._columns), np.int64) * self.width
        return starts, self._sums[keys[:, None], np.array(list(self._columns.values()), np.int64)]

    def series(self, key: int | None) -> tuple[Ints, Floats]:
        """Periods' starts and their [period, measure] sums, without outlying periods.

        The first measure weights the periods when looking for outliers.
        """
        periods = np.array(sorted(self._columns), np.int64)
        sums = self._sums[: self._keys_in_use].sum(axis=0) if key is None else self._sums[key]
        sums = sums[[self._columns[period] for period in periods.tolist()]]
        kept = sums.any(axis=1)
        if (mass := sums[:, 0].cumsum()).any():
            low, high = periods[np.searchsorted(mass, mass[-1] * np.array([_TAIL, 1 - _TAIL]))]
            reach = max(high - low, PERIODS)
            kept &= (periods >= low - reach) & (periods <= high + reach)
        return periods[kept] * self.width, sums[kept]

    def _coarsen(self) -> None:
        self.width *= 2
        sums, merged = self._sums[: self._keys_in_use], dict[int, int]()
        # Columns come in rising order and only move down, so none is overwritten unread.
        for period, column in self._columns.items():
            moved = sums[:, column].copy()
            sums[:, column] = 0
            sums[:, merged.setdefault(period // 2, len(merged))] += moved
        self._columns = merged

"""How a table's times are shown: as dates, or where it has none, as rows or as time elapsed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flows import text
from flows.pages.axes import TIME, Axis
from flows.report.periods import Periods
from learners.arrays import Floats
from producers.messages.times import YEAR, duration

_ROW = 1000
"""The rows of a table without times are a second apart."""


@dataclass(frozen=True)
class Timeline:
    """The times from a backtest's first event to its last, in milliseconds."""

    first: int
    last: int
    has_times: bool

    @property
    def has_dates(self) -> bool:
        """Times that count from zero would be dated 1970."""
        return self.has_times and not 0 <= self.first < YEAR

    @property
    def axis(self) -> Axis:
        if self.has_dates:
            return TIME
        return Axis("amount" if self.has_times else "count", self._unit[0].capitalize())

    def places(self, times: ArrayLike) -> Floats:
        """On the `axis`."""
        size = 1 if self.has_dates else self._unit[1]
        return np.asarray(times, np.float64) / size + (not self.has_times)

    def moment(self, time: int, *, exact: bool = False) -> str:
        """Unless `exact`, a midnight is only its day."""
        if self.has_dates:
            return text.moment(time).removesuffix("" if exact else " 00:00 UTC")
        return f"{self._unit[0]} {self.axis.format(float(self.places(time)))}"

    def span(self) -> str:
        ends = map(text.day if self.has_dates else self.moment, (self.first, self.last))
        return " to ".join(dict.fromkeys(ends))

    def period(self, periods: Periods) -> str:
        """As in "per week"."""
        if self.has_times or len(periods.starts) < 2:
            return periods.length
        return text.counted((periods.starts[1] - periods.starts[0]) // _ROW, "row")

    @property
    def _unit(self) -> tuple[str, int]:
        if not self.has_times:
            return "row", _ROW
        name = "day" if self.last > duration("5d") else "hour"
        return name, duration(f"1{name[0]}")

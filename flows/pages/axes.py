"""Where values lie on a chart, and which round ones label its axes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, pairwise, takewhile
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flows import text
from learners.arrays import Floats

_SECOND, _MINUTE, _HOUR, _DAY = 1000, 60_000, 3_600_000, 86_400_000
_MONTH = 2_629_746_000
_TIME_STEPS = (
    *(n * unit for unit in (_SECOND, _MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(n * _HOUR for n in (1, 2, 3, 6, 12)),
    *(n * _DAY for n in (1, 2, 4, 7, 14)),
    *(n * _MONTH for n in (1, 2, 3, 6)),
    *(n * 12 * _MONTH * 10**power for power in range(4) for n in (1, 2, 5)),
)
_FARTHEST = 1e300
"""Differences of larger values would overflow."""


class Axis(NamedTuple):
    """What an axis measures. It takes in all its data and `low`, and goes up to `high` at least."""

    kind: Literal["amount", "count", "percent", "time"] = "amount"
    """Times are milliseconds since 1970, and are shown in UTC."""
    title: str = ""
    low: float | None = None
    high: float | None = None
    currency: str | None = None

    def format(self, value: float) -> str:
        if self.kind == "amount":
            return text.amount(value, self.currency)
        formats: dict[str, Callable[[float], str]]
        formats = {"count": text.count, "percent": text.percent, "time": text.moment}
        return formats[self.kind](value)


TIME = Axis("time")
AMOUNT = Axis("amount", low=0)
PERCENT = Axis("percent", low=0)


@dataclass(frozen=True)
class Scale:
    """An axis fitted to data."""

    low: float
    high: float
    ticks: dict[float, str]
    title: str

    def place(self, values: ArrayLike) -> Floats:
        """In percent of the axis's length."""
        inside = np.clip(np.asarray(values, np.float64), self.low, self.high)
        return np.asarray(np.round((inside - self.low) / (self.high - self.low) * 100, 2))

    def widths_needed(self) -> list[int]:
        """How many characters wide an x axis must be for each label to show.

        As it narrows it keeps every second label, then every fourth, and at last one: zero or
        a midnight if there is one, and else the first.
        """
        labels = [(self.place(at) / 100, len(label) / 2) for at, label in self.ticks.items()]
        widths = [0] * len(labels)
        kept = next((index for index, at in enumerate(self.ticks) if at % _DAY == 0), 0)
        for stride in (8, 4, 2, 1):
            # A label near an end is moved in from it.
            needs = (
                max((u + v + 1) / (b - a), (2 * u + v + 1) / b, (u + 2 * v + 1) / (1 - a))
                for (a, u), (b, v) in pairwise(labels[kept % stride :: stride])
            )
            width = math.ceil(max(needs, default=0))
            for index in range((kept + stride) % (2 * stride), len(labels), 2 * stride):
                widths[index] = width
        return widths


def numbers(values: ArrayLike) -> Floats:
    """With NaN for whatever cannot be drawn."""
    floats = np.array(values, np.float64, ndmin=1)
    return np.where(np.abs(floats) <= _FARTHEST, floats, np.nan)


def fit(axis: Axis, values: Floats, *, steps: int, widen: bool = False) -> Scale:
    """With ticks about `steps` steps apart or fewer. `widen` moves the ends out to ticks."""
    known = np.concatenate([values, numbers(np.array(axis.low))])
    known = known[~np.isnan(known)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    high = high if axis.high is None else max(high, axis.high)
    if axis.kind == "time":
        return _fit_times(axis, low, high, steps)
    size = max(abs(low), abs(high))
    if size < 1e-9:
        low, high = 0.0, 1.0
    elif high - low < size * 1e-6:
        low, high = min(low, 0), max(high, 0)
    least = max((high - low) / steps, 1 if axis.kind == "count" else 0)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= least * (1 - 1e-9))
    first, last = round(low / step, 6), round(high / step, 6)
    if widen:
        # A slight dip below zero is not worth a whole step of empty chart.
        first, last = first if -0.3 < first < 0 else math.floor(first), math.ceil(last)
        low, high = first * step, last * step
    ticks = [n * step for n in range(math.ceil(first), math.floor(last) + 1)]
    return Scale(low, high, {tick: _label(axis, tick, step, size) for tick in ticks}, axis.title)


def _label(axis: Axis, value: float, step: float, size: float) -> str:
    factor, unit = 1.0, ""
    if axis.kind == "percent":
        factor, unit = 0.01, "%"
    elif 1e4 <= size < 1e15:
        thousands = int(math.log10(min(size, step * 10)) // 3)
        if thousands > 0 and value:
            factor, unit = 1000.0**thousands, " kMBT"[thousands]
    places = max(0, -math.floor(math.log10(step / factor) + 1e-9))
    return text.with_currency(
        text.decimal(value / factor, places if value else 0) + unit, axis.currency
    )


def _fit_times(axis: Axis, low: float, high: float, steps: int) -> Scale:
    low, high = (min(max(end, text.EARLIEST), text.LATEST) for end in (low, high))
    title = axis.title or " to ".join(dict.fromkeys(map(text.day, (low, high)))) + ", UTC"
    if high - low < 2 * _SECOND:
        low, high = max(low - _SECOND, text.EARLIEST), min(high + _SECOND, text.LATEST)
    step = next(each for each in _TIME_STEPS if each * steps >= high - low)
    inside = takewhile(lambda tick: tick <= high, _round_times(low, step))
    return Scale(low, high, {at: _time_label(at, step) for at in inside if at >= low}, title)


def _round_times(start: float, step: int) -> Iterator[float]:
    if step < _MONTH:
        # Weeks start on Mondays.
        monday = 4 * _DAY
        yield from count((start - monday) // step * step + monday, step)
    time, months = text.utc(start), step // _MONTH
    for month in range((time.year * 12 + time.month - 1) // months * months, 120_000, months):
        if month >= 12:
            first = datetime(month // 12, month % 12 + 1, 1)
            yield (first - text.utc(0)) / timedelta(milliseconds=1)


def _time_label(milliseconds: float, step: int) -> str:
    time = text.utc(milliseconds)
    if step == _MONTH:
        return f"{time:%b}"
    if step > _MONTH:
        return str(time.year) if step >= 12 * _MONTH else f"{time:%b} {time.year}"
    if milliseconds % _DAY == 0:
        return f"{time.day} {time:%b}"
    return f"{time:%H:%M:%S}" if step < _MINUTE else f"{time:%H:%M}"

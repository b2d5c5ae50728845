"""Times from cells of any type, as epoch milliseconds."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from producers.messages.times import EARLIEST, LATEST, duration, milliseconds
from producers.tables.cells import BLANKS, as_text, is_text, map_distinct, null_where, refuse
from producers.tables.settings import TableSettings

_DAY = 86_400_000
_SPREADSHEET_EPOCH = milliseconds("1899-12-30")
_PER_MILLISECOND = {"ms": 1, "us": 1000, "ns": 1_000_000}
_ORDERS = ("day-first", "month-first")
_NUMERIC = r"^-?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_EPOCH_MILLISECONDS = r"^\d{13}$"
_BARE_DATES = 19e6, 21e6
_LOOKALIKES = (
    (3e4, 6e4, "a spreadsheet's day number", 'table.time_unit to "spreadsheet"'),
    (3e8, 5e9, "epoch seconds", 'table.time_unit to "s"'),
    (19e4, 21e4, "a year and a month", 'table.date_format to "%Y%m"'),
    (19e10, 21e10, "a date and a time", 'table.date_format to "%Y%m%d%H%M"'),
    (19e12, 21e12, "a date and a time", 'table.date_format to "%Y%m%d%H%M%S"'),
)
"""Ranges of numbers that are unlikely to be epoch milliseconds."""
_CLOCK = re.compile(
    r"(?P<date>.*?\d)(?:T|,?\s+(?:AT\s+)?)(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?P<second>:\d\d(?:[.,]\d+)?)?\s*(?P<half>[AP]M)?\s*(?:Z|UTC|GMT)?\s*"
    r"(?P<zone>[-+]\d\d(?::?\d\d)?)?"
)
_WEEKDAY = re.compile(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\W+")
_PLAIN_DATES = [
    "%Y %m %d",
    "%Y %m",
    *(
        f"{day_and_month} {year}"
        for day_and_month in ("%d %b", "%d %B", "%b %d", "%B %d")
        for year in ("%Y", "%y")
    ),
]


class TimestampParser:
    """Parses a column of times, inferring their format or unit where the settings give none."""

    def __init__(self, settings: TableSettings, cells: Callable[[], Iterable[pa.Array]]) -> None:
        """`cells` scans all the table's times, to resolve a format that one value leaves open."""
        self._date_format = settings.date_format
        self._time_unit = settings.time_unit
        self._cells = cells
        self.assumed_milliseconds = False
        """Whether it has read numbers whose unit nothing told."""

    def read(self, values: pa.Array) -> pa.Array:
        """Null where empty. A time without a zone is UTC."""
        if pa.types.is_date(values.type):
            values = values.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(values.type):
            times = _scaled(values.cast(pa.int64()), values.type.unit)
        elif self._date_format and self._date_format not in _ORDERS:
            times = map_distinct(as_text(values), self._by_pattern, pa.int64())
        elif (numbers := _as_numbers(values)) is not None:
            times = self._from_numbers(numbers)
        else:
            times = self._from_mixed(as_text(values))
        outside = pc.or_(pc.less(times, EARLIEST), pc.greater(times, LATEST))
        shown = values if is_text(values.type) else times
        refuse(outside, shown, "is outside the years 1 to 9999; check table.time_unit")
        return times.cast(pa.int64(), safe=False)

    def _from_numbers(self, numbers: pa.Array) -> pa.Array:
        if self._time_unit:
            return _scaled(numbers, self._time_unit)
        if self._all_between(*_BARE_DATES):
            return self._from_text(as_text(numbers))
        for low, high, kind, remedy in _LOOKALIKES:
            if self._all_between(low, high):
                problem = (
                    f'looks like {kind}: set {remedy}, or table.time_unit to "ms" if it is not'
                )
                refuse(numbers.is_valid(), numbers, problem)
        self.assumed_milliseconds = True
        return _scaled(numbers, "ms")

    def _all_between(self, low: float, high: float) -> bool:
        return bool(self._extremes) and low <= self._extremes[0] and self._extremes[1] <= high

    @cached_property
    def _extremes(self) -> list[float]:
        ends = [
            end.as_py()
            for cells in self._cells()
            if (numbers := _as_numbers(cells)) is not None
            for end in pc.min_max(numbers).values()
            if end.is_valid
        ]
        return [min(ends), max(ends)] if ends else []

    def _from_mixed(self, text: pa.Array) -> pa.Array:
        """In a column of text dates, a number is accepted only if its unit is certain."""
        pattern = _NUMERIC if self._time_unit else _EPOCH_MILLISECONDS
        numeric = pc.match_substring_regex(text, pattern)
        numbers = _as_numbers(null_where(pc.invert(numeric), text))
        spelled = self._from_text(null_where(numeric, text)).cast(pa.float64())
        return pc.coalesce(spelled, _scaled(numbers, self._time_unit or "ms"))

    def _from_text(self, text: pa.Array) -> pa.Array:
        for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
            with suppress(pa.ArrowInvalid):
                return _scaled(text.cast(kind).cast(pa.int64()), "us")
        return map_distinct(text, self._spelled, pa.int64())

    def _by_pattern(self, text: str) -> int | None:
        if text.strip().lower() in BLANKS:
            return None
        try:
            return milliseconds(datetime.strptime(text.strip(), self._date_format or ""))
        except (ValueError, re.error):
            raise ValueError(f"{text!r:.60} does not fit table.date_format") from None

    def _spelled(self, text: str) -> int | None:
        if text.strip().lower() in BLANKS:
            return None
        day_first, month_first = readings = _readings(text)
        if day_first is None and month_first is None:
            raise ValueError(f"{text!r:.60} is not a time: use ISO 8601 or set table.date_format")
        if day_first == month_first:
            return day_first
        if self._order is None:
            raise ValueError(
                f'{text!r} is ambiguous: set table.date_format to "day-first" or "month-first"'
            )
        if (time := readings[_ORDERS.index(self._order)]) is None:
            raise ValueError(f"{text!r} is not {self._order}, as the table's other dates are")
        return time

    @cached_property
    def _order(self) -> str | None:
        return self._date_format or next(self._evident_orders(), None)

    def _evident_orders(self) -> Iterator[str]:
        for cells in self._cells():
            for text in cells.drop_null().to_pylist() if is_text(cells.type) else ():
                readings = _readings(text)
                if readings.count(None) == 1:
                    yield _ORDERS[readings[0] is None]


def _as_numbers(values: pa.Array) -> pa.Array | None:
    if is_text(values.type):
        text = pc.utf8_trim_whitespace(values.cast(pa.string()))
        text = null_where(pc.is_in(pc.utf8_lower(text), pa.array(BLANKS)), text)
        if not pc.all(pc.match_substring_regex(text, _NUMERIC), min_count=0).as_py():
            return None
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
        return pc.replace_substring(text, ",", ".").cast(pa.float64())
    if pa.types.is_integer(values.type):
        return values.cast(pa.int64())
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        numbers = values.cast(pa.float64(), safe=False)
        return null_where(pc.is_nan(numbers), numbers)
    return None


def _scaled(numbers: pa.Array, unit: str) -> pa.Array:
    """Milliseconds as floats, which hold every time exactly and cannot wrap round."""
    if unit in _PER_MILLISECOND and pa.types.is_integer(numbers.type):
        return pc.divide(numbers, _PER_MILLISECOND[unit]).cast(pa.float64(), safe=False)
    numbers = numbers.cast(pa.float64(), safe=False)
    if unit in _PER_MILLISECOND:
        return pc.trunc(pc.divide(numbers, _PER_MILLISECOND[unit]))
    if unit == "spreadsheet":
        return pc.add(pc.round(pc.multiply(numbers, _DAY)), _SPREADSHEET_EPOCH)
    return pc.round(pc.multiply(numbers, 30 * _DAY if unit == "months" else duration(f"1{unit}")))


def _readings(text: str) -> tuple[int | None, int | None]:
    """The time if days come before months, and if they come after."""
    text = text.strip().upper()
    if len(text) > 80 or (text.isdecimal() and len(text) != 8):
        return None, None
    with suppress(ValueError):
        return (milliseconds(text),) * 2
    clock = 0
    if found := _CLOCK.fullmatch(text):
        text, hour = found["date"], int(found["hour"])
        if found["half"] and hour <= 12:
            hour = hour % 12 + 12 * (found["half"] == "PM")
        rest = f"{found['minute']}{found['second'] or ''}{found['zone'] or ''}"
        try:
            clock = milliseconds(f"1970-01-01T{hour:02}:{rest}")
        except ValueError:
            return None, None
    first, second = (None if day is None else day + clock for day in _days(text))
    return first, second


@lru_cache(4096)
def _days(date: str) -> tuple[int | None, int | None]:
    date = re.sub(r"(?<=\d)(ST|ND|RD|TH)\b", "", _WEEKDAY.sub("", date))
    words = " ".join(re.findall(r"[A-Z]+|\d+", date)) if re.fullmatch(r"[-\w\s/.,]+", date) else ""
    if (day := _first_fit(words, _PLAIN_DATES)) is not None:
        return day, day
    day_first = _first_fit(words, ["%d %m %Y", "%d %m %y"])
    # Nobody who writes dates with dots puts the month first.
    return day_first, day_first if "." in date else _first_fit(words, ["%m %d %Y", "%m %d %y"])


def _first_fit(words: str, patterns: list[str]) -> int | None:
    for pattern in patterns:
        with suppress(ValueError):
            return milliseconds(datetime.strptime(words, pattern))
    return None

"""Calendar periods, of a length that suits a stream's span."""

from dataclasses import dataclass

import numpy as np

from learners.arrays import Ints

_MOST_PERIODS = 80
_FIRST_MONDAY = np.timedelta64(4, "D")
_LENGTHS = (
    ("second", "s"),
    ("minute", "m"),
    ("ten minutes", "10m"),
    ("hour", "h"),
    ("day", "D"),
    ("week", "W"),
    ("month", "M"),
    ("quarter", "3M"),
    ("year", "Y"),
    ("century", "100Y"),
)


@dataclass(frozen=True)
class Periods:
    """Consecutive calendar periods of one length, such as weeks."""

    length: str
    starts: Ints
    """In epoch milliseconds."""

    def of(self, times: Ints) -> Ints:
        return np.searchsorted(self.starts, times, "right") - 1


def periods_between(first: int, last: int) -> Periods:
    ends = np.array([first, last], "datetime64[ms]")
    for length, unit in _LENGTHS:  # noqa: B007
        shift = _FIRST_MONDAY * (unit == "W")
        low, high = (ends - shift).astype(f"datetime64[{unit}]").astype(np.int64).tolist()
        if high - low < _MOST_PERIODS:
            break
    starts = np.arange(low, high + 1).astype(f"datetime64[{unit}]").astype("datetime64[ms]")
    return Periods(length, (starts + shift).astype(np.int64))

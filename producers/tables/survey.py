"""What a first pass over a table finds of its times and labels."""

import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import pyarrow as pa

from producers.errors import InputError
from producers.messages.times import EARLIEST, LATEST
from producers.tables.cells import count_values

MAX_LABEL_VALUES = 10_000
_NEAR_ZERO = 10**8
"""A day or so in milliseconds, and three years in seconds."""


@dataclass
class Survey:
    """The order and range of the times, and the counts of the labels."""

    rows: int = 0
    in_order: bool = True
    earliest: int = LATEST
    latest: int = EARLIEST
    step: int = 0
    """The greatest divisor of all times."""
    labels: Counter[str] = field(default_factory=Counter)
    undated: int = 0
    """Labels without a time, in a table that has such times."""

    def add(self, fields: dict[str, pa.Array]) -> None:
        times = fields["time"].to_numpy()
        self.rows += len(times)
        self.in_order &= bool((np.diff(times, prepend=self.latest) >= 0).all())
        self.earliest = min(self.earliest, int(times.min()))
        self.latest = max(self.latest, int(times.max()))
        if self.starts_near_zero:
            self.step = math.gcd(self.step, int(np.gcd.reduce(times)))
        self.undated += fields["label_time"].filter(fields["label"].is_valid()).null_count
        count_values(self.labels, fields["label"])
        if len(self.labels) > MAX_LABEL_VALUES:
            raise InputError(
                f"its labels have over {MAX_LABEL_VALUES:,} different values; "
                "set table.label to the column of classes"
            )

    @property
    def starts_near_zero(self) -> bool:
        return abs(self.earliest) < _NEAR_ZERO

    @property
    def may_be_milliseconds(self) -> bool:
        """Times that last for days, are whole seconds, or only number the rows."""
        span = self.latest - self.earliest
        return span > 3 * _NEAR_ZERO or self.step % 1000 == 0 or span == self.rows - 1

    def unit_doubt(self, column: str) -> str:
        span = timedelta(seconds=round((self.latest - self.earliest) / 1000))
        return (
            f"column {column} starts near zero, so it seems to be elapsed time, which as "
            f'milliseconds covers {span}. Set table.time_unit to "s", "m", "h", "d", "w" or '
            '"months", or to "ms" if that is right'
        )

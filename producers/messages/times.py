"""Times and durations, which count in milliseconds everywhere."""

import re
import time
from datetime import UTC, date, datetime, timedelta

from producers.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
EARLIEST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND
LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_SPELLINGS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h"}
_SPELLINGS |= {"day": "d", "week": "w", "millisecond": "ms"}
_DURATION = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*")

MODERN = 10**12
"""September 2001. No Kafka record was written before it."""
FAR_FUTURE = 5 * MODERN
"""June 2128."""
YEAR = 365 * _UNITS["d"]
_PER_SECOND = {"seconds": 1, "microseconds": 10**6, "nanoseconds": 10**9}

Time = int | float | str | date


def now() -> int:
    return time.time_ns() // 1_000_000


def ago(age: str) -> int:
    """The time that a duration such as `2h` reaches back to."""
    return max(now() - duration(age), 0)


def milliseconds(moment: Time) -> int:
    """Epoch milliseconds, from those or from ISO 8601. A time without a zone is UTC."""
    given = moment
    try:
        if isinstance(moment, str):
            text = moment.strip().upper()
            # Eight digits are ISO 8601's basic form of a date.
            numeric = text.isdecimal() and len(text) != 8
            moment = int(text) if numeric else datetime.fromisoformat(text)
        if type(moment) is date:
            moment = datetime.fromisoformat(moment.isoformat())
        if isinstance(moment, datetime):
            zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
            number = (zoned - _EPOCH) // _MILLISECOND
        else:
            number = int(moment)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"time {given!r:.60} is neither ISO 8601 nor epoch milliseconds") from None
    if not EARLIEST <= number <= LATEST:
        outside = f"time {given!r:.60} is outside the years 1 to 9999 in UTC"
        raise InputError(unit_doubt(number, -1) or outside)
    return number


def unit_doubt(time: int, record_timestamp: int) -> str | None:
    """Says so if the time would be plausible in another unit: from 2001 to a year after its
    record was written, or to 2128 if the record does not tell."""
    latest = record_timestamp + YEAR if MODERN <= record_timestamp <= LATEST else FAR_FUTURE
    for unit, per_second in _PER_SECOND.items():
        if MODERN <= (meant := time * 1000 // per_second) <= min(latest, FAR_FUTURE):
            return (
                f"time {time} looks like epoch {unit} ({iso_time(meant)}): "
                "send epoch milliseconds or ISO 8601"
            )
    return None


def iso_time(epoch_milliseconds: int) -> str:
    moment = _EPOCH + epoch_milliseconds * _MILLISECOND
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def duration(text: str) -> int:
    """Milliseconds in a duration such as `7d`, `1.5h` or `30 minutes`."""
    if found := _DURATION.fullmatch(text.lower()):
        amount, word = float(found[1]), found[2]
        unit = word if word in _UNITS else _SPELLINGS.get(word.removesuffix("s"), "")
        if amount == 0 and not word:
            return 0
        if unit and amount * _UNITS[unit] <= LATEST:
            return round(amount * _UNITS[unit])
    raise InputError(f"{text!r} is not a duration: write it like 500ms, 30s, 15m, 12h or 7d")

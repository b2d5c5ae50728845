"""Other people's times, as epoch milliseconds."""

import re
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from flows.settings.mapping import MessageMapping
from producers.errors import InputError
from producers.messages.times import FAR_FUTURE, MODERN, milliseconds

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NUMBER = re.compile(r"-?\d{1,30}(\.\d{0,30})?")


class TimeReader:
    """Reads a number in a unit, a date, or text in ISO 8601 or in the mapping's pattern."""

    def __init__(self, mapping: MessageMapping, section: str) -> None:
        self._unit, self._pattern, self._zone = mapping.time_unit, mapping.date_format, mapping.zone
        self._section, self._takes_ours = section, not self._pattern and self._unit in (None, "ms")

    def __call__(self, given: Any) -> int:
        """Raises InputError."""
        if type(given) is int and self._takes_ours and MODERN <= given <= FAR_FUTURE:
            return given
        try:
            moment = self._parsed(str(given).strip()) if self._is_text(given) else given
            if isinstance(moment, date):
                return milliseconds(self._zoned(moment))
            if type(moment) not in (int, float, Decimal):
                raise ValueError
            unit = self._unit or _unit_by_size(moment) or "ms"
            time = milliseconds(int(moment * 1000 // _PER_SECOND[unit]))
        except (ValueError, ArithmeticError, InputError):
            wanted = repr(self._pattern) if self._pattern else "ISO 8601 or an epoch time"
            raise InputError(
                f"its time {given!r:.60} is not {wanted}; "
                f"see the settings {self._section}.date_format and {self._section}.time_unit"
            ) from None
        # The stream clock deals with seconds that pass for milliseconds.
        if time < MODERN and self._unit in ("us", "ns") and (meant := _unit_by_size(moment)):
            raise InputError(
                f'its time {given!r:.60} looks like the unit "{meant}"; '
                f"see the setting {self._section}.time_unit"
            )
        return time

    def _is_text(self, given: Any) -> bool:
        return isinstance(given, str) or (self._pattern is not None and type(given) is int)

    def _parsed(self, text: str) -> datetime | Decimal:
        if self._pattern:
            return datetime.strptime(text, self._pattern)
        # Eight digits are ISO 8601's basic form of a date.
        if _NUMBER.fullmatch(text) and (self._unit or len(text) != 8):
            return Decimal(text)
        return datetime.fromisoformat(text.upper().removesuffix(" UTC"))

    def _zoned(self, moment: date) -> datetime:
        if not isinstance(moment, datetime):
            moment = datetime(moment.year, moment.month, moment.day)
        return moment if moment.tzinfo else moment.replace(tzinfo=self._zone)


def _unit_by_size(number: Any) -> str | None:
    """The only one that gives a time from 2001 to 2128."""
    for unit, per_second in _PER_SECOND.items():
        if MODERN * per_second <= number * 1000 <= FAR_FUTURE * per_second:
            return unit
    return None

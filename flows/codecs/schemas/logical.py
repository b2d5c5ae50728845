"""Times and decimals that travel as numbers, text or bytes, by the name that a schema gives them.

Avro calls these logical types. Kafka Connect and Debezium have their own names, in any format.
"""

from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

Convert = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_DIGITS = 300
"""Converting a decimal takes time by the square of its length."""
_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data", "io.debezium"


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(0, 0, microseconds)


def decimal(unscaled: object, scale: int) -> Decimal:
    """From two's complement bytes, which JSON carries as base64."""
    if isinstance(unscaled, str):
        unscaled = b64decode(unscaled, validate=True)
    if not isinstance(unscaled, bytes) or len(unscaled) > _MOST_DIGITS:
        raise ValueError("not the bytes of a decimal")
    return spelled_decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale:d}")


def spelled_decimal(text: str) -> Decimal:
    if not (number := Decimal(text)).is_finite() or abs(number.adjusted()) > _MOST_DIGITS:
        raise ValueError("a decimal is out of range")
    return number


def _zoned(text: str) -> datetime:
    found = datetime.fromisoformat(text)
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def _day(days: int) -> date:
    return _EPOCH.date() + timedelta(days)


def _millis(count: int) -> datetime:
    return _EPOCH + timedelta(0, 0, 0, count)


def _nanos(count: int) -> datetime:
    return moment(count // 1000)


_BY_NAME: dict[str, Convert] = {
    "date": _day,
    "timestamp-millis": _millis,
    "timestamp-micros": moment,
    "timestamp-nanos": _nanos,
    "local-timestamp-millis": _millis,
    "local-timestamp-micros": moment,
    "local-timestamp-nanos": _nanos,
    "uuid": lambda value: UUID(bytes=value) if isinstance(value, bytes) else value,
    f"{_CONNECT}.Date": _day,
    f"{_CONNECT}.Timestamp": _millis,
    f"{_DEBEZIUM}.time.Date": _day,
    f"{_DEBEZIUM}.time.Timestamp": _millis,
    f"{_DEBEZIUM}.time.MicroTimestamp": moment,
    f"{_DEBEZIUM}.time.NanoTimestamp": _nanos,
    f"{_DEBEZIUM}.time.ZonedTimestamp": _zoned,
    f"{_DEBEZIUM}.data.VariableScaleDecimal": lambda both: decimal(both["value"], both["scale"]),
}


def converter(schema: Mapping[str, Any]) -> Convert | None:
    """For the values of this part of a schema, if it has a known name."""
    # A bare word, such as the title "date", is the user's own.
    qualified = (str(schema.get(key)) for key in ("connect.name", "title", "name"))
    for name in (str(schema.get("logicalType")), *(one for one in qualified if "." in one)):
        if name in ("decimal", f"{_CONNECT}.Decimal"):
            stated = {
                **schema.get("connect.parameters", {}),
                **schema.get("parameters", {}),
                **schema,
            }
            return leniently(partial(decimal, scale=int(stated.get("scale", 0))))
        if name in _BY_NAME:
            return leniently(_BY_NAME[name])
    return None


def leniently(convert: Convert) -> Convert:
    """A value out of range, such as PostgreSQL's `infinity`, stays as it came. It may be in a
    field that nobody reads, and must not spoil the message."""

    def converted(value: Any) -> Any:
        try:
            return convert(value)
        except (ValueError, TypeError, LookupError, ArithmeticError):
            return value

    return converted

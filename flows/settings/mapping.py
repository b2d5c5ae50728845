"""The `[events]` and `[labels]` tables: where other people's messages keep each field.

A path names nested fields with dots, and "" says that the messages have no such field.
"""

from typing import Literal

import msgspec

from producers.kafka.settings import TopicName

Scalar = str | int | float | bool


class MessageMapping(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What events and labels have in common."""

    format: Literal["json", "avro", "protobuf"] = "json"
    id: str = "id"
    key: str | None = None
    """Without it, the field `key` where there is one. The same goes for other optional fields."""
    time: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    date_format: str | None = None
    where: dict[str, Scalar | tuple[Scalar, ...]] = {}
    """By path, the values of the messages that count."""


class EventMapping(MessageMapping, frozen=True, kw_only=True):
    """`[events]`."""

    features: str | dict[str, str] | None = None
    """The object or array that holds them, or each one's path by its name."""
    absent_features: Literal["refuse", "missing", "zero"] = "refuse"
    scores: str | tuple[str, ...] | None = None
    baseline: str | None = None
    context: str | None = None
    amounts: dict[str, str] = {}
    """By the name that the costs use, a field's path."""
    pass_through: tuple[str, ...] = ()
    headers: tuple[str, ...] | None = None
    """Kafka headers that pass through. Without it, those of the usual tracers."""


class LabelMapping(MessageMapping, frozen=True, kw_only=True):
    """`[labels]`, or one `[[labels]]` for each topic."""

    topic: TopicName | None = None
    label: str | None = None
    value: Scalar | None = None
    """The label that every message means."""
    values: dict[str, Scalar] = {}
    """By what the messages say, the label that it means."""
    retract: str | None = None
    cost: str | None = None
    source: str | None = None
    source_name: str | None = None
    """The source of every message."""

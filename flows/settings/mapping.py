"""The `[events]` and `[labels]` tables: where other people's messages keep each field.

A path names nested fields with dots. "" says that the messages have no such field, and None that
they may have it under our own name.
"""

from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

import msgspec

from producers.kafka.settings import TopicName

Scalar = str | int | float | bool
Condition = dict[str, Scalar | tuple[Scalar, ...]]
"""By path, the value or the values that meet it."""


class MessageMapping(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What events and labels have in common."""

    format: Literal["json", "avro", "protobuf"] = "json"
    id: str = "id"
    key: str | None = None
    time: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    date_format: str | None = None
    """A `strptime` pattern."""
    time_zone: str = "UTC"
    """Of times that name none."""
    where: Condition = {}
    """Only the messages that meet it count."""

    def __post_init__(self) -> None:
        if not self.id:
            raise ValueError("id must name a field")
        if self.time_zone != "UTC" and self.time_zone not in available_timezones():
            raise ValueError(f"time_zone {self.time_zone!r} is no name such as Europe/Paris")

    @property
    def zone(self) -> ZoneInfo | None:
        return None if self.time_zone == "UTC" else ZoneInfo(self.time_zone)


class EventMapping(MessageMapping, frozen=True):
    """`[events]`."""

    features: str | None = None
    """The object or array that holds them."""
    fields: dict[str, str] = {}
    """By name, the paths of features and amounts that are elsewhere."""
    absent_features: Literal["refuse", "missing", "zero"] = "refuse"
    scores: str | tuple[str, ...] | None = None
    baseline: str | None = None
    context: str | None = None
    pass_through: tuple[str, ...] = ()
    headers: tuple[str, ...] = ("traceparent", "tracestate", "baggage", "b3", "x-b3-*")
    """The Kafka headers that pass through."""


class LabelMapping(MessageMapping, frozen=True):
    """`[labels]`, or one `[[labels]]` for each topic."""

    topic: TopicName | None = None
    label: str | None = None
    value: Scalar | None = None
    """The label that every message means."""
    values: dict[str, Scalar] = {}
    """By what the messages say, the label that it means."""
    retract: Condition | None = None
    cost: str | None = None
    source: str | None = None
    source_name: str | None = None
    """The source of every message."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value is not None and (self.label or self.values):
            raise ValueError("give either value, or label with any values")
        if self.source and self.source_name:
            raise ValueError("give either source or source_name")

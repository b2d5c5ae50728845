"""The `[kafka]` and `[topics]` tables of the settings."""

from typing import Annotated

import msgspec

TopicName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,249}\Z")]


class KafkaSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    bootstrap_servers: str = "localhost:9092"
    group: str = "boltzflow"
    """The consumer group whose offsets show the job's progress."""
    connect_timeout: str = "5s"
    embedded: bool = False
    """The broker is librdkafka's mock cluster, which speaks an older and smaller protocol."""


class TopicSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    events: TopicName = "events"
    labels: TopicName = "labels"
    decisions: TopicName = "decisions"
    outcomes: TopicName = "outcomes"
    dead_letters: TopicName = "dead-letters"
    partitions: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    """For topics that must be created: by default as many as the others have, else one."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.events, self.labels, self.decisions, self.outcomes, self.dead_letters

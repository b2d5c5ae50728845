"""The five topics, which must all have the same number of partitions."""

from collections.abc import Iterable
from contextlib import closing

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import (
    LeaderNotAvailableError,
    NoError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)
from kafka.partitioner import murmur2

from producers.errors import InputError
from producers.kafka.connection import kafka_errors, open_admin, open_producer
from producers.kafka.settings import KafkaSettings, TopicSettings

_CREATION_MILLISECONDS = 30_000
_MODEST_BATCH_BYTES = 64 << 10
_BATCH_HEADER_BYTES = 128


def partition_of(key: str, partitions: int) -> int:
    """Where Java's producer, and so kafka-python's, puts a message with this key."""
    return int(murmur2(key.encode()) & 0x7FFFFFFF) % partitions


def partition_counts(kafka: KafkaSettings, names: Iterable[str]) -> dict[str, int]:
    """Of those topics that exist."""
    with kafka_errors("look up the topics"):
        if kafka.embedded:
            # It cannot be told to create a topic, but makes any that a client asks about.
            with closing(open_producer(kafka)) as producer:
                return {name: len(producer.partitions_for(name)) for name in names}
        with closing(open_admin(kafka)) as admin:
            return _described_counts(admin, names)


def topic_configs(kafka: KafkaSettings, names: Iterable[str]) -> dict[str, dict[str, str]]:
    """What the broker tells of each topic: nothing, without the DescribeConfigs permission."""
    configs: dict[str, dict[str, str]] = {name: {} for name in names}
    if kafka.embedded or not configs:
        return configs
    with kafka_errors("read the topics' settings"), closing(open_admin(kafka)) as admin:
        asked = [ConfigResource("topic", name) for name in configs]
        described = admin.describe_configs(asked, config_filter="all").get("topic", {})
    return configs | {
        topic: {name: each["value"] for name, each in entries.items() if each["value"] is not None}
        for topic, entries in described.items()
    }


def batch_bytes(kafka: KafkaSettings, names: Iterable[str]) -> int:
    """The largest producer batch that all these topics accept, or a modest one if unknown.

    Despite its name, `max.message.bytes` limits a whole batch. A larger message travels alone.
    """
    limits = (config.get("max.message.bytes") for config in topic_configs(kafka, names).values())
    # A broker that compresses what cannot be compressed makes it a little larger.
    sizes = (
        int(limit) * 31 // 32 - _BATCH_HEADER_BYTES if limit else _MODEST_BATCH_BYTES
        for limit in limits
    )
    return max(min(sizes, default=_MODEST_BATCH_BYTES), 1)


def ensure_topics(
    kafka: KafkaSettings, topics: TopicSettings, *, create: Iterable[str] | None = None
) -> int:
    """The topics' common partition count, after making the missing ones among `create` (all)."""
    counts = partition_counts(kafka, topics.names)
    missing = [name for name in topics.names if name not in counts]
    allowed = set(topics.names if create is None else create)
    if absent := [name for name in missing if name not in allowed]:
        raise InputError(
            f"Kafka has no topic {', '.join(absent)}: check the [topics] settings, or create it"
        )
    if missing:
        partitions = common_count(counts) if counts else topics.partitions or 1
        counts |= _create(kafka, missing, partitions)
    return common_count(counts)


def common_count(counts: dict[str, int]) -> int:
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"the topics need equal partition counts, but {listed}")
    return next(iter(counts.values()))


def _described_counts(admin: KafkaAdminClient, names: Iterable[str]) -> dict[str, int]:
    counts, asked = {}, list(names)
    for topic in sorted(admin.describe_topics(asked), key=lambda each: asked.index(each["name"])):
        error = for_code(topic["error_code"])
        if error in (NoError, LeaderNotAvailableError):
            counts[topic["name"]] = len(topic["partitions"])
        elif error is not UnknownTopicOrPartitionError:
            raise error(topic["name"])
    return counts


def _create(kafka: KafkaSettings, names: list[str], partitions: int) -> dict[str, int]:
    with kafka_errors(f"create {', '.join(names)}"), closing(open_admin(kafka)) as admin:
        wanted = {name: {"num_partitions": partitions} for name in names}
        for topic in admin.create_topics(wanted, raise_errors=False)["topics"]:
            # The job and a replay that start together both try.
            if (error := for_code(topic["error_code"])) not in (NoError, TopicAlreadyExistsError):
                raise error(topic["error_message"])
        admin.wait_for_topics(names, _CREATION_MILLISECONDS)
        return _described_counts(admin, names)

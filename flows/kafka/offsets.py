"""Asks a partition's leader for offsets. Each call is one try, and raises KafkaException."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, KafkaException, TopicPartition

ASK_SECONDS = 3


def watermarks(client: Consumer, topic: str, partition: int) -> tuple[int, int]:
    with _following_the_leader(client, topic):
        return client.get_watermark_offsets(TopicPartition(topic, partition), ASK_SECONDS)


def first_offset_since(client: Consumer, topic: str, partition: int, moment: int) -> int:
    """Negative if no record is that late."""
    with _following_the_leader(client, topic):
        (found,) = client.offsets_for_times([TopicPartition(topic, partition, moment)], ASK_SECONDS)
        if found.error:
            raise KafkaException(found.error)
        return found.offset


@contextmanager
def _following_the_leader(client: Consumer, topic: str) -> Iterator[None]:
    """For a topic that it does not consume, librdkafka goes on asking a leader that has died."""
    try:
        yield
    except KafkaException:
        client.list_topics(topic, ASK_SECONDS)
        raise

"""The one way to read Kafka: fetching, offsets, and which errors to wait out.

The job's `Reader` and the other commands' `TopicReader` are two policies on top of it. It uses
confluent-kafka, which reads several times as many messages per CPU second as kafka-python.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from flows.errors import JobError
from flows.kafka.config import FETCH_WAIT, consumer_config
from producers.kafka.settings import KafkaSettings

REQUEST_SECONDS = 3
RETRIABLE = (
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._DESTROY_BROKER,
    KafkaError._RESOLVE,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._WAIT_COORD,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNSTABLE_OFFSET_COMMIT,
)
"""Errors that occur just after a topic is created, or while a broker restarts or a leader moves."""


class Partition(NamedTuple):
    """One partition of one topic."""

    topic: str
    number: int


class FetchError(JobError):
    """A failed fetch, with librdkafka's error."""

    def __init__(self, topic: str | None, error: KafkaError) -> None:
        super().__init__(f"cannot read {topic}: {error.str()}")
        self.error = error


class Cursor:
    """How far the fetches of one partition have come."""

    def __init__(self, start: int = 0) -> None:
        self.next = start
        """Everything below this offset has been returned."""
        self.has_heard = False
        """Whether a message or the partition's end has come."""
        self.reported_end = False
        """Whether the broker has reported the partition's end since the last message."""
        self.retrying: FetchError | None = None
        """The last retriable error, until the broker answers again."""

    def has_reached(self, high: int) -> bool:
        # The broker reports the end only after a fetch has come back empty.
        return self.reported_end or (self.has_heard and 0 <= high <= self.next)

    def records(self, fetched: list[Message]) -> list[Message]:
        """librdkafka returns errors and end-of-partition notices among the messages."""
        messages = fetched
        if any(map(Message.error, fetched)):
            messages = [message for message in fetched if self._is_record(message)]
        if messages:
            self.next, self.has_heard = max(self.next, offset_of(messages[-1]) + 1), True
            if messages[-1] is fetched[-1]:
                self.reported_end, self.retrying = False, None
        return messages

    def _is_record(self, message: Message) -> bool:
        if not (error := message.error()):
            self.reported_end = False
            return True
        if error.code() == KafkaError._PARTITION_EOF:
            # The end lies past the last record if a transaction marker follows that.
            self.next = max(self.next, offset_of(message))
            self.has_heard, self.reported_end, self.retrying = True, True, None
        else:
            self.retrying = FetchError(message.topic(), error)
            if error.code() not in RETRIABLE:
                raise self.retrying
        return False


class AssignedConsumer(Cursor):
    """A consumer that is assigned its partitions, and so never joins its group. With one
    partition, it is also the cursor of that."""

    def __init__(
        self, kafka: KafkaSettings, overrides: Mapping[str, Any], wait: int = FETCH_WAIT
    ) -> None:
        super().__init__()
        self.client = Consumer({**consumer_config(kafka, wait), **overrides})

    def assign(self, starts: Mapping[Partition, int]) -> None:
        self.next, self.has_heard, self.reported_end = min(starts.values()), False, False
        self.client.assign([TopicPartition(*where, start) for where, start in starts.items()])

    def poll(self, most: int, seconds: float) -> list[Message]:
        """What has arrived. If nothing has, wait up to `seconds` for one message."""
        fetched = self.client.consume(most, 0)
        if not fetched and seconds:
            fetched = self.client.consume(1, seconds)
        return self.records(fetched) if fetched else fetched

    def poll_batch(self, most: int, seconds: float) -> list[Message]:
        """Wait up to `seconds` for a full batch, which costs less CPU per message."""
        return self.records(self.client.consume(most, seconds))

    def extent(self, topic: str, partition: int, since: int | None = None) -> range:
        """The offsets that a partition holds, or those from the first record stamped `since`.

        It asks once, and raises KafkaException.
        """
        try:
            where = TopicPartition(topic, partition)
            first, end = self.client.get_watermark_offsets(where, REQUEST_SECONDS)
            if since is not None:
                asked = [TopicPartition(topic, partition, since)]
                (found,) = checked(self.client.offsets_for_times(asked, REQUEST_SECONDS))
                first = found.offset if 0 <= found.offset < end else end
        except KafkaException:
            # For a topic that it does not consume, librdkafka would go on asking a dead leader.
            self.client.list_topics(topic, REQUEST_SECONDS)
            raise
        return range(first, end)

    def known_end(self, where: TopicPartition) -> int:
        """An assigned partition's end at the last fetch; negative before the first."""
        return self.client.get_watermark_offsets(where, cached=True)[1]

    def position(self, where: TopicPartition) -> int:
        """Past all that was returned, and any transaction markers; negative before that."""
        return self.client.position([where])[0].offset

    def close(self) -> None:
        self.client.close()


def offset_of(message: Message) -> int:
    return message.offset() or 0


def checked(answers: list[TopicPartition]) -> list[TopicPartition]:
    """Raise a partition's own error, which would otherwise look like a missing offset."""
    for answer in answers:
        if answer.error:
            raise KafkaException(answer.error)
    return answers

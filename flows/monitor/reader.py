"""Read topics without joining a group or committing, so that the job never notices.

It uses confluent-kafka, which reads several times as many messages per CPU second.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from flows.errors import JobError
from producers.kafka.connection import librdkafka_config
from producers.kafka.settings import KafkaSettings
from producers.kafka.topics import partition_counts

_BATCH = 1000
_PATIENCE_SECONDS = 30
_CONFIG = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 20,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 16 * 1024,
    "reconnect.backoff.max.ms": 2000,
}
_NO_LEADER = (KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.LEADER_NOT_AVAILABLE)
"""Passing states, just after a topic is made and while a leader moves."""

Place = tuple[str, int]
"""A topic and a partition."""


class Reader:
    """`group` is the one whose offsets `committed` reads: the job's by default."""

    def __init__(self, kafka: KafkaSettings, topics: Iterable[str], group: str = "") -> None:
        names = list(topics)
        self.partitions = partition_counts(kafka, names)
        if missing := [name for name in names if name not in self.partitions]:
            raise JobError(
                f"Kafka has no topic {', '.join(missing)}: check the [topics] settings, "
                "or start the job first"
            )
        config = librdkafka_config(kafka) | _CONFIG | {"group.id": group or kafka.group}
        self._consumer = Consumer(config | {"logger": logging.getLogger("kafka.librdkafka")})

    def close(self) -> None:
        self._consumer.close()

    def places(self, topic: str) -> list[Place]:
        return [(topic, partition) for partition in range(self.partitions[topic])]

    def extent(self, place: Place, since: int | None = None) -> range:
        """The offsets that the partition holds now, of all records or those written `since`."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with _errors(f"read {place[0]}"):
            while True:
                try:
                    return self._extent(place, since)
                except KafkaException as error:
                    if error.args[0].code() not in _NO_LEADER or time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)

    def _extent(self, place: Place, since: int | None) -> range:
        first, end = self._consumer.get_watermark_offsets(TopicPartition(*place), _PATIENCE_SECONDS)
        if since is not None:
            asked = [TopicPartition(*place, since)]
            (found,) = self._consumer.offsets_for_times(asked, _PATIENCE_SECONDS)
            first = found.offset if 0 <= found.offset < end else end
        return range(first, end)

    def read(self, place: Place, offsets: range) -> Iterator[list[Message]]:
        if not offsets:
            return
        self.follow({place: offsets.start})
        heard = time.monotonic()
        while time.monotonic() - heard < _PATIENCE_SECONDS:
            batch, ended = self.poll(0.02)
            if ended or (batch and offset_of(batch[-1]) >= offsets[-1]):
                self._consumer.unassign()
                yield [message for message in batch if offset_of(message) < offsets.stop]
                return
            if batch:
                yield batch
                heard = time.monotonic()
        raise JobError(f"cannot read {place[0]}: Kafka sent nothing for {_PATIENCE_SECONDS} s")

    def follow(self, starts: dict[Place, int]) -> None:
        self._consumer.assign([TopicPartition(*place, start) for place, start in starts.items()])

    def poll(self, seconds: float) -> tuple[list[Message], bool]:
        """The next messages, and whether some partition's end was reached."""
        batch = self._consumer.consume(_BATCH, seconds)
        messages = [message for message in batch if message.error() is None]
        if len(messages) == len(batch):
            return messages, False
        for message in batch:
            if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                raise JobError(f"cannot read {message.topic()}: {error.str()}")
        return messages, True

    def backlog(self) -> int:
        """Messages of the followed partitions that are known of and not yet read."""
        return sum(
            max(self._consumer.get_watermark_offsets(place, cached=True)[1] - place.offset, 0)
            for place in self._consumer.position(self._consumer.assignment())
            if place.offset >= 0
        )

    def committed(self, topic: str, seconds: float = _PATIENCE_SECONDS) -> list[TopicPartition]:
        """With `.offset` and `.metadata`, for the partitions where the group has an offset."""
        with _errors("read the group's offsets"):
            asked = [TopicPartition(*place) for place in self.places(topic)]
            return [each for each in self._consumer.committed(asked, seconds) if each.offset >= 0]

    def commit(self, place: Place, offset: int, metadata: str) -> None:
        """Only for a group of one's own."""
        with _errors("save the group's offsets"):
            position = TopicPartition(*place, offset, metadata)
            self._consumer.commit(offsets=[position], asynchronous=False)


def offset_of(message: Message) -> int:
    return message.offset() or 0


@contextmanager
def _errors(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise JobError(f"cannot {doing}: {error.args[0].str()}") from None

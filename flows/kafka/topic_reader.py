"""Read topics without joining a group or committing, so that the job never notices.

It uses confluent-kafka, which reads several times as many messages per CPU second.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from flows.errors import JobError
from flows.kafka.offsets import first_offset_since, watermarks
from flows.kafka.passing import PASSING
from producers.kafka.connection import librdkafka_config
from producers.kafka.settings import KafkaSettings
from producers.kafka.topics import partition_counts

_BATCH = 1000
_PATIENCE_SECONDS = 30
_RETRY_SECONDS = 0.1
_CONFIG = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    # As the job reads. A partition then ends where its first open transaction begins.
    "isolation.level": "read_committed",
    "fetch.error.backoff.ms": 100,
    "fetch.wait.max.ms": 20,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 16 * 1024,
    "reconnect.backoff.max.ms": 2000,
}

Answer = TypeVar("Answer")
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
        self._reached = -1
        self.trouble: str | None = None
        """The last passing error of `poll`, until the broker answers again."""

    def close(self) -> None:
        self._consumer.close()

    def places(self, topic: str) -> list[Place]:
        return [(topic, partition) for partition in range(self.partitions[topic])]

    def extent(self, place: Place, since: int | None = None) -> range:
        """The offsets that the partition holds now, of all records or those written `since`."""
        return _patiently(f"read {place[0]}", lambda: self._extent(place, since), _PATIENCE_SECONDS)

    def _extent(self, place: Place, since: int | None) -> range:
        first, end = watermarks(self._consumer, *place)
        if since is not None:
            found = first_offset_since(self._consumer, *place, since)
            first = found if 0 <= found < end else end
        return range(first, end)

    def read(self, place: Place, offsets: range) -> Iterator[list[Message]]:
        """Not every offset has a message: transactions and compaction leave gaps."""
        if not offsets:
            return
        self.follow({place: offsets.start})
        heard = time.monotonic()
        while time.monotonic() - heard < _PATIENCE_SECONDS:
            batch = self.poll(0.02)
            wanted = [message for message in batch if offset_of(message) in offsets]
            # Not at any end: a new leader's can lie below the old one's for a moment.
            if self._reached >= offsets.stop:
                self._consumer.unassign()
                yield wanted
                return
            if batch:
                yield wanted
                heard = time.monotonic()
        silence = f"cannot read {place[0]}: Kafka sent nothing for {_PATIENCE_SECONDS} s"
        raise JobError(self.trouble or silence)

    def follow(self, starts: dict[Place, int]) -> None:
        self._reached = -1
        self._consumer.assign([TopicPartition(*place, start) for place, start in starts.items()])

    def poll(self, seconds: float) -> list[Message]:
        batch = self._consumer.consume(_BATCH, seconds)
        messages = [message for message in batch if message.error() is None]
        if messages:
            self._reached, self.trouble = offset_of(messages[-1]) + 1, None
        if len(messages) < len(batch):
            for message in batch:
                if error := message.error():
                    self._note(message, error)
        return messages

    def _note(self, message: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            self._reached, self.trouble = max(self._reached, offset_of(message)), None
            return
        self.trouble = f"cannot read {message.topic()}: {error.str()}"
        if error.code() not in PASSING:
            raise JobError(self.trouble)

    def backlog(self) -> int:
        """Messages of the followed partitions that are known of and not yet read."""
        return sum(
            max(self._consumer.get_watermark_offsets(place, cached=True)[1] - place.offset, 0)
            for place in self._consumer.position(self._consumer.assignment())
            if place.offset >= 0
        )

    def committed(self, topic: str, seconds: float = _PATIENCE_SECONDS) -> list[TopicPartition]:
        """With `.offset` and `.metadata`, for the partitions where the group has an offset."""
        asked = [TopicPartition(*place) for place in self.places(topic)]
        found = _patiently(
            "read the group's offsets",
            lambda: _checked(self._consumer.committed(asked, seconds)),
            seconds,
        )
        return [each for each in found if each.offset >= 0]

    def commit(self, place: Place, offset: int, metadata: str) -> None:
        """Only for a group of one's own."""
        positions = [TopicPartition(*place, offset, metadata)]
        _patiently(
            "save the group's offsets",
            lambda: _checked(self._consumer.commit(offsets=positions, asynchronous=False)),
            _PATIENCE_SECONDS,
        )


def offset_of(message: Message) -> int:
    return message.offset() or 0


def _checked(answers: list[TopicPartition]) -> list[TopicPartition]:
    """A partition's own error is not raised, and would pass for an offset that is not there."""
    for answer in answers:
        if answer.error:
            raise KafkaException(answer.error)
    return answers


def _patiently(doing: str, ask: Callable[[], Answer], seconds: float) -> Answer:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return ask()
        except KafkaException as raised:
            error = raised.args[0]
            if error.code() not in PASSING or time.monotonic() > deadline:
                raise JobError(f"cannot {doing}: {error.str()}") from None
        time.sleep(_RETRY_SECONDS)

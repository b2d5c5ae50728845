"""Sending with kafka-python: once, in order, and within each topic's size limit."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from kafka.errors import KafkaTimeoutError, MessageSizeTooLargeError, RecordListTooLargeError
from kafka.producer.future import FutureRecordMetadata

from producers.errors import InputError
from producers.kafka.connection import kafka_errors, open_producer
from producers.kafka.properties import librdkafka_only
from producers.kafka.settings import KafkaSettings

_LARGEST_BATCH = 1 << 19
_RECORD_OVERHEAD = 100
RETRY_SECONDS = 120
"""For which kafka-python retries a message."""
FLUSH_SECONDS = RETRY_SECONDS + 30
BACKLOG_BYTES = 32 * 2**20
"""The most that a client keeps for the broker."""

log = logging.getLogger(__name__)


class Record(NamedTuple):
    """A message to send."""

    name: str
    """What error messages call it."""
    topic: str
    key: bytes | None
    value: bytes
    partition: int | None = None
    timestamp: int | None = None

    @property
    def size(self) -> int:
        return len(self.value) + len(self.key or b"")


def too_large(size: int) -> str:
    return (
        f"{size:,} bytes are too many; raise the topic's max.message.bytes to "
        f"{size + _RECORD_OVERHEAD} or more"
    )


class Sender:
    """A thread-safe producer that sends in the background, and raises failures on a later call.

    `batch_bytes` is the largest batch that all its topics are known to accept.
    """

    def __init__(self, kafka: KafkaSettings, batch_bytes: int, linger_ms: int) -> None:
        self._kafka, self._batch_bytes = kafka, batch_bytes
        self._largest_accepted: dict[str, int] = {}
        self._failures: list[str] = []
        if ignored := ", ".join(librdkafka_only(kafka.properties)):
            log.warning("Sending through kafka-python, which ignores the properties %s.", ignored)
        size = min(batch_bytes, _LARGEST_BATCH)
        self._producer = open_producer(kafka, linger_ms=linger_ms, batch_size=size)

    def send(self, record: Record) -> None:
        with kafka_errors(f"send {record.name} to {record.topic}"):
            delivery = self._submit(record)
        delivery.add_errback(self._failed, record.name, record.topic, record.size)
        self._raise_failures()

    def deliver(self, records: Sequence[Record]) -> list[bool]:
        """Send, wait, and return which arrived. The next `flush` raises for the others.

        It is quicker than `send`, since no record needs a callback.
        """
        deliveries = []
        with kafka_errors("deliver"):
            for record in records:
                deliveries.append(delivery := self._submit(record))
                if delivery.exception:
                    break
            self._producer.flush(FLUSH_SECONDS)
        for record, delivery in zip(records, deliveries, strict=False):
            if delivery.exception:
                self._failed(record.name, record.topic, record.size, delivery.exception)
        unsent = len(records) - len(deliveries)
        return [not delivery.exception for delivery in deliveries] + [False] * unsent

    def flush(self, seconds: float = FLUSH_SECONDS) -> None:
        """Wait until the broker has everything sent so far."""
        with kafka_errors("deliver"):
            self._producer.flush(seconds)
        self._raise_failures()

    def close(self, seconds: float = FLUSH_SECONDS) -> None:
        try:
            self.flush(seconds)
        finally:
            # If this times out, so has the flush, which says so.
            with suppress(KafkaTimeoutError):
                self._producer.close(1)

    def _submit(self, record: Record) -> FutureRecordMetadata:
        _, topic, key, value, partition, timestamp = record
        if record.size <= self._largest_accepted.get(topic, self._batch_bytes):
            return self._producer.send(topic, value, key, None, partition, timestamp)
        # A large record gets its own producer: a refusal would leave a gap in the shared one's
        # sequence numbers, and fail its next batch too.
        self._producer.flush(FLUSH_SECONDS)
        with closing(open_producer(self._kafka)) as alone:
            delivery = alone.send(topic, value, key, None, partition, timestamp)
            alone.flush(FLUSH_SECONDS)
        if delivery.succeeded():
            self._largest_accepted[topic] = record.size
        return delivery

    def _failed(self, name: str, topic: str, size: int, error: Exception) -> None:
        cause = str(error)
        if isinstance(error, MessageSizeTooLargeError | RecordListTooLargeError):
            cause = too_large(size)
        self._failures.append(f"{name} to {topic}: {cause}")

    def _raise_failures(self) -> None:
        if failures := self._failures.copy():
            # In place, since the producer's thread may be adding to it.
            del self._failures[: len(failures)]
            raise InputError(
                f"{len(failures):,} message(s) not delivered; the first was {failures[0]}"
            )

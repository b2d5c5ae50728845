"""Sending many messages at a time with librdkafka, at a fraction of kafka-python's CPU."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import repeat
from operator import add
from typing import NamedTuple

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from kafka.errors import for_code
from numpy.typing import NDArray

from producers.errors import InputError
from producers.kafka.connection import librdkafka_config
from producers.kafka.sender import Record, Sender
from producers.kafka.settings import KafkaSettings
from producers.kafka.topics import batch_bytes, topic_configs

_RECORD_OVERHEAD = 36
"""The most that a record takes beside its key and its value."""
_RETRY_MS = 120_000
_POLL_SECONDS = 0.1


class Batch(NamedTuple):
    """Messages for one topic, as columns."""

    topic: str
    names: Sequence[str]
    """What error messages call them."""
    keys: Sequence[bytes]
    values: Sequence[bytes]
    partitions: Sequence[int]


class BulkSender:
    """Delivers each batch once and in order before it takes the next.

    librdkafka cannot split a request that a topic finds too large. So a `Sender` takes any batch
    that is not known to fit, and names a message that never will.
    """

    def __init__(self, kafka: KafkaSettings, topics: Sequence[str]) -> None:
        self._kafka, self._batch_bytes = kafka, batch_bytes(kafka, topics)
        self._knows_limits = kafka.embedded or all(topic_configs(kafka, topics).values())
        self._failures: list[tuple[KafkaError, Message]] = []
        self._opened = ExitStack()

    def deliver(self, batch: Batch) -> None:
        """Returns when the broker has all of it, or raises InputError."""
        if not batch.values:
            return
        sizes = np.fromiter(map(add, map(len, batch.keys), map(len, batch.values)), np.int64)
        if self._knows_limits and sizes.max() <= self._batch_bytes:
            for rows in _pieces(sizes + _RECORD_OVERHEAD, self._batch_bytes):
                self._produce(batch, rows)
        else:
            self._careful.deliver(list(map(Record, batch.names, repeat(batch.topic), *batch[2:])))
            self._careful.flush()

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def _careful(self) -> Sender:
        sender = Sender(self._kafka, self._batch_bytes, linger_ms=20)
        return self._opened.enter_context(closing(sender))

    @cached_property
    def _producer(self) -> Producer:
        # Each flush is one request for each partition, so none can pass one that is retried. Nor
        # does one wait for another, for which librdkafka would spin.
        ours = {
            "allow.auto.create.topics": self._kafka.embedded,
            "enable.idempotence": True,
            "message.timeout.ms": _RETRY_MS,
            "linger.ms": _RETRY_MS - 1,
            "batch.num.messages": 10**6,
            "batch.size": 10**9,
            "message.max.bytes": 10**9,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: self._failures.append((error, message)),
        }
        producer = Producer(librdkafka_config(self._kafka) | ours)
        self._opened.callback(producer.close)
        # After an interruption, closing would wait for a broker that may be gone.
        self._opened.callback(producer.purge)
        return producer

    def _produce(self, batch: Batch, rows: slice) -> None:
        producer, topic, names = self._producer, batch.topic, batch.names[rows]
        keys, values, partitions = batch.keys[rows], batch.values[rows], batch.partitions[rows]
        try:
            deque(map(producer.produce, repeat(topic), values, keys, partitions), 0)
            while producer.flush(_POLL_SECONDS):
                pass
        except KafkaException as error:
            raise InputError(f"cannot deliver to {topic}: {error.args[0].str()}") from None
        if self._failures:
            cause, first = self._failures[0]
            raise InputError(
                f"{len(self._failures):,} message(s) not delivered; the first was "
                f"{names[values.index(first.value())]} to {topic}: {_reason(cause)}"
            )


def _pieces(sizes: NDArray[np.int64], most: int) -> Iterator[slice]:
    """Consecutive runs whose sizes add up to at most `most`, or else single ones."""
    start, ends = 0, np.cumulative_sum(sizes, include_initial=True)
    while start < len(sizes):
        stop = max(int(ends.searchsorted(ends[start] + most, "right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def _reason(error: KafkaError) -> str:
    """The broker's errors as `Sender` words them. librdkafka's own have negative codes."""
    return str(for_code(error.code())()) if error.code() > 0 else error.str()

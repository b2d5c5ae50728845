"""Writes one partition's output without transactions, with producers that partitions share."""

import time
from collections import Counter, deque
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from flows.codecs.codec import Messages, Output
from flows.errors import JobError
from flows.kafka.producers import Pool, Producers
from flows.kafka.writer import Writer, produce_all
from flows.settings.tree import Settings

_FEW = 4
"""Of more decisions, a prompt producer would send the first alone, and the rest a trip later."""
_GATHER_SECONDS = 0.1
"""Between a partition's outcomes, as each request costs the job and the broker CPU."""


class PlainWriter(Writer):
    """It holds outcomes back until the decisions before them are delivered."""

    def __init__(
        self, settings: Settings, partition: int, ends: dict[str, int], producers: Producers
    ) -> None:
        super().__init__(settings, partition, ends)
        self._producers, self._delivered = producers, ends[self._topics.decisions]
        self._held: deque[tuple[int, Messages]] = deque()
        self._next_outcomes = 0.0
        self._carriers: dict[str, Producer] = {}
        """By topic with undelivered messages, their producer. Another could pass it."""
        self._awaited = Counter[str]()
        """By topic, how many reports have yet to come."""
        self._failure: str | None = None

    @property
    def busy(self) -> bool:
        return bool(self._held or self._carriers)

    def send(self, output: Output) -> None:
        if count := len(output.decisions.values):
            pool = self._producers.prompt if count <= _FEW else self._producers.lingering
            self._await_delivery(output.decisions.size)
            self._produce(pool, self._topics.decisions, output.decisions)
        self.send_to(self._topics.dead_letters, output.dead_letters)
        if output.outcomes.values:
            self._await_delivery(output.outcomes.size)
            self._held.append((self.end(self._topics.decisions), output.outcomes))

    def send_to(self, topic: str, messages: Messages, partition: int | None = None) -> None:
        if messages.values:
            self._await_delivery(messages.size)
            self._produce(self._producers.prompt, topic, messages, partition)

    def poll(self, seconds: float = 0) -> None:
        if seconds:
            self._release_outcomes()
        try:
            for topic in list(self._carriers):
                if (producer := self._carriers.get(topic)) is not None:
                    producer.poll(seconds)
        except KafkaException as error:
            self._fail("the output topics", error.args[0])
        if self._failure:
            raise JobError(self._failure)
        if self._held and time.monotonic() >= self._next_outcomes:
            self._release_outcomes()
        self._check_patience()

    def _release_outcomes(self) -> None:
        while self._held and self._held[0][0] <= self._delivered:
            if not self._carriers:
                self._last_delivery = time.monotonic()
            self._next_outcomes = time.monotonic() + _GATHER_SECONDS
            self._produce(self._producers.lingering, self._topics.outcomes, self._held.popleft()[1])

    def _produce(
        self, pool: Pool, topic: str, messages: Messages, partition: int | None = None
    ) -> None:
        last, partition = None, self._partition if partition is None else partition
        if topic in self._ends:
            self._ends[topic] += len(messages.values)
            last = self._ends[topic] - 1
        report = partial(self._on_delivery, topic, last, messages.size)
        try:
            if (producer := self._carriers.get(topic)) is None:
                producer = self._carriers[topic] = pool.least_busy()
            self._awaited[topic] += 1
            produce_all(producer, topic, partition, self._recoded(topic, messages), report)
        except KafkaException as error:
            self._fail(topic, error.args[0])
            self.poll()

    def _on_delivery(
        self,
        topic: str,
        expected: int | None,
        size: int,
        error: KafkaError | None,
        message: Message,
    ) -> None:
        self._last_delivery, offset = time.monotonic(), message.offset()
        self._undelivered_bytes -= size
        self._awaited[topic] -= 1
        if not self._awaited[topic]:
            del self._carriers[topic]
        if error:
            self._fail(topic, error)
        # A retry that the broker already had is acknowledged without an offset.
        elif expected is not None and offset is not None and 0 <= offset != expected:
            self._failure = self._failure or self._other_writer(topic)
        elif expected is not None and topic == self._topics.decisions:
            self._delivered = expected + 1

    def _fail(self, topic: str, error: KafkaError) -> None:
        self._failure = self._failure or self._undelivered(topic, error)

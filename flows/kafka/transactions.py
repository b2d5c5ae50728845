"""Writes one partition's output in transactions, so that a successor can fence the writer."""

import logging
import threading
import time
from collections import deque
from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from flows.codecs.codec import Messages, Output
from flows.errors import JobError
from flows.kafka.broker import Broker
from flows.kafka.config import transactional_config
from flows.kafka.consumer import REQUEST_SECONDS
from flows.kafka.writer import Writer, produce_all
from flows.settings.tree import Settings
from producers.messages.times import duration

_LASTING = (
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
)
"""Errors that a new producer would meet again."""

log = logging.getLogger(__name__)


class TransactionLostError(JobError):
    """The producer is of no more use: it was fenced, or its transaction has timed out."""


class _Batch(NamedTuple):
    topic: str
    partition: int
    messages: Messages


def fence(settings: Settings, partition: int, batch_bytes: int) -> Producer:
    """The partition's only producer from now on. An earlier one's open transaction is aborted."""
    name = f"boltzflow-{settings.topics.decisions}-{partition}"
    producer = Producer(transactional_config(settings.kafka, batch_bytes, name))
    deadline, attempts = time.monotonic() + duration(settings.job.broker_patience) / 1000, 0
    while True:
        try:
            # Without a connection, the search for the coordinator would sleep for half a second.
            producer.list_topics(settings.topics.decisions, REQUEST_SECONDS)
            producer.init_transactions(REQUEST_SECONDS)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            if error.code() in _LASTING or time.monotonic() > deadline:
                raise JobError(
                    f"cannot begin transactions as {name}, which a state in a bucket needs: "
                    f"{error.str()}; see Transactions in docs/object-storage.md"
                ) from None
            if error.fatal():
                raise TransactionLostError(error.str()) from None
            if (attempts := attempts + 1) == 2:
                log.warning("Partition %d waits for Kafka's transaction coordinator.", partition)
        else:
            return producer


class TransactionalWriter(Writer):
    """A thread commits all that has been sent since its last commit, while the partition decides.

    Markers take offsets, so the ends are known only after a `flush`.
    """

    def __init__(
        self, broker: Broker, partition: int, ends: dict[str, int], producer: Producer
    ) -> None:
        super().__init__(broker.settings, partition, ends)
        self._producer = producer
        self._broker, self._interval = broker, duration(broker.settings.job.commit_interval) / 1000
        self._queue = deque[_Batch]()
        """Each stays until it is committed."""
        self._changed, self._is_awaited, self._is_closed = threading.Condition(), False, False
        self._error: JobError | None = None
        threading.Thread(target=self._run, name=f"writer {partition}", daemon=True).start()

    @property
    def busy(self) -> bool:
        return bool(self._queue)

    def send(self, output: Output) -> None:
        """Outcomes need not wait for their decisions, as both are committed or neither."""
        topics = self._topics
        self.send_to(topics.decisions, output.decisions)
        self.send_to(topics.outcomes, output.outcomes)
        self.send_to(topics.dead_letters, output.dead_letters)

    def send_to(self, topic: str, messages: Messages, partition: int | None = None) -> None:
        if not messages.values:
            return
        partition = self._partition if partition is None else partition
        batch = _Batch(topic, partition, self._recoded(topic, messages))
        with self._changed:
            self._await_delivery(batch.messages.size)
            self._queue.append(batch)
            self._changed.notify_all()

    def poll(self, seconds: float = 0) -> None:
        if seconds:
            with self._changed:
                self._is_awaited = self.busy
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self.busy or self._error, seconds)
        if self._error:
            raise self._error
        self._check_patience()

    def close(self) -> None:
        """Whatever is not committed is given up."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            while batches := self._next_batches():
                began = time.monotonic()
                self._commit(batches)
                with self._changed:
                    for _ in batches:
                        self._undelivered_bytes -= self._queue.popleft().messages.size
                    self._last_delivery = time.monotonic()
                    self._is_awaited &= self.busy
                    self._changed.notify_all()
                    rest = began + self._interval - time.monotonic()
                    self._changed.wait_for(self._is_urgent, rest)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            if error.code() in _LASTING:
                self._error = JobError(self._undelivered("the output topics", error))
            else:
                self._error = TransactionLostError(error.str())
        except JobError as error:
            self._error = error
        finally:
            self._error = self._error or TransactionLostError("its writer has ended")
            self._producer.purge(blocking=False)
            del self._producer

    def _is_urgent(self) -> bool:
        return self._is_awaited or self._is_closed or self.congested

    def _next_batches(self) -> list[_Batch]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            return [] if self._is_closed else list(self._queue)

    def _commit(self, batches: list[_Batch]) -> None:
        counts, lasts = dict.fromkeys(self._ends, 0), dict[str, int | None]()
        self._producer.begin_transaction()
        for topic, partition, messages in batches:
            produce_all(self._producer, topic, partition, messages, partial(self._on_last, lasts))
            counts[topic] = counts.get(topic, 0) + len(messages.values)
        while not self._try_commit():
            if self._is_closed:
                raise TransactionLostError("its writer is closed")
        for topic in self._ends:
            if counts[topic]:
                self._ends[topic] = self._end_after(topic, counts[topic], lasts.get(topic))

    def _try_commit(self) -> bool:
        try:
            self._producer.commit_transaction(REQUEST_SECONDS)
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise
            return False
        return True

    def _on_last(
        self, lasts: dict[str, int | None], error: KafkaError | None, message: Message
    ) -> None:
        """An error also fails the commit."""
        lasts[message.topic() or ""] = None if error else message.offset()

    def _end_after(self, topic: str, count: int, last: int | None) -> int:
        """Past the transaction's marker."""
        start = self._ends[topic]
        if last == start + count - 1:
            return last + 2
        # A retry is acknowledged without an offset, and a marker can be written twice.
        end = self._broker.settled_end(topic, self._partition)
        if sum(map(len, self._broker.read(topic, self._partition, start, end))) > count:
            raise JobError(self._other_writer(topic))
        return self._broker.settled_end(topic, self._partition)

"""The events of `decide`, from the call until the broker has them."""

import logging
import threading
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from flows.client.calls import Call, Calls
from flows.client.route import Route
from producers.errors import InputError
from producers.kafka.sender import BACKLOG_BYTES, RETRY_SECONDS, too_large
from producers.kafka.topics import partition_of
from producers.messages.formats import MAX_MESSAGE_BYTES

_CALL_BYTES = 2500
"""What Python needs for a call, beside its event."""
_ANY_PARTITION = -1

log = logging.getLogger(__name__)


def open_producer(route: Route) -> Producer:
    ours = {
        "linger.ms": 0,
        "enable.idempotence": True,
        "message.timeout.ms": 1000 * RETRY_SECONDS,
        "partitioner": "murmur2_random",
        "batch.size": route.batch_bytes,
        "message.max.bytes": 2 * MAX_MESSAGE_BYTES,
    }
    return Producer(route.config(ours))


class Outbox:
    """Holds an event back until its answer cannot be missed. Thread-safe, and never waits to send.

    An event is sent even if its caller has given up, so that its label finds a decision.
    """

    def __init__(self, topic: str, calls: Calls) -> None:
        self._topic, self._calls = topic, calls
        self._changed = threading.Condition()
        self._producer: Producer | None = None
        self._partitions, self._bytes, self._is_closed = 0, 0, False
        self._held: list[Call] = []
        self._unsettled: set[Call] = set()
        self._lost, self._first_lost = 0, ""

    def send(self, call: Call) -> None:
        with self._changed:
            if self._is_closed or self._bytes > BACKLOG_BYTES:
                full = f"{BACKLOG_BYTES >> 20} MB of earlier events are not yet delivered"
                reason = "the client is closed" if self._is_closed else full
                call.settle(call.fallback("undelivered", reason))
                return
            self._bytes += len(call.event.value) + _CALL_BYTES
            self._unsettled.add(call)
            if self._partitions:
                self._produce(call)
            else:
                self._held.append(call)

    def use(self, producer: Producer | None, partitions: int, is_last: bool = False) -> None:
        """Answers are read on so many partitions. With none, only unwanted ones can be missed."""
        with self._changed:
            self._producer, self._partitions = producer, partitions
            if producer is not None:
                held, self._held = self._held, []
                for call in held:
                    if partitions or is_last or call.answer.done():
                        self._produce(call)
                    else:
                        self._held.append(call)

    def flush(self, seconds: float) -> None:
        """Raises for the lost events whose callers could not be told."""
        with self._changed:
            earlier = self._unsettled.copy()
            if not self._changed.wait_for(lambda: earlier.isdisjoint(self._unsettled), seconds):
                late = len(earlier & self._unsettled)
                raise InputError(f"{late:,} event(s) not delivered in {seconds:g} seconds")
            lost, self._lost = self._lost, 0
            if lost:
                raise InputError(
                    f"{lost:,} message(s) not delivered; the first was {self._first_lost}"
                )

    def abandon(self, reason: str, *, for_good: bool) -> None:
        """What the producer had is gone with it. What is held can wait for the next."""
        with self._changed:
            self._is_closed = for_good
            if for_good:
                self._held = []
            for call in self._unsettled.difference(self._held):
                self._settle(call, reason)

    def _produce(self, call: Call) -> None:
        assert self._producer is not None
        count, report = self._partitions, partial(self._reported, call)
        partition = partition_of(call.event.key, count) if count else _ANY_PARTITION
        try:
            self._producer.produce(self._topic, call.event.value, call.key, partition, report)
        except KafkaException as error:
            self._settle(call, error.args[0].str())

    def _reported(self, call: Call, error: KafkaError | None, record: Message) -> None:
        partition, offset = record.partition(), record.offset()
        if not error and partition is not None and offset is not None:
            self._calls.place(call, (partition, offset))
        failure = error.str() if error else None
        if error and error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            failure = too_large(len(call.event.value) + len(call.key))
        with self._changed:
            self._settle(call, failure)

    def _settle(self, call: Call, failure: str | None) -> None:
        self._unsettled.remove(call)
        self._bytes -= len(call.event.value) + _CALL_BYTES
        if failure and not call.settle(call.fallback("undelivered", failure)):
            if not self._lost:
                self._first_lost = f"{call.event.id} to {self._topic}: {failure}"
                log.warning("An event was lost after its timeout: %r", self._first_lost)
            self._lost += 1
        self._changed.notify_all()

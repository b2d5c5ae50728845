"""The client with which a service sends events and labels."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.util import Finalize
from typing import Any, Self

from numpy.typing import ArrayLike

from producers.errors import InputError
from producers.kafka.sender import BACKLOG_BYTES, Record, Sender
from producers.kafka.settings import KafkaSettings, TopicSettings
from producers.kafka.topics import batch_bytes, partition_counts
from producers.messages.building import Message, MessageBuilder
from producers.messages.formats import (
    DEFAULT_KEY,
)
from producers.messages.times import Time, duration

_TOPICS = TopicSettings()

log = logging.getLogger(__name__)


class Client:
    """Sends in the background; a failed delivery raises InputError from a later call.

    `boltzflow.Client` adds what needs the job's own messages: waiting for a decision.
    """

    def __init__(
        self,
        bootstrap_servers: str = "localhost:9092",
        *,
        events_topic: str = _TOPICS.events,
        labels_topic: str = _TOPICS.labels,
        shards: int = 1,
        **kafka: Any,
    ) -> None:
        self._build = MessageBuilder(shards)
        settings = KafkaSettings(bootstrap_servers=bootstrap_servers, **kafka)
        self._events, self._labels = events_topic, labels_topic
        counts = partition_counts(settings, (events_topic, labels_topic))
        for topic in (events_topic, labels_topic):
            if topic not in counts:
                raise InputError(f"Kafka has no topic {topic}: create it, or start the job first")
        self._kafka, self._batch_bytes = settings, batch_bytes(settings, counts)
        self._backlog, self._closed = 0, False
        # By process id: a fork copies no thread, and copies locks as they are held.
        self._senders: dict[int, Sender] = {}
        self._opening: dict[int, threading.Lock] = {}
        self._sender()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def event(
        self,
        id: str | int,
        features: ArrayLike | Mapping[str, Any] | None = None,
        *,
        scores: ArrayLike | None = None,
        key: str = DEFAULT_KEY,
        time: Time | None = None,
        context: str | int | None = None,
        baseline: str | int | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """Send features, in the models' order or by name, your own classifiers' scores, or both.

        `baseline` is the action that your present system took. `fields` are what cost formulas
        read, such as `{"amount": 12.5}`.
        """
        message = self._build.event(id, features, scores, key, time, context, baseline, fields)
        self._send(self._events, message)

    def label(
        self,
        id: str | int,
        label: str | int,
        *,
        key: str = DEFAULT_KEY,
        time: Time | None = None,
        cost: float | None = None,
        source: str | None = None,
    ) -> None:
        """Say what the event really was, or correct that. `time` is when it became known.

        `cost` is the real loss, and `source` is who says so, such as "chargeback".
        """
        self._send(self._labels, self._build.label(id, label, key, time, cost, source))

    def retract(
        self,
        id: str | int,
        *,
        key: str = DEFAULT_KEY,
        time: Time | None = None,
        source: str | None = None,
    ) -> None:
        """Withdraw the event's label."""
        self._send(self._labels, self._build.retraction(id, key, time, source))

    def cost(
        self, id: str | int, cost: float, *, key: str = DEFAULT_KEY, time: Time | None = None
    ) -> None:
        """With bandit feedback, say what the action taken cost."""
        self._send(self._labels, self._build.cost(id, cost, key, time))

    def flush(self) -> None:
        """Wait until the broker has everything sent so far."""
        self._backlog = 0
        if sender := self._senders.get(os.getpid()):
            sender.flush()

    def close(self) -> None:
        """Flush, and then disconnect."""
        self._closed = True
        if sender := self._senders.get(os.getpid()):
            sender.close()

    def _sender(self) -> Sender:
        if self._closed:
            raise InputError("the client is closed")
        if (process := os.getpid()) not in self._senders:
            with self._opening.setdefault(process, threading.Lock()):
                if process not in self._senders:
                    sender = Sender(self._kafka, self._batch_bytes, linger_ms=1)
                    seconds = duration(self._kafka.connect_timeout) / 1000
                    # Unlike atexit, this also runs when a child of multiprocessing ends. Its
                    # threads may go on sending, so only the client's own end closes the sender.
                    Finalize(self, finish, (sender.flush, seconds, process), exitpriority=0)
                    weakref.finalize(self, finish, sender.close, seconds, process).atexit = False
                    self._senders[process], self._backlog = sender, 0
        return self._senders[process]

    def _send(self, topic: str, message: Message) -> None:
        self._sender().send(Record(message.id, topic, message.key.encode(), message.value))
        # kafka-python's buffer has no bound of its own.
        self._backlog += len(message.value)
        if self._backlog > BACKLOG_BYTES:
            self.flush()


def finish(ending: Callable[[float], None], seconds: float, process: int) -> None:
    """No call is left that could raise a failure."""
    try:
        if process == os.getpid():
            ending(seconds)
    except InputError as error:
        log.warning("A client ended without close(), and lost messages: %r", str(error))

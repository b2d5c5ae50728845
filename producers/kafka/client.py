"""The client with which a service sends events and labels."""

import logging
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.util import Finalize
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from producers.errors import InputError
from producers.kafka.sender import Record, Sender
from producers.kafka.settings import KafkaSettings, TopicSettings
from producers.kafka.topics import batch_bytes, common_count, partition_counts
from producers.messages.formats import (
    DEFAULT_KEY,
    MAX_MESSAGE_BYTES,
    MAX_NAME_LENGTH,
    Event,
    Header,
    Label,
    binary_event,
    sharded_key,
)
from producers.messages.times import Time, duration, milliseconds

_TOPICS = TopicSettings()
_BACKLOG_BYTES = 32 * 2**20

log = logging.getLogger(__name__)


class Client:
    """Sends in the background; a failed delivery raises InputError from a later call.

        with Client("localhost:9092") as client:
            client.event("file-1", [0.3, 12.0, 7.5])
            client.label("file-1", 1)

    `kafka` takes the settings of the `[kafka]` table, such as `security_protocol`.
    An event and its label need the same `key` and the same number of `shards`.
    Threads may share a client. After a fork, each process sends only its own messages.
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
        if shards < 1:
            raise InputError(f"shards must be at least 1, not {shards}")
        settings = KafkaSettings(bootstrap_servers=bootstrap_servers, **kafka)
        self._events, self._labels, self._shards = events_topic, labels_topic, shards
        counts = partition_counts(settings, (events_topic, labels_topic))
        for topic in (events_topic, labels_topic):
            if topic not in counts:
                raise InputError(f"Kafka has no topic {topic}: create it, or start the job first")
        common_count(counts)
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
    ) -> None:
        """Send features, in the models' order or by name, or the scores of your own classifiers."""
        if (features is None) == (scores is None):
            raise InputError(f"event {id}: give either features or scores")
        fields = self._fields(id, key, time) | {"context": _plain(context)}
        try:
            if features is None:
                message = msgspec.json.encode(Event(**fields, scores=_plain(scores)))
            elif isinstance(features, Mapping):
                named = {name: _in_json(_plain(value)) for name, value in features.items()}
                encoded = msgspec.Raw(msgspec.json.encode(named))
                message = msgspec.json.encode(Event(**fields, features=encoded))
            else:
                row = np.asarray(features, dtype="<f4")
                if not row.ndim or not 0 < row.size == row.shape[-1]:
                    raise ValueError(f"features must be one row, not of shape {row.shape}")
                message = binary_event(Header(**fields), row.tobytes())
        except (TypeError, ValueError) as error:
            raise InputError(f"event {id}: {error}") from None
        self._send(self._events, fields, message)

    def label(
        self, id: str | int, label: str | int, *, key: str = DEFAULT_KEY, time: Time | None = None
    ) -> None:
        """Say what the event really was, or correct that. `time` is when it became known."""
        if not isinstance(label := _plain(label), str | int | float) or label != label:
            raise InputError(f"event {id}: a label is a name or a number, not {label!r}")
        self._feedback(self._fields(id, key, time), label=label)

    def retract(self, id: str | int, *, key: str = DEFAULT_KEY, time: Time | None = None) -> None:
        """Withdraw the event's label."""
        self._feedback(self._fields(id, key, time), retract=True)

    def cost(
        self, id: str | int, cost: float, *, key: str = DEFAULT_KEY, time: Time | None = None
    ) -> None:
        """With bandit feedback, say what the action taken cost."""
        if not math.isfinite(cost):
            raise InputError(f"event {id}: a cost must be finite, not {cost}")
        self._feedback(self._fields(id, key, time), cost=float(cost))

    def flush(self) -> None:
        """Wait until the broker has everything sent so far."""
        self._backlog = 0
        if sender := self._senders.get(os.getpid()):
            sender.flush()

    def close(self) -> None:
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
                    Finalize(self, _finish, (sender.flush, seconds, process), exitpriority=0)
                    weakref.finalize(self, _finish, sender.close, seconds, process).atexit = False
                    self._senders[process], self._backlog = sender, 0
        return self._senders[process]

    def _fields(self, id: str | int, key: str, time: Time | None) -> dict[str, Any]:
        name = _name("id", id)
        return {
            "id": name,
            "key": _name("key", sharded_key(_name("key", key), name, self._shards)),
            "time": None if time is None else milliseconds(time),
        }

    def _feedback(self, fields: dict[str, Any], **content: Any) -> None:
        self._send(self._labels, fields, msgspec.json.encode(Label(**fields, **content)))

    def _send(self, topic: str, fields: dict[str, Any], message: bytes) -> None:
        name = fields["id"]
        if len(message) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"event {name}: {len(message):,} bytes, but the limit is {MAX_MESSAGE_BYTES:,}"
            )
        self._sender().send(Record(name, topic, fields["key"].encode(), message))
        # kafka-python's buffer has no bound of its own.
        self._backlog += len(message)
        if self._backlog > _BACKLOG_BYTES:
            self.flush()


def _finish(ending: Callable[[float], None], seconds: float, process: int) -> None:
    """No call is left that could raise a failure."""
    try:
        if process == os.getpid():
            ending(seconds)
    except InputError as error:
        log.warning("A client ended without close(), and lost messages: %r", str(error))


def _name(what: str, value: str | int) -> str:
    text = str(value)
    # A lone surrogate, as in a file name that is not UTF-8, cannot be sent.
    sendable = text.encode(errors="replace").decode() == text
    if (
        type(_plain(value)) not in (str, int)
        or not sendable
        or not 0 < len(text) <= MAX_NAME_LENGTH
    ):
        raise InputError(
            f"{what} {value!r:.60} must be a whole number, or Unicode text "
            f"of 1 to {MAX_NAME_LENGTH:,} characters"
        )
    return text


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers as Python's."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _in_json(value: Any) -> Any:
    """JSON would turn an infinity into null, which means missing."""
    if isinstance(value, float) and math.isinf(value):
        return math.copysign(sys.float_info.max, value)
    return value

"""`boltzflow.Client`."""

import asyncio
import logging
import math
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic
from typing import Any

import msgspec
from numpy.typing import ArrayLike

from flows.client.answers import load_formats
from flows.client.calls import Call, Fallback
from flows.client.line import Line
from flows.client.route import Route
from flows.messages import Decision
from flows.settings.registry import RegistrySettings
from producers.errors import InputError
from producers.kafka import client
from producers.kafka.sender import FLUSH_SECONDS
from producers.kafka.settings import TopicSettings
from producers.messages.building import Features, Message
from producers.messages.formats import DEFAULT_KEY
from producers.messages.times import Time

_TOPICS = TopicSettings()
_WARNING_SECONDS = 60

log = logging.getLogger(__name__)


class Client(client.Client):
    """Sends events and labels to the running job, and can wait for an event's decision.

        with Client("localhost:9092") as client:
            decision = client.decide("tx-1", [0.3, 12.0, 7.5], timeout=0.05, fallback="allow")
            client.label("tx-1", 1)

    `kafka` takes the settings of the `[kafka]` table, such as `security_protocol` or `properties`,
    and `schema_registry` is a dict of that table, for a job whose decisions have a schema.
    An event and its label need the same `key` and the same number of `shards`.

    All but `decide` send in the background; a failed delivery raises InputError from a later call.
    Threads may share a client. After a fork, each process has connections of its own.
    """

    def __init__(
        self,
        bootstrap_servers: str = "localhost:9092",
        *,
        events_topic: str = _TOPICS.events,
        labels_topic: str = _TOPICS.labels,
        decisions_topic: str = _TOPICS.decisions,
        dead_letters_topic: str | None = _TOPICS.dead_letters,
        shards: int = 1,
        schema_registry: Mapping[str, Any] | None = None,
        **kafka: Any,
    ) -> None:
        registry = _registry(schema_registry)
        topics = {"events_topic": events_topic, "labels_topic": labels_topic}
        super().__init__(bootstrap_servers, shards=shards, **topics, **kafka)
        outputs = decisions_topic, dead_letters_topic
        self._route = Route(self._kafka, events_topic, *outputs, registry, self._batch_bytes)
        # By process id, as the senders are. A sender that connects must not hold up a call.
        self._lines: dict[int, Line] = {}
        self._dialling: dict[int, threading.Lock] = {}
        self._fallbacks, self._quiet_until = 0, 0.0

    def decide(
        self,
        id: str | int,
        features: Features | None = None,
        *,
        timeout: float = 1.0,
        fallback: str | None = None,
        scores: ArrayLike | None = None,
        key: str = DEFAULT_KEY,
        time: Time | None = None,
        context: str | int | None = None,
        baseline: str | int | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Decision | Fallback:
        """Send an event, as `event` does, and return the job's decision within `timeout` seconds.

        Otherwise it returns a `Fallback`, whose `action` is `fallback`. The job may then still
        decide, and records its own action as taken. Trouble with Kafka or the job never raises.
        """
        deadline = _deadline(timeout)
        event = self._build.event(id, features, scores, key, time, context, baseline, fields)
        with self._calling(event, fallback) as call, suppress(TimeoutError):
            call.answer.result(deadline - monotonic())
        return self._noted(call.answer.result())

    async def decide_async(
        self,
        id: str | int,
        features: Features | None = None,
        *,
        timeout: float = 1.0,
        fallback: str | None = None,
        scores: ArrayLike | None = None,
        key: str = DEFAULT_KEY,
        time: Time | None = None,
        context: str | int | None = None,
        baseline: str | int | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Decision | Fallback:
        """`decide` for asyncio. It never blocks the loop. If cancelled, the event is still sent."""
        deadline = _deadline(timeout)
        event = self._build.event(id, features, scores, key, time, context, baseline, fields)
        with self._calling(event, fallback) as call:
            await asyncio.wait([asyncio.wrap_future(call.answer)], timeout=deadline - monotonic())
        return self._noted(call.answer.result())

    def connect(self) -> None:
        """Get this process ready, so that no call spends its time on connecting.

        Raises `InputError` if the job's answers cannot be read within `connect_timeout`.
        """
        line = self._line()
        self._sender()
        line.wait_until_ready()

    def flush(self) -> None:
        """Wait until the broker has everything sent so far."""
        super().flush()
        if line := self._lines.get(os.getpid()):
            line.outbox.flush(FLUSH_SECONDS)

    def close(self) -> None:
        """Flush, and then disconnect."""
        with ExitStack() as stack:
            stack.callback(super().close)
            with self._dialling.setdefault(process := os.getpid(), threading.Lock()):
                self._closed = True
            if line := self._lines.get(process):
                line.close()

    def _line(self) -> Line:
        with self._dialling.setdefault(process := os.getpid(), threading.Lock()):
            if self._closed:
                raise InputError("the client is closed")
            if process not in self._lines:
                line = self._lines[process] = Line(self._route)
                weakref.finalize(self, line.let_go, process).atexit = False
            return self._lines[process]

    @contextmanager
    def _calling(self, event: Message, fallback: str | None) -> Iterator[Call]:
        """Afterwards the call has an answer, and nothing waits for another."""
        line, call = self._line(), Call(event, fallback)
        line.calls.add(call)
        try:
            line.outbox.send(call)
            yield call
        finally:
            if not call.answer.done():
                call.settle(call.fallback("timeout", line.why_late(call)))
            line.calls.remove(call)

    def _noted(self, answer: Decision | Fallback) -> Decision | Fallback:
        if isinstance(answer, Fallback):
            self._fallbacks += 1
            if (now := monotonic()) >= self._quiet_until:
                self._quiet_until = now + _WARNING_SECONDS
                log.warning(
                    "%d call(s) of decide have fallen back so far; the last, for %r: %r",
                    *(self._fallbacks, answer.id, answer.reason),
                )
        return answer


def _deadline(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not 0 <= timeout < math.inf:
        raise InputError(f"timeout must be a number of seconds, such as 0.05, not {timeout!r:.60}")
    return monotonic() + min(timeout, threading.TIMEOUT_MAX / 2)


def _registry(table: Mapping[str, Any] | None) -> RegistrySettings | None:
    if table is None:
        return None
    try:
        registry = msgspec.convert(table, RegistrySettings)
    except msgspec.ValidationError as error:
        raise InputError(f"schema_registry: {error}") from None
    load_formats()
    return registry if registry.url else None

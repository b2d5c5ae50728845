"""One process's connections for `decide`. Only its own threads ever wait for Kafka."""

import ctypes
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.util import Finalize
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException, Producer

from flows.client.answers import AnswerReader
from flows.client.calls import Call, Calls
from flows.client.outbox import Outbox, open_producer
from flows.client.route import Route
from producers.errors import InputError
from producers.kafka.client import finish
from producers.kafka.sender import FLUSH_SECONDS
from producers.messages.times import duration

GROWTH_SECONDS = 30.0
"""Between looks at the topics' partition counts."""
_RETRY_SECONDS = 0.25
_POLL_SECONDS = 0.2
"""It only bounds how long closing takes: a message ends the wait at once."""
_CONNECTING = "the client is still connecting"

log = logging.getLogger(__name__)


class Line:
    """Connects in the background, follows added partitions, and starts over after a fatal error."""

    def __init__(self, route: Route) -> None:
        self._route, self._seconds = route, duration(route.kafka.connect_timeout) / 1000
        self.calls = Calls()
        self.outbox = Outbox(route.events, self.calls)
        self._reader: AnswerReader | None = None
        self._trouble = _CONNECTING
        self._is_closing, self._fatal = False, ""
        self._ready, self._woken = threading.Event(), threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="boltzflow-client", daemon=True)
        ending = self.outbox.flush, self._seconds, os.getpid()
        # Unlike atexit, this also runs when a child of multiprocessing ends.
        self._at_exit = Finalize(None, finish, ending, exitpriority=0)
        self._keeper.start()

    def wait_until_ready(self) -> None:
        if not self._ready.wait(self._seconds):
            raise InputError(f"cannot read decisions: {self._trouble}")

    def why_late(self, call: Call) -> str:
        if not (reader := self._reader) or not self._ready.is_set():
            return self._trouble
        if not call.place:
            return "Kafka has not acknowledged the event"
        return reader.trouble or "Kafka has the event, but the job has not answered"

    def close(self) -> None:
        try:
            self.outbox.flush(FLUSH_SECONDS)
        finally:
            self._at_exit.cancel()
            self._is_closing = True
            self._woken.set()
            self._keeper.join()

    def let_go(self, process: int) -> None:
        """For the garbage collector, which can run in any thread and so must not wait."""
        if process == os.getpid():
            self._is_closing = True
            self._woken.set()

    def _keep(self) -> None:
        while not self._is_closing:
            try:
                self._run()
            except Exception as error:
                self._fatal = f"{type(error).__name__}: {error}"
            if self._fatal:
                if self._trouble != self._fatal:
                    log.warning("The client connects again, after this: %r", self._fatal)
                self.outbox.abandon(self._fatal, for_good=False)
                self._trouble, self._fatal = self._fatal, ""
                self._sleep(_RETRY_SECONDS)
        self.outbox.abandon("the client was closed", for_good=True)
        for call in self.calls.all():
            call.settle(call.fallback("timeout", "the client was closed meanwhile"))
        self._at_exit.cancel()

    def _run(self) -> None:
        ended = threading.Event()
        with ExitStack() as stack:
            producer = stack.enter_context(_owned(open_producer(self._route)))
            stack.callback(producer.purge)
            reader = stack.enter_context(_owned(AnswerReader(self._route, self.calls)))
            self._reader = reader
            stack.enter_context(self._repeating(producer.poll, "reports", ended))
            stack.callback(self._ready.clear)
            stack.callback(self.outbox.use, None, 0)
            while not self._fatal:
                self._look(producer, reader)
                self.outbox.use(producer, partitions := reader.partitions)
                if partitions and not self._ready.is_set():
                    stack.enter_context(self._repeating(reader.read, "answers", ended))
                    self._ready.set()
                self._sleep(GROWTH_SECONDS if partitions >= reader.wanted > 0 else _RETRY_SECONDS)
                if self._is_closing:
                    self.outbox.use(producer, reader.partitions, is_last=True)
                    # For a client that was dropped without `close`, this flushes.
                    self._at_exit()
                    return

    def _look(self, producer: Producer, reader: AnswerReader) -> None:
        """The events' topic grows before the job's own do, so the least count is the safe one."""
        try:
            topics = self._route.events, *self._route.outputs
            reader.wanted = min(self._count(producer, one) for one in topics)
            if not reader.partitions:
                reader.begin(reader.wanted, self._seconds)
        except InputError as error:
            self._trouble = str(error)
        except KafkaException as error:
            self._trouble = f"Kafka does not answer ({error.args[0].name()})"

    def _count(self, producer: Producer, topic: str) -> int:
        found = producer.list_topics(topic, self._seconds).topics[topic]
        if found.error and found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise InputError(f"Kafka has no topic {topic}: check its name, or start the job first")
        if found.error:
            raise InputError(f"cannot look up the topic {topic}: {found.error.str()}")
        return len(found.partitions)

    def _sleep(self, seconds: float) -> None:
        if not self._is_closing and not self._fatal:
            self._woken.wait(seconds)
        self._woken.clear()

    @contextmanager
    def _repeating(
        self, poll: Callable[[float], object], name: str, ended: threading.Event
    ) -> Iterator[None]:
        def repeat() -> None:
            try:
                while not ended.is_set():
                    poll(_POLL_SECONDS)
            except Exception as error:
                self._fatal = f"{type(error).__name__}: {error}"
                self._woken.set()

        thread = threading.Thread(target=repeat, name=f"boltzflow-{name}", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


Handle = TypeVar("Handle", Producer, AnswerReader)
_handles: dict[int, Producer | AnswerReader] = {}


@contextmanager
def _owned(handle: Handle) -> Iterator[Handle]:
    _handles[id(handle)] = handle
    try:
        with closing(handle):
            yield handle
    finally:
        del _handles[id(handle)]


def _disown() -> None:
    """A child must never free its parent's handles, even at its exit: librdkafka would wait for
    threads that the child lacks."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_handles.copy()))
    _handles.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)

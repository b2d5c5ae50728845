"""Writes one partition of the output topics, and notices if anything else does."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from itertools import repeat

from confluent_kafka import KafkaError, Producer

from flows.codecs.codec import Messages, Output
from flows.codecs.schemas.output import output_writers
from flows.errors import JobError
from flows.settings.tree import Settings
from producers.messages.times import duration

_MOST_UNDELIVERED_BYTES = 32 << 20
_STALLED_SECONDS = 1.0


class Writer(ABC):
    """Produces one partition's decisions, outcomes and dead letters, and tracks their delivery.

    No outcome is on its topic before the decisions that precede it. After a crash an undelivered
    decision may be made differently, and its outcome would contradict it.
    """

    def __init__(self, settings: Settings, partition: int, ends: dict[str, int]) -> None:
        """`ends` has the end offsets of the topics that no one else may write to."""
        self._topics, self._partition = settings.topics, partition
        self._patience = duration(settings.job.broker_patience) / 1000
        self._ends, self._recoders = dict(ends), output_writers(settings)
        self._undelivered_bytes = 0
        self._last_delivery = time.monotonic()

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether anything that was sent is undelivered, as of the last `poll`."""

    @abstractmethod
    def send(self, output: Output) -> None: ...

    @abstractmethod
    def send_to(self, topic: str, messages: Messages, partition: int | None = None) -> None: ...

    @abstractmethod
    def poll(self, seconds: float = 0) -> None:
        """Raises any failure. With `seconds`, it hurries, and waits that long for a delivery."""

    def close(self) -> None:  # noqa: B027
        """Flush first, or what is undelivered may be lost."""

    def end(self, topic: str) -> int:
        """With all that was sent, as long as that is flushed."""
        return self._ends[topic]

    @property
    def congested(self) -> bool:
        return self._undelivered_bytes > _MOST_UNDELIVERED_BYTES

    @property
    def stalled(self) -> bool:
        return self.busy and time.monotonic() - self._last_delivery > _STALLED_SECONDS

    def flush(self) -> None:
        self.poll()
        while self.busy:
            self.poll(0.05)

    def _check_patience(self) -> None:
        if self.busy and time.monotonic() - self._last_delivery > self._patience:
            raise JobError(
                f"Kafka took no output of partition {self._partition} within job.broker_patience; "
                "start the job again once the broker is healthy, and nothing will be lost"
            )

    def _await_delivery(self, size: int) -> None:
        if not self.busy:
            self._last_delivery = time.monotonic()
        self._undelivered_bytes += size

    def _recoded(self, topic: str, messages: Messages) -> Messages:
        recode = self._recoders.get(topic)
        return messages._replace(values=list(map(recode, messages.values))) if recode else messages

    def _other_writer(self, topic: str) -> str:
        return (
            f"something else writes to partition {self._partition} of {topic}, such as a "
            "second copy of the job; stop it, then start this one with --take-over"
        )

    def _undelivered(self, topic: str, error: KafkaError) -> str:
        return (
            f"cannot deliver to partition {self._partition} of {topic}: {error.str()}; "
            "fix that and start the job again, and nothing will be lost unless a topic was deleted"
        )


def produce_all(
    producer: Producer, topic: str, partition: int, messages: Messages, report: Callable[..., None]
) -> None:
    """Delivery leaves no gaps, so the last message's report covers them all."""
    (keys, values, headers), produce = messages, producer.produce
    if headers:
        for value, key, own in zip(values[:-1], keys, headers, strict=False):
            produce(topic, value, key, partition, headers=own)
    elif len(values) > 1:
        deque(map(produce, repeat(topic), values[:-1], keys, repeat(partition)), 0)
    own = headers[-1] if headers else None
    produce(topic, values[-1], keys[-1], partition, on_delivery=report, headers=own)

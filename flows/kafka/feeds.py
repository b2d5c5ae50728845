"""Where a `Reader` gets its messages: from a client of its own, or from one that it shares."""

from abc import ABC, abstractmethod

from confluent_kafka import Message, TopicPartition

from flows.kafka.config import FETCH_WAIT
from flows.kafka.consumer import AssignedConsumer, Partition
from flows.kafka.fetch_size import FetchSize
from producers.kafka.settings import KafkaSettings

_SIZING_MILLISECONDS = 1000


class Feed(ABC):
    """One partition's messages from some offset on, in order and without a gap."""

    @property
    @abstractmethod
    def next(self) -> int:
        """Everything below this offset has been returned."""

    @property
    @abstractmethod
    def high(self) -> int:
        """The partition's end at the last fetch; negative before the first."""

    @abstractmethod
    def has_reached(self, high: int) -> bool:
        """Whether it is at the end, given what `high` was a moment ago."""

    @abstractmethod
    def poll(self, most: int, seconds: float) -> list[Message]:
        """What has arrived. If nothing has, it waits up to `seconds`. Raises FetchError."""

    @abstractmethod
    def passed(self) -> int:
        """`next`, or past the transaction markers that follow."""

    @abstractmethod
    def close(self) -> None:
        """It still knows where it stood, and can be closed again."""


class OwnFeed(Feed):
    """A client for one partition. It fetches as much as suits that, and only as it is read."""

    def __init__(
        self, kafka: KafkaSettings, where: Partition, start: int, wait: int = FETCH_WAIT
    ) -> None:
        self._wait = wait
        self._kafka, self._where, self._asked = kafka, where, TopicPartition(*where)
        self._last_high: int | None = None
        self.is_light = False
        """Whether it has lately kept up with so little that small fetches would do."""
        self._connect(FetchSize(), start)

    @property
    def next(self) -> int:
        return self._consumer.next

    @property
    def high(self) -> int:
        if self._last_high is not None:
            return self._last_high
        return self._consumer.known_end(self._asked)

    def has_reached(self, high: int) -> bool:
        return self._consumer.has_reached(high)

    def poll(self, most: int, seconds: float) -> list[Message]:
        if self.size.has_statistics:
            behind = not self.has_reached(self.high)
            self.is_light = self.size.is_light and not behind
            if size := self.size.better(behind):
                self._consumer.close()
                self._connect(FetchSize(size), self.next)
        return self._consumer.poll(most, seconds)

    def passed(self) -> int:
        if self._last_high is not None:
            return self.next
        return max(self.next, self._consumer.position(self._asked))

    def close(self) -> None:
        if self._last_high is None:
            self._last_high = self.high
            self._consumer.close()

    def _connect(self, size: FetchSize, start: int) -> None:
        sizing = {
            "max.partition.fetch.bytes": size.bytes,
            "stats_cb": size.on_statistics,
            "statistics.interval.ms": _SIZING_MILLISECONDS,
        }
        self.size, self._consumer = size, AssignedConsumer(self._kafka, sizing, self._wait)
        self._consumer.assign({self._where: start})

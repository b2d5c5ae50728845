"""How the job reads its input: one partition at a time, and never skipping a message."""

from confluent_kafka import KafkaError, Message, TopicPartition

from flows.errors import JobError
from flows.kafka.consumer import AssignedConsumer, FetchError, Partition, offset_of
from flows.kafka.fetch_size import FetchSize
from producers.kafka.settings import KafkaSettings

_SIZING_MILLISECONDS = 1000
_GONE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE


class Reader:
    """Reads one partition from `start` up to `end`, and fails if an offset has been deleted.

    It has a client of its own, so that a partition that is not being read holds up no other.
    It waits out retriable errors without limit: `Broker` stops the job if an outage lasts.
    """

    def __init__(
        self, kafka: KafkaSettings, topic: str, partition: int, start: int, end: int | None = None
    ) -> None:
        self.topic, self.partition, self.end = topic, partition, end
        self._kafka, self._where = kafka, TopicPartition(topic, partition)
        self._unread: list[Message] = []
        self._connect(FetchSize(), start)

    @property
    def next(self) -> int:
        """Everything below this offset has been returned."""
        return offset_of(self._unread[0]) if self._unread else self._consumer.next

    @property
    def high(self) -> int:
        """The partition's end at the last fetch; negative before the first."""
        return self._consumer.known_end(self._where)

    @property
    def at_end(self) -> bool:
        return self.has_reached(self.high)

    def has_reached(self, high: int) -> bool:
        """Whether it is at the end, given what `high` was a moment ago."""
        if self._unread:
            return False
        if self.end is not None:
            return self.next >= self.end
        # The broker reports the end only after a fetch has come back empty.
        return self._consumer.reported_end or 0 <= high <= self.next

    def fetch(self, most: int, seconds: float = 0) -> list[Message]:
        """What has arrived. With `seconds`, it waits that long for a first message."""
        messages, self._unread = self._unread, []
        return messages or self._poll(most, seconds)

    def unread(self, messages: list[Message]) -> None:
        """Take back the last that it returned."""
        self._unread = messages + self._unread

    def timestamp_of(self, message: Message) -> int:
        return message.timestamp()[1]

    def passed(self) -> int:
        """The offset to resume from: past all that was returned, and any transaction markers."""
        (position,) = self._consumer.client.position([self._where])
        offset = self.next if self._unread else max(self.next, position.offset)
        return offset if self.end is None else min(offset, self.end)

    def close(self) -> None:
        self._consumer.close()

    def _poll(self, most: int, seconds: float) -> list[Message]:
        if self.end is not None and self.next >= self.end:
            return []
        if self._size.has_statistics and (size := self._size.better(behind=not self.at_end)):
            self._consumer.close()
            self._connect(FetchSize(size), self.next)
        try:
            messages = self._consumer.poll(most, seconds)
        except FetchError as failure:
            raise JobError(self._explain(failure.error)) from None
        if self.end is not None and self.next > self.end:
            return [message for message in messages if offset_of(message) < self.end]
        return messages

    def _connect(self, size: FetchSize, start: int) -> None:
        sizing = {
            "max.partition.fetch.bytes": size.bytes,
            "stats_cb": size.on_statistics,
            "statistics.interval.ms": _SIZING_MILLISECONDS,
        }
        self._size, self._consumer = size, AssignedConsumer(self._kafka, sizing)
        self._consumer.assign({Partition(self.topic, self.partition): start})

    def _explain(self, error: KafkaError) -> str:
        where = f"partition {self.partition} of {self.topic}"
        if error.code() not in _GONE:
            return f"cannot read {where}: {error.str()}"
        return (
            f"{where} no longer has offset {self.next:,}: retention has passed it, or the "
            f"topic has lost records or was made anew; {skip_advice(self.partition)}"
        )


def skip_advice(partition: int | None = None) -> str:
    flag = "" if partition is None else f" --partition {partition}"
    return (
        f"`boltzflow state skip{flag}` accepts the loss and lets the job go on (give it the job's "
        "--state, --config and --brokers)"
    )

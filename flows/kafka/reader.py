"""Reads one partition of one topic, and never skips a message."""

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from flows.errors import JobError
from flows.kafka.config import consumer_config
from flows.kafka.fetch_size import FetchSize
from flows.kafka.passing import PASSING
from producers.kafka.settings import KafkaSettings

_SIZING_MILLISECONDS = 1000
_GONE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE


class Reader:
    """A client of its own, so that a partition that is not read holds up no other."""

    def __init__(
        self, kafka: KafkaSettings, topic: str, partition: int, start: int, end: int | None = None
    ) -> None:
        self.topic, self.partition, self.end = topic, partition, end
        self.next = start
        """All below this offset has been returned."""
        self._kafka, self._place = kafka, TopicPartition(topic, partition)
        self._connect(FetchSize())

    @property
    def high(self) -> int:
        """The partition's end at the last fetch; negative before the first."""
        return self._consumer.get_watermark_offsets(self._place, cached=True)[1]

    @property
    def at_end(self) -> bool:
        return self.has_reached(self.high)

    def has_reached(self, high: int) -> bool:
        """Whether it is at the end, given what `high` was a moment ago."""
        if self.end is not None:
            return self.next >= self.end
        # The report of the end comes only after a fetch has waited in vain.
        return self._reported_end or 0 <= high <= self.next

    def fetch(self, most: int, seconds: float = 0) -> list[Message]:
        """What has arrived. With `seconds`, it waits that long for a first message."""
        if self.end is not None and self.next >= self.end:
            return []
        if self._size.has_news and (size := self._size.better(behind=not self.at_end)):
            self._consumer.close()
            self._connect(FetchSize(size))
        fetched = self._consumer.consume(most, 0)
        if not fetched and seconds:
            fetched = self._consumer.consume(1, seconds)
        if not fetched:
            return fetched
        messages = fetched
        if any(map(Message.error, fetched)):
            messages = [message for message in fetched if self._is_content(message)]
        if messages:
            self.next = max(self.next, offset_of(messages[-1]) + 1)
            self._reported_end &= messages[-1] is not fetched[-1]
        if self.end is not None and self.next > self.end:
            return [message for message in messages if offset_of(message) < self.end]
        return messages

    def passed(self) -> int:
        """Where to go on after all that was returned: past any transaction markers behind it."""
        (place,) = self._consumer.position([self._place])
        offset = max(self.next, place.offset)
        return offset if self.end is None else min(offset, self.end)

    def close(self) -> None:
        self._consumer.close()

    def _connect(self, size: FetchSize) -> None:
        self._size, self._reported_end = size, False
        sizing = {"max.partition.fetch.bytes": size.bytes, "stats_cb": size.on_statistics}
        sizing["statistics.interval.ms"] = _SIZING_MILLISECONDS
        self._consumer = Consumer(consumer_config(self._kafka) | sizing)
        self._consumer.assign([TopicPartition(self.topic, self.partition, self.next)])

    def _is_content(self, message: Message) -> bool:
        if not (error := message.error()):
            return True
        where = f"partition {self.partition} of {self.topic}"
        if error.code() == KafkaError._PARTITION_EOF:
            # Past the last message, if a transaction's marker follows that.
            self.next, self._reported_end = max(self.next, offset_of(message)), True
        elif error.code() in _GONE:
            raise JobError(
                f"{where} no longer has offset {self.next:,}: retention has passed it, or the "
                f"topic has lost records or was made anew; {skip_advice(self.partition)}"
            )
        # The watcher stops the job if a passing error lasts.
        elif error.code() not in PASSING:
            raise JobError(f"cannot read {where}: {error.str()}")
        return False


def skip_advice(partition: int | None = None) -> str:
    flag = "" if partition is None else f" --partition {partition}"
    return (
        f"`boltzflow state skip{flag}` accepts the loss and lets the job go on (give it the job's "
        "--state, --config and --brokers)"
    )


def offset_of(message: Message) -> int:
    return message.offset() or 0

"""How the job reads its input: one partition at a time, and never skipping a message."""

from confluent_kafka import KafkaError, Message

from flows.errors import JobError
from flows.kafka.config import FETCH_WAIT
from flows.kafka.consumer import FetchError, Partition, offset_of
from flows.kafka.feeds import Feed, OwnFeed
from flows.kafka.inbox import Mailbox
from flows.kafka.switching import SwitchingFeed
from producers.kafka.settings import KafkaSettings

_GONE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE


class Reader:
    """Reads one partition from `start` up to `end`, and fails if an offset has been deleted.

    A partition that is not being read holds up no other, and takes a bounded amount of memory.
    It waits out retriable errors without limit: `Broker` stops the job if an outage lasts.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        topic: str,
        partition: int,
        start: int,
        end: int | None = None,
        mailbox: Mailbox | None = None,
        wait: int = FETCH_WAIT,
    ) -> None:
        """Without a `mailbox`, it has a client of its own, whose fetches `wait`."""
        self.topic, self.partition, self.end = topic, partition, end
        self._unread: list[Message] = []
        where = Partition(topic, partition)
        self._feed: Feed = (
            SwitchingFeed(mailbox, where, start, end)
            if mailbox
            else OwnFeed(kafka, where, start, wait)
        )

    @property
    def next(self) -> int:
        """Everything below this offset has been returned."""
        return offset_of(self._unread[0]) if self._unread else self._feed.next

    @property
    def high(self) -> int:
        """The partition's end at the last fetch; negative before the first."""
        return self._feed.high

    @property
    def at_end(self) -> bool:
        return self.has_reached(self.high)

    def has_reached(self, high: int) -> bool:
        """Whether it is at the end, given what `high` was a moment ago."""
        if self._unread:
            return False
        if self.end is not None:
            return self._feed.next >= self.end
        return self._feed.has_reached(high)

    def fetch(self, most: int, seconds: float = 0) -> list[Message]:
        """What has arrived. With `seconds`, it waits that long for a first message."""
        messages, self._unread = self._unread, []
        return messages or self._poll(most, seconds)

    def unread(self, messages: list[Message]) -> None:
        """Take back the last that it returned."""
        self._unread = messages + self._unread

    def timestamps_of(self, messages: list[Message]) -> list[int]:
        return [message.timestamp()[1] for message in messages]

    def passed(self) -> int:
        """The offset to resume from: past all that was returned, and any transaction markers."""
        offset = self.next if self._unread else self._feed.passed()
        return offset if self.end is None else min(offset, self.end)

    def close(self) -> None:
        self._feed.close()

    def _poll(self, most: int, seconds: float) -> list[Message]:
        if self.end is not None and self.next >= self.end:
            return []
        try:
            messages = self._feed.poll(most, seconds)
        except FetchError as failure:
            raise JobError(self._explain(failure.error)) from None
        if self.end is not None and self.next >= self.end:
            self._feed.close()
            return [message for message in messages if offset_of(message) < self.end]
        return messages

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

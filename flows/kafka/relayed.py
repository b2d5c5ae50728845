"""The relay topic, which has the labels of all topics in one partition, in order of time.

A record with a key is a label in our own format, and the key says where it came from. One without
is a `Mark`, which follows each batch.
"""

from itertools import zip_longest
from typing import NamedTuple

import msgspec
from confluent_kafka import Message

from flows.codecs.outputs import OutputDecoder
from flows.errors import JobError
from flows.kafka.consumer import offset_of
from flows.kafka.inbox import Mailbox
from flows.kafka.reader import Reader, skip_advice
from flows.state.position import SourceOffsets
from producers.kafka.settings import KafkaSettings

_FOREIGN = (
    "something else has written to the relay topic; stop it, name a new one in relay.topic, and "
    + skip_advice()
)


class Mark(msgspec.Struct):
    """How far the relay had come."""

    sources: SourceOffsets
    caught_up: bool
    """It knew of no more labels."""


class Origin(NamedTuple):
    """The record that a label was relayed from."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    """It travels in the key, since retention would delete a record with an old one at once."""

    @property
    def key(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def of(cls, key: bytes) -> "Origin":
        try:
            topic, partition, offset, timestamp = key.decode().split(":")
            return cls(topic, int(partition), int(offset), int(timestamp))
        except ValueError:
            raise JobError(_FOREIGN) from None


MARKS = OutputDecoder(Mark)


class RelayStart(NamedTuple):
    """Where the relay topic and the topics of labels ended when this process started."""

    offset: int
    label_ends: SourceOffsets

    def is_caught_up_by(self, record: Message) -> bool:
        """An earlier mark counts if no label has come since: the relay's process may be another,
        which then has no reason to write."""
        if record.key() or not (mark := MARKS.one(record.value())) or not mark.caught_up:
            return False
        return offset_of(record) >= self.offset or all(
            reached >= end
            for topic, ends in self.label_ends.items()
            for reached, end in zip_longest(mark.sources.get(topic, []), ends, fillvalue=0)
        )


class RelayReader(Reader):
    """Gives the labels without the marks. Its end is where the relay has caught up, as events
    would otherwise pass a backlog of labels that are still on their way."""

    def __init__(
        self,
        kafka: KafkaSettings,
        topic: str,
        start: int,
        end: int | None,
        this_run: RelayStart,
        previous: Message | None = None,
        mailbox: Mailbox | None = None,
    ) -> None:
        """`previous` is the last record before `start`."""
        super().__init__(kafka, topic, 0, start, end, mailbox)
        self._this_run = this_run
        self.caught_up = end is not None or (
            previous is not None and this_run.is_caught_up_by(previous)
        )

    def has_reached(self, high: int) -> bool:
        return self.caught_up and super().has_reached(high)

    def timestamps_of(self, messages: list[Message]) -> list[int]:
        try:
            return [int((one.key() or b"").rpartition(b":")[2]) for one in messages]
        except ValueError:
            raise JobError(_FOREIGN) from None

    def _poll(self, most: int, seconds: float) -> list[Message]:
        records = super()._poll(most, seconds)
        if records and self.end is None:
            self.caught_up = self._this_run.is_caught_up_by(records[-1])
        return list(filter(Message.key, records))

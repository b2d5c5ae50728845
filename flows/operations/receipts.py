"""The record of which dead letters have been sent again."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from flows.kafka.topic_reader import TopicReader
from flows.messages import DeadLetter
from flows.settings.tree import Settings
from producers.kafka.connection import NotPermitted
from producers.kafka.sender import Record, Sender
from producers.kafka.topics import batch_bytes, create_topics, partition_counts

_SUFFIX = "-resent"
_LONGEST_NAME = 249
_RECEIPT = b'{"version":1}'

log = logging.getLogger(__name__)


class Receipts:
    """A compacted topic with the key of each letter sent. Unlike offsets, it never expires."""

    def __init__(self, topic: str, keys: set[bytes | None], sender: Sender | None) -> None:
        self._topic, self._keys, self._sender = topic, keys, sender

    def __contains__(self, letter: DeadLetter) -> bool:
        return letter.record_key.encode() in self._keys

    def add(self, letters: Iterable[DeadLetter]) -> None:
        if self._sender:
            keys = (letter.record_key for letter in letters if letter not in self)
            self._sender.deliver(
                [Record(f"the receipt {key}", self._topic, key.encode(), _RECEIPT) for key in keys]
            )
            self._sender.flush()


@contextmanager
def open_receipts(settings: Settings, *, writable: bool) -> Iterator[Receipts]:
    """If the cluster forbids their topic, the receipts are empty and nothing is recorded."""
    kafka = settings.kafka
    topic = settings.topics.dead_letters[: _LONGEST_NAME - len(_SUFFIX)] + _SUFFIX
    keys: set[bytes | None] = set()
    try:
        exists = partition_counts(kafka, [topic])
        if writable and not exists:
            create_topics(kafka, [topic], 1, {"cleanup.policy": "compact"})
    except NotPermitted as error:
        exists, writable = {}, False
        log.warning(
            "Only group %s-resend remembers what was sent, and Kafka forgets its offsets after 7 "
            "days by default (%s). Create the topic %s with cleanup.policy=compact, and allow "
            "Describe, Read and Write on it.",
            *(kafka.group, error, topic),
        )
    if exists:
        with closing(TopicReader(kafka, [topic])) as reader:
            keys = {record.key() for batch in reader.read_topic(topic) for record in batch}
    if writable:
        with closing(Sender(kafka, batch_bytes(kafka, [topic]), linger_ms=5)) as sender:
            yield Receipts(topic, keys, sender)
    else:
        yield Receipts(topic, keys, None)

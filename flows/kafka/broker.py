"""What the job asks of the broker beside messages: offsets, commits, and whether it is there."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from flows.errors import JobError
from flows.kafka.config import consumer_config
from flows.kafka.reader import Reader
from flows.settings.tree import Settings
from producers.messages.times import duration

_ASK_SECONDS = 3
_QUIET_SECONDS = 2

Answer = TypeVar("Answer")
log = logging.getLogger(__name__)


class Broker:
    """Any thread may use it."""

    def __init__(self, settings: Settings) -> None:
        self._kafka, self._topics = settings.kafka, settings.topics
        self._patience = duration(settings.job.broker_patience) / 1000
        self._client = Consumer(consumer_config(settings.kafka) | {"on_commit": self._on_commit})
        self._commits_open: list[None] = []
        self.reachable = True
        self._silent_since: float | None = None

    def extent(self, topic: str, partition: int) -> tuple[int, int]:
        """The first offset that the partition still has, and its end."""
        place = TopicPartition(topic, partition)
        return self._patiently(lambda: self._client.get_watermark_offsets(place, _ASK_SECONDS))

    def offset_at(self, topic: str, partition: int, moment: int) -> int:
        """Of the first record stamped at or after this time."""
        end, place = self.extent(topic, partition)[1], TopicPartition(topic, partition, moment)
        (found,) = self._patiently(lambda: self._client.offsets_for_times([place], _ASK_SECONDS))
        return found.offset if found.offset >= 0 else end

    def last_messages(self, topic: str, partition: int, count: int) -> list[bytes]:
        first, end = self.extent(topic, partition)
        found: list[bytes] = []
        if first < end:
            with closing(
                Reader(self._kafka, topic, partition, max(first, end - count), end)
            ) as tail:
                while not tail.at_end:
                    found += [message.value() or b"" for message in tail.fetch(count, 0.1)]
        return found

    def commit(self, partition: int, events: int, labels: int, progress: bytes) -> None:
        """For lag tools and the monitor. The job itself resumes from its checkpoints."""
        offsets = [
            TopicPartition(self._topics.events, partition, events, progress.decode()),
            TopicPartition(self._topics.labels, partition, labels),
        ]
        # Waiting for a broker that is cut off would block every other use of the client.
        if self.reachable:
            self._commits_open.append(None)
            self._client.commit(offsets=offsets, asynchronous=True)

    def check_partitions(self, expected: int) -> None:
        for topic in self._topics.names:
            if (found := self._patiently(lambda: self._partitions(topic))) > expected:  # noqa: B023
                raise JobError(more_partitions(topic, found, expected))

    def close(self) -> None:
        deadline = time.monotonic() + _ASK_SECONDS
        while self._commits_open and time.monotonic() < deadline:
            self._client.poll(0.01)
        if not self._commits_open:
            self._client.close()

    def _on_commit(self, error: KafkaError | None, _: object) -> None:
        self._commits_open.pop()
        if error and self.reachable:
            log.warning("Group %s's offsets are not committed: %s", self._kafka.group, error.str())

    def _partitions(self, topic: str) -> int:
        # Serves the answers to commits.
        self._client.poll(0)
        described = self._client.list_topics(topic, _ASK_SECONDS).topics[topic]
        if described.error:
            raise KafkaException(described.error)
        return len(described.partitions)

    def _patiently(self, ask: Callable[[], Answer]) -> Answer:
        while True:
            asked = time.monotonic()
            try:
                answer = ask()
            except KafkaException as error:
                self._wait(asked, error.args[0].str())
                continue
            if not self.reachable:
                log.info("Kafka answers again.")
            self._silent_since, self.reachable = None, True
            return answer

    def _wait(self, asked: float, cause: str) -> None:
        since = self._silent_since = self._silent_since or asked
        # A new topic takes a moment to find its leader.
        if self.reachable and time.monotonic() - since > _QUIET_SECONDS:
            self.reachable = False
            log.warning("Kafka does not answer (%s); waiting for it.", cause)
        if time.monotonic() - since > self._patience:
            raise JobError(
                f"Kafka did not answer within job.broker_patience ({cause}); start the job again "
                "once it is back, and nothing will be lost"
            )
        time.sleep(0.2)


def more_partitions(topic: str, found: int, expected: int) -> str:
    return (
        f"{topic} has {found} partitions, but the state is for {expected}, and keys have moved; "
        "start a new state folder with --warm-start (see Adding partitions in docs/operations.md)"
    )

"""The job's requests to the cluster: offsets, commits and whether it is reachable."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import chain
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from kafka import errors

from flows.errors import JobError
from flows.kafka.consumer import REQUEST_SECONDS, AssignedConsumer, Partition
from flows.kafka.leaders import Leaders, LogEnd
from flows.kafka.reader import Reader, skip_advice
from flows.settings.tree import Settings
from producers.kafka.settings import TopicSettings
from producers.messages.times import duration

_QUIET_SECONDS = 2
_READ_MESSAGES = 4096
_JOINED_COMMITS = 64
"""The broker stores a request as one batch, which must stay below 1 MB."""

Answer = TypeVar("Answer")
log = logging.getLogger(__name__)


class Broker:
    """Asks the cluster about the job's topics, retrying for `job.broker_patience`. Thread-safe."""

    def __init__(self, settings: Settings, relayed: bool = False) -> None:
        """If labels are `relayed`, the role `labels` is the relay topic's."""
        self.settings, self.relayed = settings, relayed
        self._kafka, self._topics = settings.kafka, settings.topics
        self._names = topics_with_offsets(settings.topics)
        sources = settings.label_topics if relayed else ()
        if relayed:
            self._names |= {source_role(topic): topic for topic in sources}
            self._names["labels"] = settings.relay_topic
        self._patience = duration(settings.job.broker_patience) / 1000
        self._consumer = AssignedConsumer(settings.kafka, {"on_commit": self._on_commit})
        self._client = self._consumer.client
        self._uncommitted: AssignedConsumer | None = None
        self._commits_open: list[None] = []
        self._unsent: dict[int, list[TopicPartition]] = {}
        self._committing = threading.Lock()
        self.reachable = True
        self._silent_since: float | None = None
        # The embedded broker has neither replicas nor a way to delete a topic.
        self._leaders = None if settings.kafka.embedded else Leaders(settings.kafka)
        self.topic_ids = self._retried(self._topic_ids)
        """The topics' ids at the start, by role."""
        self.label_partitions = {topic: self.partitions(topic) for topic in sources}
        """Of the topics that the relay reads, as of the last `check_topics`."""

    def place(self, role: str, partition: int) -> Partition:
        """What a partition of the job reads or writes in this role."""
        return Partition(self._names[role], 0 if role == "labels" and self.relayed else partition)

    def source_places(self, offsets: Mapping[str, list[int]]) -> dict[Partition, int]:
        """The relay's offsets, for those partitions that it still reads."""
        return {
            Partition(topic, number): offset
            for topic, count in self.label_partitions.items()
            for number, offset in enumerate(offsets.get(topic, [])[:count])
        }

    def partitions(self, topic: str) -> int:
        return self._retried(lambda: self._partitions(topic))

    def extent(self, topic: str, partition: int) -> tuple[int, int]:
        """The first offset that the partition still has, and its end."""
        offsets = self._retried(lambda: self._consumer.extent(topic, partition))
        return offsets.start, offsets.stop

    def nearest(self, topic: str, partition: int, offset: int) -> int:
        first, end = self.extent(topic, partition)
        return min(max(first, offset), end)

    def log_end(self, topic: str, partition: int, epoch: int | None = None) -> LogEnd | None:
        if not (leaders := self._leaders):
            return None
        return self._retried(lambda: leaders.log_end(topic, partition, epoch))

    def settled_end(self, topic: str, partition: int) -> int:
        """Wait until the leader's whole log is replicated, and return its end.

        Readers see only up to the high watermark, and a killed job's last batch can lie above it.
        """
        since, logged, held = time.monotonic(), False, self.log_end(topic, partition)
        while (shown := self._shown_end(topic, partition, held)) < (held.offset if held else 0):
            waited, where = time.monotonic() - since, f"partition {partition} of {topic}"
            if waited > self._patience:
                raise JobError(
                    f"Kafka did not replicate the end of {where} within job.broker_patience; start "
                    "the job again once enough replicas are in sync, and nothing will be lost"
                )
            if waited > _QUIET_SECONDS and not logged:
                logged = True
                log.info("Waiting for Kafka to replicate offsets %d on in %s.", shown, where)
            time.sleep(0.1)
            # A new leader may have dropped them instead.
            latest = self.log_end(topic, partition)
            held = held if latest and held and latest.leader_epoch == held.leader_epoch else latest
        return shown

    def offset_at(self, topic: str, partition: int, moment: int) -> int:
        """The offset of the first record stamped at or after this time, or else the end."""
        return self._retried(lambda: self._consumer.extent(topic, partition, moment)).start

    def read(self, topic: str, partition: int, start: int, end: int) -> Iterator[list[Message]]:
        """The records between these offsets, a batch at a time."""
        if start < end:
            with closing(Reader(self._kafka, topic, partition, start, end)) as reader:
                while not reader.at_end:
                    yield reader.fetch(_READ_MESSAGES, 0.1)

    def last_records(
        self, topic: str, partition: int, count: int, since: int = 0, before: int | None = None
    ) -> list[Message]:
        """Between these offsets. Markers and aborted records take offsets, but do not count."""
        (first, end), records, step = self.extent(topic, partition), list[Message](), count + 1
        end = end if before is None else min(end, before)
        while len(records) < count and (start := max(first, since, end - step)) < end:
            records[:0] = chain.from_iterable(self.read(topic, partition, start, end))
            end, step = start, min(16 * step, max(step, _READ_MESSAGES))
        return records[-count:]

    def last_messages(self, topic: str, partition: int, count: int) -> Iterator[bytes]:
        return (one.value() or b"" for one in self.last_records(topic, partition, count))

    def commit(
        self, partition: int, events: int, labels: Mapping[Partition, int], progress: bytes
    ) -> None:
        """For lag tools and the monitor, once `send_commits` is called. The job itself resumes
        from its checkpoints."""
        offsets = [
            TopicPartition(self._topics.events, partition, events, progress.decode()),
            *(TopicPartition(*where, offset) for where, offset in labels.items()),
        ]
        with self._committing:
            self._unsent[partition] = offsets

    def send_commits(self) -> None:
        """Many partitions' in one request."""
        if not self._unsent:
            return
        with self._committing:
            unsent, self._unsent = list(self._unsent.values()), {}
            # Waiting for a broker that is cut off would block every other use of the client.
            for first in range(0, len(unsent) if self.reachable else 0, _JOINED_COMMITS):
                offsets = chain.from_iterable(unsent[first : first + _JOINED_COMMITS])
                self._commits_open.append(None)
                self._client.commit(offsets=list(offsets), asynchronous=True)

    def check_topics(self) -> dict[str, int]:
        """Raises if a topic was recreated. Returns the partition counts."""
        names = dict.fromkeys([*self._topics.names, *self.label_partitions])
        counts = {topic: self.partitions(topic) for topic in names}
        self.label_partitions = {topic: counts[topic] for topic in self.label_partitions}
        with suppress(errors.KafkaError):
            for role, now in self._topic_ids().items():
                if self.topic_ids.get(role, now) != now:
                    topic = self._names[role]
                    raise JobError(f"{topic} was deleted and made anew; {skip_advice()}")
        return counts

    def close(self) -> None:
        deadline = time.monotonic() + REQUEST_SECONDS
        while self._commits_open and time.monotonic() < deadline:
            self._client.poll(0.01)
        if not self._commits_open:
            self._client.close()
        if self._leaders:
            self._leaders.close()
        if self._uncommitted:
            self._uncommitted.close()

    def _shown_end(self, topic: str, partition: int, held: LogEnd | None) -> int:
        """The high watermark. Our own readers' end stays behind any transaction that is open."""
        end = self.extent(topic, partition)[1]
        if not held or end >= held.offset:
            return end
        consumer = self._uncommitted = self._uncommitted or AssignedConsumer(
            self._kafka, {"isolation.level": "read_uncommitted"}
        )
        return self._retried(lambda: consumer.extent(topic, partition)).stop

    def _topic_ids(self) -> dict[str, str]:
        names = self._names
        ids = self._leaders.topic_ids([*names.values()]) if self._leaders else {}
        return {role: ids[name] for role, name in names.items() if name in ids}

    def _on_commit(self, error: KafkaError | None, _: object) -> None:
        self._commits_open.pop()
        if error and self.reachable:
            log.warning("Group %s's offsets are not committed: %s", self._kafka.group, error.str())

    def _partitions(self, topic: str) -> int:
        # Runs the callbacks of finished commits.
        self._client.poll(0)
        described = self._client.list_topics(topic, REQUEST_SECONDS).topics[topic]
        if described.error:
            raise KafkaException(described.error)
        return len(described.partitions)

    def _retried(self, ask: Callable[[], Answer]) -> Answer:
        began = time.monotonic()
        while True:
            asked = time.monotonic()
            try:
                answer = ask()
            except KafkaException as error:
                self._wait(began, asked, error.args[0].str())
                continue
            except errors.KafkaError as error:
                self._wait(began, asked, str(error))
                continue
            if not self.reachable:
                log.info("Kafka answers again.")
            self._silent_since, self.reachable = None, True
            return answer

    def _wait(self, began: float, asked: float, cause: str) -> None:
        since = self._silent_since = self._silent_since or asked
        # A new topic takes a moment to find its leader.
        if self.reachable and time.monotonic() - since > _QUIET_SECONDS:
            self.reachable = False
            log.warning("Kafka does not answer (%s); waiting for it.", cause)
        # Answers to other threads must not keep this request waiting for ever.
        if time.monotonic() - min(since, began) > self._patience:
            raise JobError(
                f"Kafka did not answer within job.broker_patience ({cause}); start the job again "
                "once it is back, and nothing will be lost"
            )
        time.sleep(0.2)


def topics_with_offsets(topics: TopicSettings) -> dict[str, str]:
    """The topics whose offsets the state holds, by role."""
    return {role: getattr(topics, role) for role in ("events", "labels", "decisions")}


def source_role(topic: str) -> str:
    """That of a topic which the relay reads."""
    return f"labels from {topic}"

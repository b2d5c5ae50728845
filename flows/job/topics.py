"""A partition's topics, as its task reads and writes them."""

import msgspec

from flows.errors import JobError
from flows.job.gaps import gaps_at
from flows.job.published import Published
from flows.kafka.broker import Broker
from flows.kafka.reader import Reader, skip_advice
from flows.kafka.writer import Writer
from flows.messages import Progress
from flows.settings.tree import Settings
from flows.state.position import Position


class Source:
    """One partition of the events topic and of the labels topic."""

    def __init__(self, broker: Broker, settings: Settings, partition: int) -> None:
        self._broker, self._partition = broker, partition
        self._kafka, self._topics = settings.kafka, settings.topics
        self.topic_ids = broker.topic_ids

    @property
    def reachable(self) -> bool:
        return self._broker.reachable

    def events_end(self) -> int:
        return self._broker.extent(self._topics.events, self._partition)[1]

    def ends(self) -> tuple[int, int]:
        # Labels first: every label below its end then has its event below the other.
        labels = self._broker.extent(self._topics.labels, self._partition)[1]
        return self.events_end(), labels

    def check(self, position: Position) -> None:
        """Refuse to resume where the topics no longer hold what a checkpoint stands on."""
        if gaps := gaps_at(self._broker, self._topics, self._partition, position):
            raise JobError(f"{next(iter(gaps.values())).text}; {skip_advice(self._partition)}")

    def open(self, start: Position, ends: tuple[int, int] | None) -> tuple[Reader, Reader]:
        """Readers of the events and of the labels. Without `ends`, they never end."""
        events, labels = ends or (None, None)
        return (
            Reader(self._kafka, self._topics.events, self._partition, start.events, events),
            Reader(self._kafka, self._topics.labels, self._partition, start.labels, labels),
        )

    def commit(self, at: Position, progress: Progress) -> None:
        self._broker.commit(self._partition, at.events, at.labels, msgspec.json.encode(progress))


class Sink(Writer):
    """One partition of the output topics: what they held at the start, and a writer of more."""

    def __init__(self, broker: Broker, settings: Settings, partition: int, batch_bytes: int):
        self.published = Published(broker, settings.topics, partition)
        super().__init__(settings, partition, self.published.ends, batch_bytes)

"""Reads back what is on the output topics, to learn how far a partition had come."""

from collections.abc import Iterator

import msgspec
from confluent_kafka import Message

from flows.codecs.decoding import identity_of
from flows.codecs.mapping.events import EventTranslator
from flows.codecs.mapping.translator import in_our_format
from flows.codecs.outputs import OutputDecoder
from flows.kafka.broker import Broker
from flows.messages import Offsets, Versions
from producers.kafka.settings import TopicSettings
from producers.kafka.topics import topic_exists

_BLOCK = 50_000
"""More messages than a second writer can add before it notices the first."""


class Recorded(msgspec.Struct, gc=False):
    """What must come out the same. Probabilities may differ in a last bit on another processor."""

    id: str
    key: str
    time: int
    action: str
    versions: Versions
    offsets: Offsets


class Numbered(msgspec.Struct, gc=False):
    """An outcome, and its place among those of its job."""

    job: str
    sequence: int
    id: str
    key: str
    revision: int


DECISIONS, OUTCOMES = OutputDecoder(Recorded), OutputDecoder(Numbered)


class Published:
    """One partition of the decisions and outcomes, up to ends that no earlier write can move."""

    def __init__(self, broker: Broker, topics: TopicSettings, partition: int) -> None:
        self._broker, self._topics, self.partition = broker, topics, partition
        using = broker.settings.schema_registry, broker.settings.job.broker_patience
        self._decisions, self._outcomes = DECISIONS.using(*using), OUTCOMES.using(*using)
        self.ends = {
            topic: broker.settled_end(topic, partition)
            for topic in (topics.decisions, topics.outcomes)
        }

    @property
    def decisions_end(self) -> int:
        return self.ends[self._topics.decisions]

    def decisions(self, start: int, end: int) -> Iterator[list[Recorded | None]]:
        """Between these offsets, in batches. None stands for a message that is no decision."""
        for batch in self._broker.read(self._topics.decisions, self.partition, start, end):
            yield [self._decisions.one(message.value()) for message in batch]

    def last_outcome(self, job: str, other_writers: bool) -> Numbered | None:
        """Of this job, if that can be told."""
        count = _BLOCK if other_writers else 1
        last = self._broker.last_messages(self._topics.outcomes, self.partition, count)
        found = map(self._outcomes.one, last)
        own = (one for one in found if one and one.job == job)
        return max(own, key=lambda one: one.sequence, default=None)

    def last_decision(self, *, search_all: bool = True) -> Recorded | None:
        """That of any job for the last event which is still where its decision says it is."""
        first, end = self._broker.extent(self._topics.events, self.partition)
        for block in self._decisions_backwards():
            by_offset = {one.offsets.event: one for one in block}
            offsets = sorted(offset for offset in by_offset if first <= offset < end)
            # The last nearly always stands, and events can be large.
            for tried in (offsets[-1:], offsets[:-1]):
                if standing := self._standing({offset: by_offset[offset] for offset in tried}):
                    return standing
            if not search_all or min(by_offset, default=end) <= first:
                break
        return None

    def labels_read(self, decision: Recorded) -> int:
        """Its label offset, or the nearest that the topic has."""
        broker, settings = self._broker, self._broker.settings
        if not broker.relayed and topic_exists(settings.kafka, settings.relay_topic):
            # The offset may be one of that topic, and reading labels again loses nothing.
            return broker.extent(self._topics.labels, self.partition)[0]
        return broker.nearest(*broker.place("labels", self.partition), decision.offsets.label)

    def _decisions_backwards(self) -> Iterator[list[Recorded]]:
        topic, end = self._topics.decisions, self.decisions_end
        first = self._broker.extent(topic, self.partition)[0]
        for stop in range(end, first, -_BLOCK):
            batches = self.decisions(max(first, stop - _BLOCK), stop)
            yield [decision for batch in batches for decision in batch if decision]

    def _standing(self, decisions: dict[int, Recorded]) -> Recorded | None:
        """The last of these, given by their events' offsets, whose event is there."""
        if not decisions:
            return None
        last, span = None, (min(decisions), max(decisions) + 1)
        settings = self._broker.settings
        translator = EventTranslator(settings) if settings.events else None
        for batch in self._broker.read(self._topics.events, self.partition, *span):
            for message in batch:
                decision = decisions.get(message.offset() or 0)
                if decision and _is_for(decision, message, translator):
                    last = decision
        return last


def _is_for(decision: Recorded, event: Message, translator: EventTranslator | None) -> bool:
    """Ids such as row numbers come again in a new topic, so the time must agree too. That of a
    fallback, or of an event without one, is the record's."""
    name, key, time = identity_of(in_our_format(event, translator))
    same_time = decision.time in (time, event.timestamp()[1])
    return same_time and (decision.id, decision.key) == (name, key)

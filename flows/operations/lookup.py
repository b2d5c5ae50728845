"""Find what the topics say about one event."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import msgspec
from confluent_kafka import Message

from flows.codecs.outputs import (
    DEAD_LETTERS,
    DECISIONS,
    FRAMED,
    OUTCOMES,
    DeadLetter,
    Decision,
    Outcome,
    matches_key,
)
from flows.kafka.consumer import Partition
from flows.kafka.topic_reader import TopicReader
from flows.messages import Offsets
from flows.settings.registry import RegistrySettings
from flows.settings.tree import Settings
from producers.kafka.topics import partition_of
from producers.messages.times import LATEST, duration

FIRST_WINDOW = 20_000
_GROWTH = 2
_ID_IN_REASON = 100
_CLOCK_SKEW = duration("10m")


@dataclass(frozen=True)
class History:
    """The decisions, outcomes and dead letters with one id."""

    decisions: list[Decision]
    outcomes: list[Outcome]
    """The last revision under each key."""
    letters: list[DeadLetter]
    unsearched: int
    """Older decisions that were not looked at."""


def find_history(
    settings: Settings,
    event_id: str,
    key: str | None = None,
    *,
    everything: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> History:
    """Search from the newest messages back, until the first find or through `everything`."""
    topics = settings.topics
    outputs = (topics.decisions, topics.outcomes, topics.dead_letters)
    with closing(TopicReader(settings.kafka, outputs)) as reader:
        search = _Search(reader, settings.schema_registry, event_id, advance)
        decisions, unsearched = search.decisions(topics.decisions, key, everything)
        decided = dict.fromkeys((each.offsets.partition, each.key) for each in decisions)
        # An outcome is written after its decision. The embedded broker cannot seek by time.
        since = None if everything or settings.kafka.embedded else search.since
        outcomes = (search.outcome(Partition(topics.outcomes, n), own, since) for n, own in decided)
        found = [outcome for outcome in outcomes if outcome]
        return History(decisions, found, search.letters(topics.dead_letters), unsearched)


def find_event(settings: Settings, offsets: Offsets) -> Message | None:
    """The record that a decision was made for, unless the events topic has lost it."""
    wanted = Partition(settings.topics.events, offsets.partition)
    with closing(TopicReader(settings.kafka, [wanted.topic])) as reader:
        if wanted in reader.partitions(wanted.topic) and offsets.event in reader.extent(wanted):
            for batch in reader.read(wanted, range(offsets.event, offsets.event + 1)):
                for record in batch:
                    return record
    return None


class _Search:
    """Searches raw bytes for an id, so that only the few messages that hold it are decoded."""

    def __init__(
        self,
        reader: TopicReader,
        registry: RegistrySettings,
        event_id: str,
        advance: Callable[[int], None],
    ) -> None:
        self._reader, self._id, self._advance = reader, event_id, advance
        self._decisions, self._outcomes = DECISIONS.using(registry), OUTCOMES.using(registry)
        self._id_field = b'"id":' + msgspec.json.encode(event_id)
        text = event_id.encode()
        # Avro puts twice its length before it, and Protobuf its length: one byte, if it is short.
        lengths = [bytes([len(text) * each]) for each in (1, 2)] if len(text) < 64 else [b""]
        self._in_framed = re.compile(b"|".join(re.escape(one + text) for one in lengths)).search
        self.since = LATEST
        """Somewhat before the decisions found so far were written."""

    def decisions(
        self, topic: str, key: str | None, everything: bool
    ) -> tuple[list[Decision], int]:
        """The decisions found, and how many older ones were not searched."""
        left = self._reader.extents(topic)
        # The key's own partition is only the likeliest: messages may be keyed some other way.
        likely = [] if key is None else [Partition(topic, partition_of(key, len(left)))]
        found: list[Decision] = []
        for partitions in (likely, list(left)):
            windows = self._backwards(left, partitions, self._id_field)
            while (everything or not found) and (records := next(windows, None)) is not None:
                for record in records:
                    self.since = max(min(self.since, record.timestamp()[1] - _CLOCK_SKEW), 0)
                found[:0] = [
                    each
                    for each in self._decisions.many(records)[0]
                    if each.id == self._id and matches_key(key, each.key)
                ]
        return found, sum(map(len, left.values()))

    def outcome(self, partition: Partition, key: str, since: int | None) -> Outcome | None:
        left = {partition: self._reader.extent(partition, since)}
        for records in self._backwards(left, [partition], self._id_field):
            for outcome in reversed(self._outcomes.many(records)[0]):
                if (outcome.id, outcome.key) == (self._id, key):
                    return outcome
        return None

    def letters(self, topic: str) -> list[DeadLetter]:
        """Matches on the reason, which names the id even where the message is truncated."""
        named = f" {self._id:.{_ID_IN_REASON}}: "
        left, needle = self._reader.extents(topic), msgspec.json.encode(named)[1:-1]
        # A restart of the job can repeat a letter.
        found = {
            (letter.topic, letter.partition, letter.offset): letter
            for records in self._backwards(left, list(left), needle)
            for letter in DEAD_LETTERS.many(records)[0]
            if letter.reason.startswith((f"event{named}", f"label{named}"))
        }
        return [found[source] for source in sorted(found)]

    def _backwards(
        self, left: dict[Partition, range], partitions: list[Partition], needle: bytes
    ) -> Iterator[list[Message]]:
        """Matching records from ever larger and older windows, each removed from `left`."""
        window = FIRST_WINDOW
        while any(left[partition] for partition in partitions):
            matches = []
            for partition in partitions:
                offsets, left[partition] = left[partition][-window:], left[partition][:-window]
                for batch in self._reader.read(partition, offsets):
                    matches += [
                        record
                        for record in batch
                        if needle in (value := record.value() or b"")
                        or (value[:1] == FRAMED and self._in_framed(value))
                    ]
                    self._advance(len(batch))
            yield matches
            window *= _GROWTH

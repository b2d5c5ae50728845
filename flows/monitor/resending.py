"""Send dead letters back to the topic and partition that they came from.

A consumer group of its own remembers, for each kind of letter, how far that has been done.
"""

from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field

import msgspec
from kafka import KafkaProducer

from flows.monitor.outputs import DEAD_LETTERS, DeadLetter, OutputDecoder
from flows.monitor.reader import Place, Reader, offset_of
from flows.settings.tree import Settings
from producers.kafka.connection import kafka_errors, open_producer

_BOOKMARKS = OutputDecoder(dict[str, int])
_SHOWN_CUT_OFF = 20


@dataclass
class Resent:
    """Counts by kind of letter."""

    sent: Counter[str] = field(default_factory=Counter)
    sent_before: Counter[str] = field(default_factory=Counter)
    not_chosen: Counter[str] = field(default_factory=Counter)
    cut_off: Counter[str] = field(default_factory=Counter)
    foreign: int = 0
    """Records that are no dead letter from this job's input topics."""
    first_cut_off: list[DeadLetter] = field(default_factory=list)


def resend_letters(settings: Settings, kinds: Collection[str], *, dry_run: bool) -> Resent:
    """With no `kinds`, letters of every kind are sent."""
    kafka, topics, result = settings.kafka, settings.topics, Resent()
    names = (topics.dead_letters, topics.events, topics.labels)
    with (
        closing(Reader(kafka, names, f"{kafka.group}-resend")) as reader,
        closing(open_producer(kafka, linger_ms=5, batch_size=2**18)) as producer,
    ):
        inputs = {*reader.places(topics.events), *reader.places(topics.labels)}
        saved = {each.partition: each.metadata for each in reader.committed(topics.dead_letters)}
        # Fixed first, so that what fails again meanwhile does not go round and round.
        extents = {place: reader.extent(place) for place in reader.places(topics.dead_letters)}
        for place, offsets in extents.items():
            sorter = _Sorter(inputs, kinds, _BOOKMARKS.one(saved.get(place[1])) or {}, result)
            for batch in reader.read(place, offsets):
                letters, records = DEAD_LETTERS.many(batch)
                result.foreign += len(batch) - len(letters)
                pairs = zip(letters, map(offset_of, records), strict=True)
                due = [letter for letter, offset in pairs if sorter.is_due(letter, offset)]
                if sorter.bookmarks and not dry_run:
                    _send(producer, due)
                    bookmarks = msgspec.json.encode(sorter.bookmarks).decode()
                    reader.commit(place, max(sorter.bookmarks.values()), bookmarks)
    return result


@dataclass
class _Sorter:
    inputs: set[Place]
    kinds: Collection[str]
    bookmarks: dict[str, int]
    """By kind, the offset below which letters have been sent."""
    result: Resent
    seen: set[tuple[str, int, int]] = field(default_factory=set)

    def is_due(self, letter: DeadLetter, offset: int) -> bool:
        result, kind = self.result, letter.kind
        if (letter.topic, letter.partition) not in self.inputs:
            result.foreign += 1
            return False
        # A restart of the job can repeat a letter.
        if (source := (letter.topic, letter.partition, letter.offset)) in self.seen:
            return False
        self.seen.add(source)
        if self.kinds and kind not in self.kinds:
            result.not_chosen[kind] += 1
        elif len(letter.message) < letter.length:
            result.cut_off[kind] += 1
            if len(result.first_cut_off) < _SHOWN_CUT_OFF:
                result.first_cut_off.append(letter)
        elif offset < self.bookmarks.get(kind, 0):
            result.sent_before[kind] += 1
        else:
            result.sent[kind] += 1
            self.bookmarks[kind] = offset + 1
            return True
        return False


def _send(producer: KafkaProducer, letters: list[DeadLetter]) -> None:
    with kafka_errors("resend"):
        deliveries = [
            producer.send(
                letter.topic,
                letter.message,
                key=letter.key,
                partition=letter.partition,
                # It is the time of a message that carries none.
                timestamp_ms=letter.timestamp if letter.timestamp >= 0 else None,
            )
            for letter in letters
        ]
        producer.flush()
        for delivery in deliveries:
            delivery.get()

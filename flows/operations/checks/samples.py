"""A few real messages, put through the job's own decoder and scorer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress, islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from confluent_kafka import Message

from flows.amounts import refusals
from flows.codecs.codec import FILTERED
from flows.codecs.decoding import Decoder, Rejection, classifiers_behind, rejection_of
from flows.codecs.mapping.batches import Decode, decode_translated
from flows.codecs.mapping.events import event_translator
from flows.codecs.mapping.labels import label_translator
from flows.codecs.mapping.translator import Translation, Translator
from flows.kafka.consumer import Partition, offset_of
from flows.kafka.topic_reader import TopicReader
from flows.losses import UNKNOWN_BASELINE
from flows.operations.checks.finding import Finding, Level
from flows.operations.proposal.draft import listed
from flows.outside_room import with_outside_room
from flows.settings.setup import Setup
from flows.text import percent
from learners.engine.baseline import baseline_actions
from learners.engine.inputs import NO_SUCH_ACTION, Events, Labels, selected
from learners.problem import mean_scores
from producers.messages.times import unit_doubt

_SAMPLE = 500
"""Messages from each end of a topic, shared among its partitions."""
_FEWEST = 10
_WIDEST = 256
"""Offsets searched for each message wanted: markers and aborted messages take offsets too."""
_TOLERATED_SHARE = 0.05

Columns = TypeVar("Columns", Events, Labels)


class Address(NamedTuple):
    """What an event and its label must share in order to be joined."""

    id: str
    key: str
    partition: int


@dataclass(frozen=True)
class Sample(Generic[Columns]):
    """A topic's sampled messages: those that the job can use, and why it would reject the rest."""

    topic: str
    records: list[Message]
    placed: list[tuple[int, bytes]]
    """Each one's partition, and the message in our own format."""
    columns: Columns
    usable: list[Address]
    rejections: list[Rejection]
    passed_over: int
    """By the mapping's filter."""

    @property
    def is_unread(self) -> bool:
        """Whether a mapping is lacking or wrong."""
        return len(self.rejections) > len(self.usable) or (self.passed_over > 0 and not self.usable)


class Samples(NamedTuple):
    """Of the events, and of each labels topic."""

    events: Sample[Events]
    labels: list[Sample[Labels]]


def take_samples(reader: TopicReader, setup: Setup) -> tuple[Setup, Samples]:
    """Also returns the setup that the job would infer from these events.

    It raises RegistryUnavailable, and does not wait as the job would.
    """
    settings = setup.settings

    def translated(topic: str, translator: Translator | None) -> list[tuple[Message, Translation]]:
        records = _records(reader, topic, settings.job.start.lower() == "earliest")
        translate = translator or (lambda value, _: Translation(value))
        return [(record, translate(record.value() or b"", record)) for record in records]

    events = translated(settings.topics.events, event_translator(setup, parses=False))
    messages = [translation.message for _, translation in events]
    if setup.infers_classifiers:
        setup = setup.with_precomputed(classifiers_behind(messages, setup))
    setup = with_outside_room(setup, events=messages)
    decoder = Decoder(setup)
    labels = [
        _decoded(
            decoder.labels, "label", topic, translated(topic, label_translator(settings, topic))
        )
        for topic in settings.label_topics
    ]
    return setup, Samples(_decoded(decoder.events, "event", settings.topics.events, events), labels)


def event_findings(setup: Setup, events: Sample[Events]) -> Iterator[Finding]:
    rejections, chosen = events.rejections, []
    if events.usable:
        columns, scores = events.columns, setup.score(events.columns)
        refused = refusals(setup, columns, scores)
        rejections = rejections + [
            rejection_of("event", columns.ids[row], *why) for row, why in refused.items()
        ]
        rows = np.setdiff1d(np.arange(len(columns.ids)), list(refused))
        columns, belief = selected(columns, rows), mean_scores(scores.classes[rows])
        costs = setup.problem.costs.matrices(columns.amounts)
        chosen = baseline_actions(setup.engine, columns.baselines, belief, costs).tolist()
        if columns.baselines is not None and (
            unknown := int((columns.baselines == NO_SUCH_ACTION).sum())
        ):
            yield Finding("warning", "events", UNKNOWN_BASELINE.sentence(unknown))
    yield from _rejections("events", len(chosen), rejections, events.passed_over)
    if chosen:
        mix = ", ".join(
            f"{setup.vocabulary.actions[action]} {percent(count / len(chosen))}"
            for action, count in sorted(Counter(chosen).items())
        )
        own = events.columns.baselines is not None or setup.engine.baseline_threshold is not None
        rule = "your baseline" if own else "static threshold"
        yield Finding("ok", "events", f"{len(chosen):,} scored; {rule}: {mix}")
    yield from _time_findings("events", events.columns)
    if setup.settings.events and setup.features and setup.features.names and chosen:
        absent = [np.isnan(column).all() for column in events.columns.features.T]
        if names := [*compress(setup.features.names, absent)]:
            text = f"no sampled event has a value for {listed(names)}; see events.fields"
            yield Finding("warning", "events", text)


def label_findings(samples: list[Sample[Labels]]) -> Iterator[Finding]:
    for sample in samples:
        topic = f"{sample.topic}: " if len(samples) > 1 else ""
        yield from (one._replace(text=topic + one.text) for one in _label_findings(sample))


def _label_findings(labels: Sample[Labels]) -> Iterator[Finding]:
    yield from _rejections("labels", len(labels.usable), labels.rejections, labels.passed_over)
    if labels.usable:
        yield Finding("ok", "labels", f"{len(labels.usable):,} read")
    yield from _time_findings("labels", labels.columns)


def _time_findings(subject: str, columns: Events | Labels) -> Iterator[Finding]:
    assert columns.timestamps is not None
    times = columns.times.tolist()
    if doubts := list(filter(None, map(unit_doubt, times, columns.timestamps.tolist()))):
        # Times that count milliseconds from zero also look like epoch seconds, for nine days.
        level: Level = "problem" if len(doubts) > len(times) / 2 else "warning"
        share = f"{len(doubts):,} of {len(times):,}"
        text = f"{share} {subject} would be dated wrongly: {doubts[-1]}, or set {subject}.time_unit"
        yield Finding(level, subject, text)


def _records(reader: TopicReader, topic: str, from_earliest: bool) -> Iterator[Message]:
    """The records that the job would read next, and the newest ones."""
    saved = {each.partition: each.offset for each in reader.committed(topic)}
    partitions = reader.partitions(topic)
    size = max(_SAMPLE // len(partitions), _FEWEST)
    for partition in partitions:
        held = reader.extent(partition)
        newest = _newest(reader, partition, held, size)
        start = max(
            saved.get(partition.number, held.start if from_earliest else held.stop), held.start
        )
        older = range(start, offset_of(newest[0]) if newest else held.stop)[: size * _WIDEST]
        yield from islice(chain.from_iterable(reader.read(partition, older)), size)
        yield from newest


def _newest(reader: TopicReader, partition: Partition, held: range, size: int) -> list[Message]:
    window = size
    while True:
        found = list(chain.from_iterable(reader.read(partition, held[-window:])))
        if len(found) >= size or window >= min(len(held), size * _WIDEST):
            return found[-size:]
        window *= 4


def _decoded(
    decode: Decode[Columns], noun: str, topic: str, sampled: list[tuple[Message, Translation]]
) -> Sample[Columns]:
    records, translations = [record for record, _ in sampled], [one for _, one in sampled]
    columns, refused = decode_translated(
        decode, noun, translations, lambda row: records[row].timestamp()[1]
    )
    placed = [(record.partition() or 0, translation.message) for record, translation in sampled]
    rows = [row for row in range(len(records)) if row not in refused]
    usable = [Address(columns.ids[n], columns.keys[n], placed[n][0]) for n in rows]
    columns = selected(columns, np.array(rows, np.int64))
    rejections = [one for one in refused.values() if one.kind != FILTERED]
    return Sample(
        topic, records, placed, columns, usable, rejections, len(refused) - len(rejections)
    )


def _rejections(
    subject: str, usable: int, rejections: list[Rejection], passed_over: int
) -> Iterator[Finding]:
    total = usable + len(rejections)
    if passed_over:
        share = f"{passed_over:,} of {total + passed_over:,}"
        text = f"{share} are passed over: they are empty, or do not meet {subject}.where"
        yield Finding("ok" if total else "problem", subject, text)
    elif not total:
        yield Finding("warning", subject, "the topic is empty, so none was tried")
    level: Level = "problem" if len(rejections) > _TOLERATED_SHARE * total else "warning"
    examples = {each.kind: each.reason for each in rejections}
    for kind, count in Counter(each.kind for each in rejections).most_common():
        fate = f"would be dead letters ({kind}), such as {examples[kind]}"
        yield Finding(level, subject, f"{count:,} of {total:,} {fate}")

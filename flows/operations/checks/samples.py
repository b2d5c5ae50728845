"""A few real messages, put through the job's own decoder and scorer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from confluent_kafka import Message

from flows.amounts import refusals
from flows.codecs.decoding import Decoder, Rejection, classifiers_behind, rejection_of
from flows.kafka.consumer import Partition, offset_of
from flows.kafka.topic_reader import TopicReader
from flows.losses import UNKNOWN_BASELINE
from flows.operations.checks.finding import Finding, Level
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

    columns: Columns
    usable: list[Address]
    rejections: list[Rejection]


def take_samples(reader: TopicReader, setup: Setup) -> tuple[Setup, Sample[Events], Sample[Labels]]:
    """Also returns the setup that the job would infer from these events."""
    settings = setup.settings
    events, labels = (
        list(_records(reader, topic, settings.job.start.lower() == "earliest"))
        for topic in (settings.topics.events, settings.topics.labels)
    )
    if setup.infers_classifiers:
        values = (each.value() or b"" for each in events)
        setup = setup.with_precomputed(classifiers_behind(values, setup))
    setup = with_outside_room(setup, events=(each.value() or b"" for each in events))
    decoder = Decoder(setup)
    return setup, _decoded(decoder.events, events), _decoded(decoder.labels, labels)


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
        chosen = baseline_actions(setup.engine, columns, belief, costs).tolist()
        if columns.baselines is not None and (
            unknown := int((columns.baselines == NO_SUCH_ACTION).sum())
        ):
            yield Finding("warning", "events", UNKNOWN_BASELINE.sentence(unknown))
    yield from _rejections("events", len(chosen), rejections)
    if chosen:
        mix = ", ".join(
            f"{setup.vocabulary.actions[action]} {percent(count / len(chosen))}"
            for action, count in sorted(Counter(chosen).items())
        )
        own = events.columns.baselines is not None or setup.engine.baseline_threshold is not None
        rule = "your baseline" if own else "static threshold"
        yield Finding("ok", "events", f"{len(chosen):,} scored; {rule}: {mix}")
    yield from _time_findings("events", events.columns)


def label_findings(labels: Sample[Labels]) -> Iterator[Finding]:
    yield from _rejections("labels", len(labels.usable), labels.rejections)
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
        yield Finding(level, subject, f"{share} {subject} would be dated wrongly: {doubts[-1]}")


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
    decode: Callable[[Sequence[bytes], Callable[[int], int]], tuple[Columns, dict[int, Rejection]]],
    records: list[Message],
) -> Sample[Columns]:
    columns, rejections = decode(
        [record.value() or b"" for record in records], lambda row: records[row].timestamp()[1]
    )
    rows = [row for row in range(len(records)) if row not in rejections]
    usable = [Address(columns.ids[n], columns.keys[n], records[n].partition() or 0) for n in rows]
    return Sample(selected(columns, np.array(rows, np.int64)), usable, list(rejections.values()))


def _rejections(subject: str, usable: int, rejections: list[Rejection]) -> Iterator[Finding]:
    total = usable + len(rejections)
    if not total:
        yield Finding("warning", subject, "the topic is empty, so none was tried")
    level: Level = "problem" if len(rejections) > _TOLERATED_SHARE * total else "warning"
    examples = {each.kind: each.reason for each in rejections}
    for kind, count in Counter(each.kind for each in rejections).most_common():
        fate = f"would be dead letters ({kind}), such as {examples[kind]}"
        yield Finding(level, subject, f"{count:,} of {total:,} {fate}")

"""A few real messages, put through the job's own decoder and scorer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from confluent_kafka import Message
from msgspec.structs import replace

from flows.engine.decoding import Decoder, Rejection, classifiers_behind
from flows.engine.inputs import Events, Labels, score, selected
from flows.engine.setup import Setup, resolve_setup
from flows.monitor.checks.finding import Finding, Level
from flows.monitor.reader import Reader
from flows.monitor.wording import percent
from learners.problem import mean_scores

_SAMPLE = 500
"""Messages from each end of a topic, shared among its partitions."""
_FEWEST = 10
_TOLERATED_SHARE = 0.05

Columns = TypeVar("Columns", Events, Labels)


class Placed(NamedTuple):
    id: str
    key: str
    partition: int


@dataclass(frozen=True)
class Sample(Generic[Columns]):
    """Of the messages that the job can use; the others are in `rejections`."""

    columns: Columns
    usable: list[Placed]
    rejections: list[Rejection]


def take_samples(reader: Reader, setup: Setup) -> tuple[Setup, Sample[Events], Sample[Labels]]:
    """The setup is the one that the job would settle on, given these events."""
    settings = setup.settings
    events, labels = (
        list(_records(reader, topic, settings.job.start.lower() == "earliest"))
        for topic in (settings.topics.events, settings.topics.labels)
    )
    if not setup.scorer and not settings.models.precomputed:
        count = classifiers_behind((each.value() or b"" for each in events), setup.problem.labels)
        models = replace(settings.models, precomputed=count)
        setup = resolve_setup(replace(settings, models=models), None)
    decoder = Decoder(setup)
    return setup, _decoded(decoder.events, events), _decoded(decoder.labels, labels)


def event_findings(setup: Setup, events: Sample[Events]) -> Iterator[Finding]:
    yield from _rejections("events", len(events.usable), events.rejections)
    if events.usable:
        chosen = setup.problem.cheapest_actions(mean_scores(score(setup, events.columns).classes))
        mix = ", ".join(
            f"{setup.vocabulary.actions[action]} {percent(count / len(chosen))}"
            for action, count in sorted(Counter(chosen.tolist()).items())
        )
        yield Finding("ok", "events", f"{len(chosen):,} scored; static threshold: {mix}")


def label_findings(labels: Sample[Labels]) -> Iterator[Finding]:
    yield from _rejections("labels", len(labels.usable), labels.rejections)
    if labels.usable:
        yield Finding("ok", "labels", f"{len(labels.usable):,} read")


def _records(reader: Reader, topic: str, from_earliest: bool) -> Iterator[Message]:
    """Those that the job reads next, and the newest."""
    saved = {each.partition: each.offset for each in reader.committed(topic)}
    size = max(_SAMPLE // reader.partitions[topic], _FEWEST)
    for place in reader.places(topic):
        held = reader.extent(place)
        newest = held[-size:]
        start = max(saved.get(place[1], held.start if from_earliest else held.stop), held.start)
        for offsets in (range(start, newest.start)[:size], newest):
            for batch in reader.read(place, offsets):
                yield from batch


def _decoded(
    decode: Callable[[Sequence[bytes], Callable[[int], int]], tuple[Columns, dict[int, Rejection]]],
    records: list[Message],
) -> Sample[Columns]:
    columns, rejections = decode(
        [record.value() or b"" for record in records], lambda row: records[row].timestamp()[1]
    )
    rows = [row for row in range(len(records)) if row not in rejections]
    usable = [Placed(columns.ids[n], columns.keys[n], records[n].partition() or 0) for n in rows]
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

"""Publish a table's timeline to the events and labels topics."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from producers.errors import InputError
from producers.kafka.bulk import Batch, BulkSender
from producers.kafka.settings import KafkaSettings, TopicSettings
from producers.kafka.topics import ensure_topics, partition_counts, partition_of
from producers.messages.formats import (
    MAX_MESSAGE_BYTES,
    VERSION,
    BinaryHeader,
    Event,
    Label,
    Reals,
    binary_event,
    event_json,
    layout_digest,
    row_event,
)
from producers.tables.chunks import EventChunk, LabelChunk, StreamBatch

_BATCH_MESSAGES = 1000
_BATCH_BYTES = 2 << 20
_LONGEST_SLEEP = 60.0


class Messages(NamedTuple):
    """Events or labels as they travel, as columns."""

    ids: list[str]
    keys: list[str]
    values: list[bytes]


@dataclass
class Pace:
    """When messages are due. With neither a speed-up nor a rate, all are due at once."""

    speed_up: float | None = None
    rate: float | None = None
    """Events a second. Labels keep their places among them."""
    clock: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep

    def __post_init__(self) -> None:
        if self.speed_up is not None and self.rate is not None:
            raise InputError("give a speed-up or a rate, not both")
        for name, value in (("speed-up", self.speed_up), ("rate", self.rate)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"the {name} must be a number above 0, not {value:g}")
        self._first_time: int | None = None
        self._has_begun = False
        self._started: float | None = None

    def due(self, times: NDArray[np.int64], events: NDArray[np.int64]) -> NDArray[np.float64]:
        """In seconds after the first message, from each one's time and the events so far."""
        if self._first_time is None:
            self._first_time = int(times[0])
        if self.speed_up:
            return (times - self._first_time) / (1000 * self.speed_up)
        return (events - 1) / (self.rate or math.inf)

    def wait_for_first(self, due: NDArray[np.float64]) -> int:
        """Sleep until the first message is due, and return how many are due by then."""
        # The clock starts at the second call. A producer takes half a second over its first
        # messages, and the next would make up for that in a burst.
        if not self._has_begun:
            self._has_begun = True
            return int(np.searchsorted(due, due[0], "right"))
        if self._started is None:
            self._started = self.clock()
        while (now := self.clock() - self._started) < due[0]:
            self.sleep(min(due[0] - now, _LONGEST_SLEEP))
        return int(np.searchsorted(due, now, "right"))


def replay(
    batches: Iterable[StreamBatch],
    kafka: KafkaSettings,
    topics: TopicSettings,
    *,
    feature_names: Sequence[str] | None = None,
    field_names: Sequence[str] = (),
    pace: Pace | None = None,
    after_batch: Callable[[int, int], None] = lambda events, labels: None,
) -> tuple[int, int]:
    """Returns how many events and labels were sent.

    `field_names` are those of the events' `amounts`.
    `after_batch` is told the totals so far whenever the broker has acknowledged them. It may block.
    """
    ensure_topics(kafka, topics, growing=True)
    partitions = partition_counts(kafka, (topics.events, topics.labels))
    partition = lru_cache(1 << 16)(partition_of)
    layout = layout_digest(feature_names) if feature_names else None
    events_sent = labels_sent = 0
    with (
        closing(BulkSender(kafka, (topics.events, topics.labels))) as sender,
        ThreadPoolExecutor(1) as reader,
    ):

        def deliver(topic: str, messages: Messages) -> int:
            ids, keys, values = messages
            places = list(map(partition, keys, repeat(partitions[topic])))
            # Records are stamped now: retention would delete one stamped with its event's time.
            sender.deliver(Batch(topic, ids, list(map(str.encode, keys)), values, places))
            return len(values)

        ahead = _read_ahead(iter(batches), reader)
        for events, labels in _paced(ahead, layout, field_names, pace or Pace()):
            # In this order, so that no label reaches a running job ahead of an earlier event.
            events_sent += deliver(topics.events, events)
            labels_sent += deliver(topics.labels, labels)
            after_batch(events_sent, labels_sent)
    return events_sent, labels_sent


def _read_ahead(batches: Iterator[StreamBatch], reader: Executor) -> Iterator[StreamBatch]:
    """The next batch is read while this one waits for the broker."""
    coming = reader.submit(next, batches, None)
    while batch := coming.result():
        coming = reader.submit(next, batches, None)
        yield batch


def _paced(
    batches: Iterable[StreamBatch], layout: int | None, field_names: Sequence[str], pace: Pace
) -> Iterator[tuple[Messages, Messages]]:
    """The events and the labels among consecutive messages that are due."""
    earlier_events = 0
    for batch in batches:
        events, labels = batch.events, batch.labels
        is_event = np.zeros(len(events) + len(labels), bool)
        is_event[np.arange(len(events)) + batch.labels_before] = True
        times = np.empty(len(is_event), np.int64)
        times[is_event], times[~is_event] = events.times, labels.times
        events_before = np.cumulative_sum(is_event, include_initial=True)
        due = pace.due(times, earlier_events + events_before[1:])
        row_bytes = 1 if events.features is None else events.features[:1].nbytes + 1
        most_events = _BATCH_BYTES // row_bytes + 1
        start = 0
        while start < len(due):
            full = int(events_before.searchsorted(events_before[start] + most_events))
            stop = start + pace.wait_for_first(due[start : min(start + _BATCH_MESSAGES, full)])
            first, last = events_before[[start, stop]].tolist()
            yield (
                _events(events, slice(first, last), layout, field_names),
                _labels(labels, slice(start - first, stop - last)),
            )
            start = stop
        earlier_events += len(events)


def _fields(
    events: EventChunk, names: Sequence[str], rows: slice
) -> Iterable[dict[str, float] | None]:
    if events.amounts is None:
        return repeat(None)
    # JSON would turn an infinity into null, which means missing.
    amounts = events.amounts[rows].clip(-sys.float_info.max, sys.float_info.max).tolist()
    return [
        {name: value for name, value in zip(names, row, strict=True) if value == value}
        for row in amounts
    ]


def _events(
    events: EventChunk, rows: slice, layout: int | None, field_names: Sequence[str]
) -> Messages:
    ids, keys, fields = events.ids[rows], events.keys[rows], _fields(events, field_names, rows)
    contexts = events.contexts[rows] if events.contexts else repeat(None)
    baselines = events.baselines[rows] if events.baselines else repeat(None)
    layouts = repeat(None if events.features is None else layout)
    # In the order of a `Header`'s fields.
    columns = ids, keys, events.times[rows].tolist(), contexts, layouts, repeat(VERSION), baselines
    if events.features is None:
        assert events.scores is not None
        scored = list(map(Event, *columns))
        for event, scores in zip(scored, events.scores[rows].tolist(), strict=True):
            event.scores = scores
        values = list(map(event_json, scored, fields))
    else:
        headers = list(map(BinaryHeader, *columns))
        if events.scores is not None:
            outside = events.scores[rows]
            for row in np.flatnonzero(~np.isnan(outside).all(axis=1)):
                headers[row].scores = msgspec.Raw(msgspec.json.encode(outside[row].tolist()))
        values = _binary_events(headers, events.features[rows], fields)
    if max(map(len, values), default=0) > MAX_MESSAGE_BYTES:
        name, size = next(
            pair for pair in zip(ids, map(len, values), strict=True) if pair[1] > MAX_MESSAGE_BYTES
        )
        raise InputError(f"event {name}: {size:,} bytes, but the limit is {MAX_MESSAGE_BYTES:,}")
    return Messages(ids, keys, values)


def _binary_events(
    headers: list[BinaryHeader], features: Reals, fields: Iterable[dict[str, float] | None]
) -> list[bytes]:
    """Where float32 holds all the features, no row needs a check of its own."""
    with np.errstate(over="ignore"):
        rounded = np.ascontiguousarray(features, "<f4")
    if features.dtype == rounded.dtype or np.array_equal(rounded, features, equal_nan=True):
        return list(map(binary_event, headers, rounded, fields))
    return list(map(row_event, headers, features, fields))


def _labels(chunk: LabelChunk, rows: slice) -> Messages:
    ids, keys = chunk.ids[rows], chunk.keys[rows]
    labels = list(map(Label, ids, keys, chunk.times[rows].tolist(), chunk.values[rows]))
    if chunk.losses is not None:
        for label, loss in zip(labels, chunk.losses[rows].tolist(), strict=True):
            label.cost = None if math.isnan(loss) else loss
    if chunk.sources:
        for label, source in zip(labels, chunk.sources[rows], strict=True):
            label.source = source
    return Messages(ids, keys, list(map(msgspec.json.encode, labels)))

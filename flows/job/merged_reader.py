"""A partition of the events topic and of the labels topic, as one stream of batches."""

import time
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from flows.codecs.mapping.events import event_translator
from flows.codecs.mapping.labels import label_translator
from flows.job.merging import as_recorded, before_time, by_time
from flows.job.topic_buffer import TopicBuffer
from flows.kafka.reader import Reader
from flows.kafka.relayed import RelayReader
from flows.processor import MicroBatch, Processor
from flows.state.position import Position
from learners.arrays import Ints
from learners.sharing.rounds import NOT_AWAITED

_BATCH_MESSAGES = 4096
_BATCH_BYTES = 8 << 20
_FENCE_SECONDS = 0.05


class MergedReader:
    """Cuts a partition's two input topics into micro-batches."""

    def __init__(self, processor: Processor, events: Reader, labels: Reader) -> None:
        codec, setup, features = processor.codec, processor.setup, processor.setup.features
        batch = min(_BATCH_MESSAGES, _BATCH_BYTES // (4 * (features.width if features else 1)) + 1)
        self.events = TopicBuffer(events, codec.decode_events, event_translator(setup), batch)
        translator = label_translator(setup.settings, labels.topic)
        self.labels = TopicBuffer(labels, codec.decode_labels, translator, _BATCH_MESSAGES)
        partitions = processor.engine.config.problem.partitions
        self._broadcast = isinstance(labels, RelayReader) and partitions > 1

    @property
    def exhausted(self) -> bool:
        events, labels = self.events, self.labels
        return not len(events) and not len(labels) and events.reader.at_end and labels.reader.at_end

    def take(self, labels_before: Ints, label_count: int) -> MicroBatch | None:
        if not len(labels_before) and not label_count:
            return None
        start = self.labels.position
        events, labels = self.events.take(len(labels_before)), self.labels.take(label_count)
        if self._broadcast:
            labels.columns = labels.columns._replace(broadcast=np.ones(label_count, bool))
        return MicroBatch(events, labels, labels_before, start)

    def take_recorded(
        self, decided: Ints, label_offsets: Ints, seconds: float
    ) -> MicroBatch | None:
        """In the order that these decisions record."""
        self.events.refill(0 if len(self.events) else seconds)
        self.labels.refill(0 if len(self.labels) or self.labels.reader.at_end else seconds)
        offsets = self.events.offsets, self.labels.offsets, self.labels.reader.next
        return self.take(*as_recorded(*offsets, decided, label_offsets))

    def follow_swap(self, processor: Processor) -> None:
        self.events.decode_with(processor.codec.decode_events, event_translator(processor.setup))

    def position(self, start: Position, decisions: int) -> Position:
        """Where it stands, having begun at `start`."""
        last = {"events": self.events.last_read, "labels": self.labels.last_read}
        read = {role: record for role, record in last.items() if record}
        offsets = self.events.resume_offset, self.labels.resume_offset
        return Position(*offsets, decisions, start.topic_ids, start.last_read | read, start.relay)

    def close(self) -> None:
        self.events.reader.close()
        self.labels.reader.close()


class TimeOrder:
    """Takes from a merged reader in time order, and decides when a quiet topic can be passed."""

    def __init__(
        self, merged: MergedReader, grace: float, ask_events_end: Callable[[], Future[int]]
    ) -> None:
        self._merged, self._grace, self._ask_events_end = merged, grace, ask_events_end
        self._events_held = 0, 0.0
        """The events below this offset have waited since this time."""
        self._labels_held_since: float | None = None
        self._fence: tuple[int, Future[int]] | None = None

    @property
    def rests_until(self) -> float | None:
        """If only labels wait, which the next event would take along: when they go alone."""
        if self._fence or not self._labels_held_since or len(self._merged.events):
            return None
        events, labels = self._merged.events.reader, self._merged.labels.reader
        until = self._labels_held_since + _FENCE_SECONDS
        return until if events.at_end and labels.at_end else None

    def take(self, limit: Callable[[int, int], int] | None = None) -> MicroBatch | None:
        """`limit` takes the next message's time and its record's, and gives the time to stop at."""
        events, labels = self._merged.events, self._merged.labels
        events_at_end, labels_at_end = events.catch_up(), labels.catch_up()
        if not len(labels):
            self._labels_held_since = None
            if not len(events):
                return None
        no_more_labels = self._grace_is_over() and labels_at_end
        free_labels = self._free_labels() if events_at_end else 0
        if not len(events) and not free_labels:
            return None
        times = (
            events.times(events_at_end, labels.present),
            labels.times(labels_at_end, events.present),
        )
        before, count = by_time(*times, no_more_labels, free_labels)
        if limit and (len(before) or count):
            first = 0 if len(before) and not before[0] else 1
            end = limit(int(times[first][0]), (events, labels)[first].next_timestamp)
            if end != NOT_AWAITED:
                before, count = before_time(*times, before, count, end)
        return self._merged.take(before, count)

    def _grace_is_over(self) -> bool:
        events = self._merged.events
        if not self._grace or events.reader.end is not None or not len(events):
            return True
        if events.offsets[0] >= self._events_held[0]:
            self._events_held = max(events.reader.high, events.reader.next), time.monotonic()
        return time.monotonic() - self._events_held[1] >= self._grace

    def _free_labels(self) -> int:
        """The labels that no event can still precede. A fetch of earlier events may be on its
        way, so the broker is asked for their end after the labels came."""
        events, labels = self._merged.events, self._merged.labels
        if events.reader.end is not None:
            return len(labels)
        if len(events) or not len(labels):
            # The usual case: the next event takes the labels along, and nobody need ask.
            return 0
        if self._fence is None:
            self._labels_held_since = self._labels_held_since or time.monotonic()
            if time.monotonic() - self._labels_held_since >= _FENCE_SECONDS:
                self._fence = labels.reader.high, self._ask_events_end()
            return 0
        labels_end, events_end = self._fence
        if not events_end.done() or events_end.result() > events.reader.next:
            return 0
        free = int(labels.offsets.searchsorted(labels_end))
        if not free or labels.reader.next >= labels_end:
            self._fence = self._labels_held_since = None
        return free

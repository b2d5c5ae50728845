"""Brings labels to their events, however their topics are partitioned.

Only a partition's ledger knows which ids it has. So the relay merges all label topics into one
log, which every partition reads as it would its own labels, and which recovery can read again.
"""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from flows.codecs.codec import Decoded, Messages
from flows.codecs.mapping.labels import label_translator
from flows.errors import JobError
from flows.job.gaps import source_gaps
from flows.job.merging import AT_ONCE
from flows.job.strays import StrayReader, first_to_relay
from flows.job.topic_buffer import TopicBuffer
from flows.job.topics import Sink
from flows.kafka.broker import Broker
from flows.kafka.consumer import Partition
from flows.kafka.inbox import Mailbox
from flows.kafka.reader import skip_advice
from flows.kafka.relayed import MARKS, Mark, Origin
from flows.processor import Processor
from flows.state.position import Position, RelayPosition, SourceOffsets
from flows.state.state import State
from learners.arrays import Ints
from learners.engine.inputs import Labels

_BATCH = 4096
_TAIL = 2 * _BATCH
"""The log's last records, among which there is a mark."""
_QUIET_SECONDS = 10.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RelayPlan:
    """What a start has found out before any partition begins."""

    broker: Broker
    starts: SourceOffsets
    """By `job.start`, for the topics that the state does not know."""
    ends: SourceOffsets | None
    """If the job is to stop there."""


class Relay:
    """Runs beside partition 0, whose claim, producer and checkpoints it uses.

    Each record says where it came from, so the log's tail tells a restart where to go on, and no
    label is relayed twice.
    """

    def __init__(
        self, plan: RelayPlan, state: State, sink: Sink, mailbox: Mailbox, at: Position
    ) -> None:
        assert at.relay
        self._mailbox = mailbox
        self._plan, self._broker, self._state, self._sink = plan, plan.broker, state, sink
        self._offsets = {topic: [*own] for topic, own in (plan.starts | at.relay.sources).items()}
        self._saved, self._begun, self._next_look = at.relay, False, 0.0
        self._buffers: dict[Partition, TopicBuffer[Labels]] = {}
        self._mark: Mark | None = None
        """The last that it wrote."""
        self._direct: dict[Partition, RelayPosition] = {}
        """Of the partitions that have read labels of their own."""
        self._warn_at: float | None = None
        self._has_caught_up = False
        if at.relay.begun:
            self._begin()
            if gaps := source_gaps(plan.broker, self._offsets, at):
                raise JobError(f"{next(iter(gaps.values())).text}; {skip_advice()}")

    @property
    def position(self) -> RelayPosition:
        if not self._begun:
            return msgspec.structs.replace(self._saved, sources=self._offsets)
        return RelayPosition(self._sources(), self._sink.relay_end, begun=True)

    @property
    def lag(self) -> int:
        return sum(one.lag for one in self._buffers.values())

    @property
    def is_idle(self) -> bool:
        """Whether it has nothing to do until a label comes, or a topic gains partitions."""
        return self._has_caught_up

    def forward(self, processor: Processor) -> None:
        """Relay a batch, if there is one."""
        self._has_caught_up = False
        if self._sink.congested or self._sink.stalled or not (self._begun or self._begin()):
            return
        self._open_partitions(processor)
        self._warn_at = self._warn_at or time.monotonic() + _QUIET_SECONDS
        buffers = list(self._buffers.values())
        at_end = [one.catch_up() for one in buffers]
        order = _in_time_order(buffers, at_end)
        records = self._records(processor, buffers, order) if len(order) else []
        self._has_caught_up = caught_up = all(at_end) and not any(map(len, buffers))
        if records and not caught_up:
            self._mailbox.inbox.woken.add(self._mailbox.owner)
        if records or caught_up:
            self._warn_at = math.inf
        elif time.monotonic() > self._warn_at:
            self._warn_at = math.inf
            log.warning("All partitions wait until the relay can read every topic of labels.")
        if not records and not caught_up:
            return
        # Also past mere transaction markers, as a process that starts waits for the topics' ends.
        if (mark := Mark(self._sources(), caught_up)) != self._mark or records:
            self._mark = mark
            self._sink.send_relayed(Messages.of([*records, (None, msgspec.json.encode(mark))]))

    def close(self) -> None:
        for one in self._buffers.values():
            one.reader.close()

    def _begin(self) -> bool:
        if self._saved.begun:
            self._look_at_partitions()
        elif not self._follow_partitions():
            return False
        self._offsets = relayed_offsets(self._broker, self._offsets, self._saved.end)
        self._begun = True
        return True

    def _follow_partitions(self) -> bool:
        """Wait until each has a place in the log, and go on where it read labels of its own."""
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + self._state.poll_seconds / 4
        identity = self._state.identity()
        if self._look_at_partitions() < identity.partitions:
            return False
        for where, own in self._direct.items():
            # Partitions that the topic has gained are read from their first offsets.
            del self._offsets.get(where.topic, [])[identity.first_partitions :]
            _note(self._offsets, where, first_to_relay(self._broker, where, own))
        return True

    def _look_at_partitions(self) -> int:
        """Returns how many have a place in the log."""
        topic, checkpoints = self._state.identity().topics["labels"], self._state.checkpoints()
        places = {n: own for n, one in checkpoints.items() if (own := one.position.relay)}
        self._direct = {
            Partition(topic, n): own for n, own in places.items() if own.direct is not None
        }
        return len(places)

    def _open_partitions(self, processor: Processor) -> None:
        """Also those that a topic has gained."""
        ends = self._plan.ends
        counts = {one: len(ends[one]) for one in ends} if ends else self._broker.label_partitions
        if len(self._buffers) == sum(counts.values()):
            return
        for topic, count in counts.items():
            translator = label_translator(processor.setup.settings, topic)
            for where in {Partition(topic, n) for n in range(count)} - self._buffers.keys():
                known = self._offsets[topic][where.number :]
                start = known[0] if known else self._broker.extent(*where)[0]
                end = ends[topic][where.number] if ends else None
                own = self._direct.get(where) or RelayPosition()
                reader = StrayReader(self._mailbox, where, start, end, own)
                decode = processor.codec.decode_labels
                self._buffers[where] = TopicBuffer(reader, decode, translator, _BATCH)
        self._buffers = dict(sorted(self._buffers.items()))

    def _records(
        self, processor: Processor, buffers: list[TopicBuffer[Labels]], order: Ints
    ) -> list[tuple[str | None, bytes]]:
        """`order` names the buffer of each next label."""
        counts = np.bincount(order).tolist()
        taken = {at: buffers[at].take(count) for at, count in enumerate(counts) if count}
        letters = [
            letter
            for one in taken.values()
            for letter in processor.dead_letters(one, one.rejections)
        ]
        if letters:
            # A restart does not go back behind what the log has.
            self._sink.send_letters(Messages.of(letters))
            self._sink.flush()
        each = {at: _relayed(one) for at, one in taken.items()}
        return [record for at in order.tolist() if (record := next(each[at]))]

    def _sources(self) -> SourceOffsets:
        for where, buffer in self._buffers.items():
            _note(self._offsets, where, buffer.resume_offset)
        return {topic: [*own] for topic, own in self._offsets.items()}


def relayed_offsets(broker: Broker, offsets: SourceOffsets, since: int) -> SourceOffsets:
    """Where the relay stands, given its `offsets` when it had written up to `since`."""
    topic, offsets = broker.settings.relay_topic, {one: [*offsets[one]] for one in offsets}
    broker.settled_end(topic, 0)
    for record in broker.last_records(topic, 0, _TAIL, since):
        if key := record.key():
            origin = Origin.of(key)
            _note(offsets, Partition(origin.topic, origin.partition), origin.offset + 1)
        elif mark := MARKS.one(record.value()):
            offsets |= mark.sources
    return offsets


def _note(offsets: SourceOffsets, where: Partition, offset: int) -> None:
    own = offsets.setdefault(where.topic, [])
    own += [0] * (where.number + 1 - len(own))
    own[where.number] = offset


def _in_time_order(buffers: list[TopicBuffer[Labels]], at_end: list[bool]) -> Ints:
    """The buffers of the next labels, as far as none can still be passed by another."""
    if not any(map(len, buffers)):
        return np.empty(0, np.int64)
    present = max(one.present for one in buffers)
    times = [
        np.maximum.accumulate(one.times(ended, present))
        for one, ended in zip(buffers, at_end, strict=True)
    ]
    open_ends = [own.max(initial=AT_ONCE) for own, e in zip(times, at_end, strict=True) if not e]
    merged = np.concatenate(times)
    order = merged.argsort(kind="stable")[:_BATCH]
    if open_ends:
        order = order[merged[order] <= min(open_ends)]
    return np.repeat(np.arange(len(buffers)), [*map(len, times)])[order]


def _relayed(labels: Decoded[Labels]) -> Iterator[tuple[str | None, bytes] | None]:
    assert labels.columns.timestamps is not None
    places = zip(labels.offsets.tolist(), labels.columns.timestamps.tolist(), strict=True)
    for row, (place, message) in enumerate(zip(places, labels.translated, strict=True)):
        origin = Origin(labels.topic, labels.partition or 0, *place)
        yield None if row in labels.rejections else (origin.key, message)

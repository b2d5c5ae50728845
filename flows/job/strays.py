"""Strays: labels that a partition read as its own, before the relay, and found no event for.

Their events may be on other partitions, as keys move before the job notices that its topics have
grown. So the relay begins with them.
"""

import logging
import zlib
from contextlib import closing

import numpy as np
from confluent_kafka import Message

from flows.codecs.mapping.labels import label_translator
from flows.job.topic_buffer import TopicBuffer
from flows.kafka.broker import Broker
from flows.kafka.consumer import Partition, offset_of
from flows.kafka.inbox import Mailbox
from flows.kafka.reader import Reader
from flows.processor import Processor
from flows.state.position import RelayPosition
from learners.arrays import Ints
from learners.engine.hashing import Words

_BLOCK, _BATCH = 50_000, 4096
_MOST_SEARCHED = 5_000_000
_RECENT_OFFSETS, _RECENT_MILLISECONDS = 500_000, 600_000
"""How far it looks for labels that have given up waiting, as under a short early window."""

log = logging.getLogger(__name__)


class StrayReader(Reader):
    """Of the labels that a partition has read as its own, it gives only the strays."""

    def __init__(
        self, mailbox: Mailbox, where: Partition, start: int, end: int | None, at: RelayPosition
    ) -> None:
        super().__init__(mailbox.inbox.kafka, *where, start, end, mailbox)
        self._direct = at.direct if at.strays and at.direct else 0
        self._strays = set(unpacked(at.strays).tolist())

    def _poll(self, most: int, seconds: float) -> list[Message]:
        records = super()._poll(most, seconds)
        if not records or offset_of(records[0]) >= self._direct:
            return records
        return [
            one for one in records if (at := offset_of(one)) >= self._direct or at in self._strays
        ]


def find_strays(broker: Broker, partition: int, direct: int, processor: Processor) -> Ints:
    """Their offsets, in order. The partition has read its own labels up to `direct`."""
    where, ledger = Partition(broker.settings.topics.labels, partition), processor.engine.ledger
    unfound = waiting = ledger.waiting_labels()
    looks_for_dropped = processor.counts()["labels_unmatched"] > 0
    first = max(broker.extent(*where)[0], direct - _MOST_SEARCHED)
    found, end, latest = [np.empty(0, np.int64)], direct, 0
    while end > first and (len(unfound) or looks_for_dropped):
        start = max(first, end - _BLOCK)
        offsets, prints, timestamps = _read(broker, where, range(start, end), processor)
        is_stray, latest = np.isin(prints, waiting), timestamps.max(initial=latest)
        if looks_for_dropped:
            is_recent = timestamps >= latest - _RECENT_MILLISECONDS
            is_stray |= is_recent & ~ledger.has_decisions(prints)
            looks_for_dropped = bool(is_recent.all()) and direct - start < _RECENT_OFFSETS
        found.insert(0, offsets[is_stray])
        unfound, end = unfound[~np.isin(unfound, prints)], start
    if len(unfound):
        log.warning(
            "Partition %d: %s labels that wait for their events are not in %s from offset %d on, "
            "so they can only meet events of this partition.",
            *(partition, f"{len(unfound):,}", where.topic, first),
        )
    if len(strays := np.concatenate(found)):
        log.info(
            "Partition %d passes on %s labels that have found no event there.",
            *(partition, f"{len(strays):,}"),
        )
    return strays


def first_to_relay(broker: Broker, where: Partition, at: RelayPosition) -> int:
    assert at.direct is not None
    if not at.strays:
        return at.direct
    return min(max(int(unpacked(at.strays)[0]), broker.extent(*where)[0]), at.direct)


def packed(offsets: Ints) -> bytes:
    """Small enough for a checkpoint."""
    steps = np.diff(offsets, prepend=0).astype("<i8")
    return zlib.compress(steps.tobytes()) if len(steps) else b""


def unpacked(strays: bytes) -> Ints:
    return np.frombuffer(zlib.decompress(strays) if strays else b"", "<i8").cumsum()


def _read(
    broker: Broker, where: Partition, span: range, processor: Processor
) -> tuple[Ints, Words, Ints]:
    """The offsets, fingerprints and timestamps of the labels that can be used."""
    none = np.empty(0, np.int64)
    offsets, prints, timestamps = [none], [np.empty(0, np.uint64)], [none]
    translator = label_translator(processor.setup.settings, where.topic)
    with closing(Reader(broker.settings.kafka, *where, span.start, span.stop)) as reader:
        buffer = TopicBuffer(reader, processor.codec.decode_labels, translator, _BATCH)
        while not reader.at_end:
            buffer.refill(0.1)
            taken = buffer.take(len(buffer))
            labels = taken.usable_columns()
            assert labels.timestamps is not None
            offsets.append(taken.offsets[taken.usable])
            prints.append(processor.engine.label_prints(labels)[:, 0])
            timestamps.append(labels.timestamps)
    return np.concatenate(offsets), np.concatenate(prints), np.concatenate(timestamps)

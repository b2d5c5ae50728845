"""The control topic, read once for all the partitions of a process."""

import logging
import threading
import time
from bisect import bisect_left
from collections.abc import Iterator
from operator import itemgetter

from flows.codecs.control import decode_report
from flows.errors import JobError
from flows.kafka.broker import Broker
from flows.kafka.consumer import offset_of
from flows.kafka.reader import Reader
from flows.settings.tree import Settings
from learners.problem import MOST_DEPLOYED
from learners.sharing.exchange import Link
from learners.sharing.replica import RoundCache
from learners.sharing.rounds import Report
from producers.errors import InputError
from producers.kafka.topics import batch_bytes, create_topics, partition_counts, topic_configs

Record = tuple[int, Report | None]
"""With its offset."""

_FETCHED, _KEPT_BYTES, _RECORD_BYTES = 256, 32 << 20, 512
_UNUSED_SECONDS = 10.0
_FETCH_MILLISECONDS = 500
"""A record ends the wait at once, and nobody needs to hear of this topic's end."""
_HEADER_BYTES, _MOST_LESSON_BYTES, _USUAL_LIMIT = 1024, 512 << 10, 1 << 20

log = logging.getLogger(__name__)


class _Tail:
    """A reader, with the latest records that it has read."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.start, self.used_at = reader, reader.next, time.monotonic()
        self._records: list[Record] = []
        self._bytes = 0

    def read(self, offset: int, seconds: float) -> list[Record]:
        self.used_at, records = time.monotonic(), self._records
        if not records or records[-1][0] < offset:
            self._trim()
            for message in self.reader.fetch(_FETCHED, seconds):
                records.append(record := (offset_of(message), decode_report(message.value())))
                self._bytes += _size_of(record[1])
        first = bisect_left(records, offset, key=itemgetter(0))
        return records[first : first + _FETCHED]

    def _trim(self) -> None:
        while self._bytes > _KEPT_BYTES:
            offset, report = self._records.pop(0)
            self.start, self._bytes = offset + 1, self._bytes - _size_of(report)


class ControlTopic:
    """Its first partition is the control log. Thread-safe."""

    def __init__(
        self, settings: Settings, broker: Broker, partitions: int, model_bytes: int
    ) -> None:
        self._kafka, self.name, self._broker = settings.kafka, settings.topics.control_name, broker
        limit = self._ensure(model_bytes + model_bytes // 16 + _HEADER_BYTES)
        self._most_seed_bytes = max((limit - _HEADER_BYTES) * 16 // 17, model_bytes)
        self.batch_bytes = batch_bytes(self._kafka, [self.name])
        self.lesson_bytes = min(self.batch_bytes - _HEADER_BYTES, _MOST_LESSON_BYTES)
        self.end_at_start, self._partitions = self.extent()[1], partitions
        self._cache, self._lock = RoundCache(), threading.Lock()
        self._tails: list[_Tail] = []

    def link(self, partition: int, start: int | None = None) -> Link:
        start = self.end_at_start if start is None else start
        return Link(partition, self._partitions, self._cache, start, self._most_seed_bytes)

    def extent(self) -> tuple[int, int]:
        """A new leader can show an earlier end for a moment, so it waits for the real one."""
        end = self._broker.settled_end(self.name, 0)
        return self._broker.extent(self.name, 0)[0], end

    def read(self, offset: int, seconds: float = 0) -> list[Record]:
        """Some of the records from this offset on. A partition far behind gets its own reader."""
        with self._lock:
            covering = (one for one in self._tails if one.start <= offset <= one.reader.next)
            if not (tail := max(covering, key=lambda one: one.reader.next, default=None)):
                reader = Reader(self._kafka, self.name, 0, offset, wait=_FETCH_MILLISECONDS)
                self._tails.append(tail := _Tail(reader))
            try:
                records = tail.read(offset, seconds)
            except JobError as error:
                cause = str(error).partition(";")[0]
                raise JobError(
                    f"{cause}; start the job again, and it skips those records"
                ) from None
            for unused in [
                one for one in self._tails if one.used_at < tail.used_at - _UNUSED_SECONDS
            ]:
                unused.reader.close()
                self._tails.remove(unused)
            return records

    def read_to_end(self, offset: int) -> Iterator[Record]:
        """As far as it can be read now: an open transaction hides all that follows it."""
        self._broker.settled_end(self.name, 0)
        for batch in self._broker.read(self.name, 0, offset, self._broker.extent(self.name, 0)[1]):
            yield from ((offset_of(one), decode_report(one.value())) for one in batch)

    def close(self) -> None:
        for tail in self._tails:
            tail.reader.close()

    def _ensure(self, largest: int) -> int:
        """The largest record holds a whole shared model, as after a swap. A new topic has room
        for one with a full lineup. Returns the topic's limit."""
        if not partition_counts(self._kafka, [self.name]):
            limit = {"max.message.bytes": str(max((MOST_DEPLOYED + 2) * largest, _USUAL_LIMIT))}
            create_topics(self._kafka, [self.name], 1, {"cleanup.policy": "delete"} | limit)
        config = topic_configs(self._kafka, [self.name]).get(self.name, {})
        if int(config.get("max.message.bytes", largest)) < largest:
            raise JobError(
                f"{self.name} must take the whole shared model in one record; give it a "
                f"max.message.bytes of {largest} or more"
            )
        return int(config.get("max.message.bytes", _USUAL_LIMIT))


def open_control(
    settings: Settings, broker: Broker, partitions: int, model_bytes: int, *, required: bool
) -> ControlTopic | None:
    """A job that may not create the topic, and never asked for it, does without."""
    try:
        return ControlTopic(settings, broker, partitions, model_bytes)
    except InputError as error:
        advice = f"create {settings.topics.control_name}, and let the job read and write it"
        if required:
            raise JobError(f"{error}; {advice}, or give --sharing none") from None
        log.warning(
            "Keys learn together only within each partition: %s. To mend it, %s.", error, advice
        )
        return None


def _size_of(report: Report | None) -> int:
    return _RECORD_BYTES + (len(report.lessons) + len(report.seed or b"") if report else 0)

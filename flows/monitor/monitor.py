"""The monitor: it reads the job's output topics into a tally, and gives figures on request."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from confluent_kafka import Message

from flows.codecs.outputs import DEAD_LETTERS, DECISIONS, OUTCOMES, PROGRESS, OutputDecoder
from flows.errors import JobError
from flows.kafka.topic_reader import BATCH, TopicReader
from flows.messages import Progress
from flows.monitor.figures import Figures, figures_of
from flows.monitor.tally import Tally
from flows.settings.names import load_naming
from flows.settings.tree import Settings
from producers.messages.times import duration, iso_time, now

_POLL_SECONDS = 0.2
_PROGRESS_SECONDS = 2
_PATIENCE_SECONDS = 5
_NOTABLE_BACKLOG = 50_000
_MISSED_CHECKPOINTS = 6


class Monitor:
    """Tallies the job's output, from the start or from `since` in epoch milliseconds."""

    def __init__(self, settings: Settings, since: int | None = None) -> None:
        topics = self._topics = settings.topics
        self._tally = Tally(load_naming(settings), settings.feedback.kind == "chargeback")
        self._stopped_after = max(
            _MISSED_CHECKPOINTS * duration(settings.job.checkpoint_interval), 60_000
        )
        self._decoders: dict[str | None, OutputDecoder[Any]] = {
            topics.decisions: DECISIONS.using(settings.schema_registry),
            topics.outcomes: OUTCOMES.using(settings.schema_registry),
            topics.dead_letters: DEAD_LETTERS,
        }
        followed = (topics.decisions, topics.outcomes, topics.dead_letters)
        self._reader = TopicReader(settings.kafka, (*followed, topics.events))
        self._extents = {
            partition: offsets
            for topic in followed
            for partition, offsets in self._reader.extents(topic, since).items()
        }
        self._lock = threading.Lock()
        self._progress: list[Progress] = []
        self._unreadable = self._backlog = 0
        self._trouble: str | None = None
        self._failure: Exception | None = None
        self._failed = threading.Event()

    def close(self) -> None:
        self._reader.close()

    @property
    def written(self) -> int:
        """How many messages there were to read at the start."""
        return sum(map(len, self._extents.values()))

    def read_written(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Read the messages that were there at the start, for `--once`."""
        for partition, offsets in self._extents.items():
            for batch in self._reader.read(partition, offsets):
                self._add(batch)
                advance(len(batch))
        self._read_progress()

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keep reading, in a thread."""
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=(stop,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def wait(self, seconds: float) -> None:
        """Sleep while following, and raise the error if one stops the thread."""
        self._failed.wait(seconds)
        if self._failure:
            raise self._failure

    def figures(self, key: str | None = None, listed_keys: int = 50) -> Figures:
        with self._lock:
            return figures_of(
                self._tally,
                now(),
                key=key,
                listed_keys=listed_keys,
                progress=self._progress,
                warnings=list(self._warnings()),
            )

    def _warnings(self) -> Iterator[str]:
        if trouble := self._failure or self._reader.consumer.retrying or self._trouble:
            yield f"These figures may be stale: {trouble}"
        if self._backlog > _NOTABLE_BACKLOG:
            yield f"Catching up: {self._backlog:,} messages are still to be read."
        if self._progress:
            checkpoint = min(each.time for each in self._progress)
            if 0 <= checkpoint < now() - self._stopped_after:
                yield f"The job seems stopped: its last checkpoint was at {iso_time(checkpoint)}."
        if self._unreadable:
            yield f"{self._unreadable:,} messages on the output topics are not the job's."

    def _follow(self, stop: threading.Event) -> None:
        try:
            consumer = self._reader.consumer
            consumer.assign({partition: each.start for partition, each in self._extents.items()})
            due, batch = 0.0, list[Message]()
            while not stop.is_set():
                batch = batch or consumer.poll_batch(BATCH, _POLL_SECONDS)
                try:
                    self._add(batch)
                except JobError as error:
                    # The schema registry is down, and the batch is kept for when it is back.
                    self._trouble = str(error)
                    stop.wait(_POLL_SECONDS)
                    continue
                batch = []
                if time.monotonic() > due:
                    self._backlog = self._reader.lag()
                    self._read_progress()
                    due = time.monotonic() + _PROGRESS_SECONDS
        except Exception as error:
            self._failure = error
            self._failed.set()

    def _read_progress(self) -> None:
        try:
            committed = self._reader.committed(self._topics.events, _PATIENCE_SECONDS)
        except JobError as error:
            self._trouble = str(error)
        else:
            decoded = (PROGRESS.one(each.metadata) for each in committed)
            self._progress, self._trouble = [each for each in decoded if each], None

    def _add(self, batch: list[Message]) -> None:
        groups = defaultdict(list)
        for record in batch:
            topic = record.topic()
            # Outcomes are numbered, and so deduplicated, within their partition.
            partition = record.partition() if topic == self._topics.outcomes else 0
            groups[topic, partition].append(record)
        # First, since decoding can wait for the schema registry, and can fail.
        decoded = {place: self._decoders[place[0]].many(each) for place, each in groups.items()}
        with self._lock:
            for (topic, partition), (messages, read) in decoded.items():
                if topic == self._topics.decisions:
                    written = np.array([record.timestamp()[1] for record in read], np.int64)
                    self._tally.add_decisions(messages, written, now())
                elif topic == self._topics.outcomes:
                    self._tally.add_outcomes(partition or 0, messages)
                else:
                    self._tally.add_letters(messages)
                self._unreadable += len(groups[topic, partition]) - len(read)

"""Tells monitors that a partition is alive, how it does, and which job it belongs to."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from flows.messages import (
    NOTABLE_LAG,
    PROGRESS_BYTES,
    VERSION,
    JobDescription,
    Limits,
    Names,
    Progress,
    Start,
)
from flows.settings.setup import Setup
from flows.state.checkpoint import Checkpoint
from learners.engine.counts import LABEL_FATES
from learners.engine.engine import Engine
from producers.messages.times import EARLIEST, duration, now

INTERVAL = 5000
"""In milliseconds, as often as Kafka's own consumers commit."""
_LONGEST_INTERVAL = 30_000
_MINUTE = 60_000
_KEPT_STARTS = 8
_EVENT_FATES = "events_decided", "events_dead", "events_filtered"
_LABEL_COUNTS = *LABEL_FATES, "labels_broadcast", "labels_broadcast_matched"


class ProgressReporter:
    """Makes one partition's `Progress`. `clock` is monotonic, in seconds."""

    def __init__(self, job: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._job, self._clock = job, clock
        self._last = self._now()
        self._samples: deque[tuple[int, Counter[str]]] = deque(maxlen=62)
        """The counts, once a minute."""
        self._lagging: tuple[int, int] | None = None
        """Since when events have been waiting, and how many had been read by then."""
        self._described: tuple[Setup, JobDescription] | None = None
        self.phase = "starting"

    @property
    def is_due(self) -> bool:
        return self._clock() >= self.due_at

    @property
    def due_at(self) -> float:
        """The same moments for all partitions, so that one request takes their commits."""
        return (self._last // INTERVAL + 1) * INTERVAL / 1000

    def report(
        self, setup: Setup, engine: Engine, saved: Checkpoint, event_lag: int, label_lag: int
    ) -> Progress:
        """`saved` is the last checkpoint that has reached the disk."""
        counts, clock = engine.counters.by_name(), self._now()
        interval, self._last = min(max(clock - self._last, INTERVAL), _LONGEST_INTERVAL), clock
        if not self._samples or clock - self._samples[-1][0] >= _MINUTE:
            self._samples.append((clock, Counter(counts)))
        return Progress(
            VERSION,
            saved.time,
            engine.ledger.waiting,
            len(engine.keys),
            counts,
            job=self._description(setup),
            sent=now(),
            interval=interval,
            phase=self.phase,
            event_lag=event_lag,
            label_lag=label_lag,
            behind=self._behind(event_lag, sum(counts[name] for name in _EVENT_FATES)),
            recent_events=self._growth(counts, _EVENT_FATES, 10 * _MINUTE),
            recent_labels=self._growth(counts, _LABEL_COUNTS, 60 * _MINUTE),
            starts=saved.starts,
        )

    def _description(self, setup: Setup) -> JobDescription:
        if not self._described or self._described[0] is not setup:
            self._described = setup, describe(self._job, setup)
        return self._described[1]

    def _now(self) -> int:
        return round(1000 * self._clock())

    def _growth(self, counts: dict[str, int], names: tuple[str, ...], span: int) -> dict[str, int]:
        old = [then for at, then in self._samples if at <= self._last - span]
        then = old[-1] if old else self._samples[0][1]
        return {name: more for name in names if (more := counts[name] - then[name]) > 0}

    def _behind(self, lag: int, read: int) -> int:
        """At the rate since events began to wait: an idle job's rate says nothing of its speed."""
        if lag <= NOTABLE_LAG:
            self._lagging = None
            return 0
        since, before = self._lagging = self._lagging or (self._last, read)
        if self._last - since < INTERVAL:
            return 0
        return lag * (self._last - since) // max(read - before, 1)


def describe(job: str, setup: Setup) -> JobDescription:
    settings, vocabulary = setup.settings, setup.vocabulary
    guards, models = settings.guards, setup.scorer.names if setup.scorer else ()
    roles = vocabulary.harmless, vocabulary.flagging
    return JobDescription(
        job,
        settings.topics.decisions,
        setup.models_version,
        guards.shadow,
        guards.freeze,
        settings.feedback.kind,
        duration(settings.job.checkpoint_interval),
        settings.decisions.baseline_threshold,
        settings.costs.currency,
        Names(vocabulary.labels, vocabulary.actions, *roles, tuple(models)),
        Limits(guards.max_fpr, guards.capacity_per_hour, guards.shared_capacity_per_hour),
    )


def with_start(setup: Setup, engine: Engine, before: Checkpoint | None) -> list[Start]:
    """The latest starts, with the one that is under way."""
    versions, guards = (setup.models_version, setup.settings_version), setup.settings.guards
    reached = engine.clock.watermark
    start = Start(
        now(),
        reached if before and reached > EARLIEST else None,
        setup.settings_version,
        guards.shadow,
        guards.freeze,
        changed=before is not None and (before.models, before.settings) != versions,
    )
    return [*(before.starts if before else ()), start][-_KEPT_STARTS:]


def encode(progress: Progress) -> bytes:
    """Kafka refuses a commit with too much metadata, and users' names have any length."""
    texts = map(msgspec.json.encode, _ever_shorter(progress))
    return next(text for text in texts if len(text) <= PROGRESS_BYTES)


def _ever_shorter(progress: Progress) -> Iterator[Progress]:
    yield progress
    if job := progress.job:
        job = replace(job, names=job.names and replace(job.names, models=()))
        yield replace(progress, job=job)
        progress = replace(progress, starts=progress.starts[-2:])
        yield replace(progress, job=job)
        yield replace(progress, job=replace(job, names=None))
        yield replace(progress, job=replace(job, names=None, limits=None, currency=None))

"""All that is checked and settled before a first message is read. A refusal changes nothing."""

import logging
import threading
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from flows.codecs.decoding import classifiers_behind
from flows.errors import JobError
from flows.job import descriptors
from flows.job.metrics import JobMetrics
from flows.job.stopping import Stop, fatal_errors
from flows.kafka.broker import Broker, more_partitions, topics_with_offsets
from flows.kafka.reader import Reader
from flows.settings.setup import Setup, resolve_setup
from flows.settings.tree import Settings
from flows.state.checkpoint import Checkpoint
from flows.state.folder import StateFolder, check_fit, new_identity
from flows.state.position import Position
from flows.state.warm import WarmStart
from learners.classifiers.scorer import Scorer
from learners.registry import learner_class
from producers.errors import InputError
from producers.kafka.topics import batch_bytes, ensure_topics
from producers.messages.times import milliseconds

_WATCH_SECONDS = 2
_EVENTS_SAMPLED = 100

log = logging.getLogger(__name__)


class Job:
    """What the lanes of one process share."""

    def __init__(self, settings: Settings, scorer: Scorer | None) -> None:
        self.settings, self.state = settings, StateFolder(Path(settings.job.state))
        self.stop = Stop(self.state.path)
        start = _start_time(settings.job.start)
        self.setup = _resolved(settings, scorer)
        checkpoints = self._check_state()
        self.partitions = ensure_topics(settings.kafka, settings.topics)
        if self.state.exists():
            self._check_partitions(self.state.identity().partitions)
        self.broker = Broker(settings)
        self.batch_bytes = batch_bytes(settings.kafka, settings.topics.names[2:])
        if not self.setup.scorer and not settings.models.precomputed:
            self._count_precomputed_scores(checkpoints)
        numbers = range(self.partitions)
        self.fresh = {n: self._first_position(n, start) for n in numbers if n not in checkpoints}
        source = self.fresh and settings.job.warm_start
        self.warm_start = WarmStart(Path(source), self.setup) if source else None
        if settings.job.warm_start and not self.fresh:
            log.info("--warm-start is ignored, since %s has its own learners.", self.state.path)
        self.ends = {n: self.input_ends(n) for n in numbers if settings.job.until_end}
        starts = self.fresh | {n: checkpoint.position for n, checkpoint in checkpoints.items()}
        self.backlog = sum(ends[0] - starts[n].events for n, ends in self.ends.items())
        self.on_progress: Callable[[int], None] = lambda events: None
        self.metrics = JobMetrics()
        address = settings.job.metrics_address
        self._server = self.metrics.serve(address) if address else None
        self.state.create(
            new_identity(self.setup, topics_with_offsets(settings.topics), self.partitions)
        )
        self.identity = self.state.identity()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="watcher", daemon=True)
        self._watcher.start()

    def input_ends(self, partition: int) -> tuple[int, int]:
        # Labels first: every label below its end then has its event below the other.
        labels = self.broker.extent(self.settings.topics.labels, partition)[1]
        return self.broker.extent(self.settings.topics.events, partition)[1], labels

    def open_inputs(
        self, partition: int, start: Position, ends: tuple[int, int] | None
    ) -> tuple[Reader, Reader]:
        kafka, topics = self.settings.kafka, self.settings.topics
        return (
            Reader(kafka, topics.events, partition, start.events, ends[0] if ends else None),
            Reader(kafka, topics.labels, partition, start.labels, ends[1] if ends else None),
        )

    def close(self) -> None:
        self._closed.set()
        self._watcher.join(_WATCH_SECONDS)
        if not self._watcher.is_alive():
            self.broker.close()
        if self._server:
            self._server.close()

    def _watch(self) -> None:
        with fatal_errors():
            while not self._closed.wait(_WATCH_SECONDS):
                descriptors.check_room()
                self.broker.check_topics(self.partitions)

    def _check_state(self) -> dict[int, Checkpoint]:
        if not self.state.exists():
            return {}
        identity, folder = self.state.identity(), self.state.path
        if not identity.topics:
            raise JobError(f"{folder} is a backtest's state: give it as --warm-start instead")
        check_fit(identity, self.setup, folder)
        for role, name in topics_with_offsets(self.settings.topics).items():
            if identity.topics[role] != name:
                raise JobError(
                    f"the state in {folder} belongs to the {role} topic {identity.topics[role]}, "
                    f"not {name}; go back to that, or use a new state folder"
                )
        return self.state.checkpoints()

    def _check_partitions(self, stored: int) -> None:
        if stored != self.partitions:
            raise JobError(more_partitions(self.settings.topics.events, self.partitions, stored))

    def _first_position(self, partition: int, start: int | str) -> Position:
        topics, broker = self.settings.topics, self.broker
        first, end = broker.extent(topics.decisions, partition)
        if first < end and not self.settings.job.take_over:
            raise JobError(
                f"{topics.decisions} already has decisions that {self.state.path} does not know. "
                "Give the job's own --state, or other [topics]; if that job has stopped and its "
                "state is lost, add --take-over, which resumes after its last decision"
            )
        events, labels = (
            broker.offset_at(topic, partition, start)
            if isinstance(start, int)
            else broker.extent(topic, partition)[start == "latest"]
            for topic in (topics.events, topics.labels)
        )
        return Position(events, labels, end)

    def _count_precomputed_scores(self, checkpoints: dict[int, Checkpoint]) -> None:
        """As many as the state has had so far, or else as the latest events carry."""
        if any(one.models != "precomputed" for one in checkpoints.values()):
            raise JobError(
                f"the job in {self.state.path} has had models: give --models, or the setting "
                "models.precomputed if events now carry their scores"
            )
        if checkpoints:
            count = checkpoints[min(checkpoints)].decider.lineages[0].origin.models
        else:
            topic, numbers = self.settings.topics.events, range(self.partitions)
            latest = (self.broker.last_messages(topic, n, _EVENTS_SAMPLED) for n in numbers)
            count = classifiers_behind(chain.from_iterable(latest), self.setup.problem.labels)
        log.info("Without --models, events must carry the scores of %d classifier(s).", count)
        models = replace(self.settings.models, precomputed=count)
        self.setup = resolve_setup(replace(self.settings, models=models), None)


def _resolved(settings: Settings, scorer: Scorer | None) -> Setup:
    setup = resolve_setup(settings, scorer)
    if learner_class(setup.learner).backtest_only:
        raise JobError(f"learner {setup.learner} runs only in backtest")
    return setup


def _start_time(start: str) -> int | str:
    if start.lower() in ("earliest", "latest"):
        return start.lower()
    try:
        return max(0, milliseconds(start))
    except InputError as error:
        raise JobError(f"--start takes earliest, latest or a time: {error}") from None

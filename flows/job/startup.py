"""All that is checked and settled before a first message is read. A refusal changes nothing."""

import logging
import threading
from collections.abc import Iterator

from msgspec.structs import replace

from flows.codecs.decoding import classifiers_behind
from flows.codecs.mapping.events import event_translator
from flows.codecs.schemas.output import output_writers
from flows.errors import JobError
from flows.job.clients import Clients
from flows.job.control import ControlTopic, open_control
from flows.job.growth import events_partitions, first_relayed, grow_outputs, log_growth
from flows.job.job import Job
from flows.job.label_route import open_broker, sample
from flows.job.lineups import Lineups
from flows.job.metrics import JobMetrics
from flows.job.placement import ALONE, Placement
from flows.job.relay import RelayPlan
from flows.job.stopping import Stop
from flows.job.task import PartitionTask
from flows.job.topics import Sink, Source
from flows.job.watcher import Watcher
from flows.kafka.broker import topics_with_offsets
from flows.kafka.consumer import Partition
from flows.kafka.inbox import Mailbox
from flows.kafka.relayed import RelayStart
from flows.lineup.resuming import KeptModels, start_warm
from flows.lineup.stored import settle
from flows.losses import BroadcastLossLog
from flows.outside_room import with_outside_room
from flows.settings.setup import PRECOMPUTED, Setup, check_streaming, resolve_setup
from flows.settings.tree import Settings
from flows.state.checkpoint import Checkpoint
from flows.state.errors import FencedError
from flows.state.identity import check_fit, new_identity
from flows.state.opening import open_state
from flows.state.position import Position, RelayPosition, SourceOffsets
from flows.state.remote.state import BucketState
from flows.state.state import Claim
from flows.state.warm import WarmStart, is_shared, state_in
from flows.web import WebServer
from learners.classifiers.scorer import Scorer
from learners.engine.policy import check_room_apart
from learners.sharing.model import SharedModel
from producers.errors import InputError
from producers.kafka.topics import batch_bytes
from producers.messages.times import duration, milliseconds

log = logging.getLogger(__name__)


class Runtime:
    """A job's process: it checks the state against Kafka, and opens tasks."""

    job: Job

    def __init__(
        self, settings: Settings, scorer: Scorer | None, placement: Placement = ALONE
    ) -> None:
        patience = duration(settings.job.broker_patience) / 1000
        self._settings, self._state = settings, open_state(settings.job, patience=patience)
        if self._state.fences and settings.kafka.embedded:
            raise JobError(
                "a state in a bucket needs transactions, which the embedded broker lacks"
            )
        self.placement, self._scorer, self._stop = placement, scorer, Stop(self._state)
        self._metrics: JobMetrics | None = None
        self._server: WebServer | None = None
        self._workers, self._joining = 0, threading.Lock()
        self._claims: dict[int, Claim] = {}
        if self._state.exists():
            self._state.enrol()
        self._start()

    @property
    def has_closed_all(self) -> bool:
        """Whether all workers are through, and no partition was taken from any."""
        return not self._workers and not self._given_up

    def join(self, after: Job | None = None) -> Job | None:
        """For a worker, before it opens tasks. `after` is a job that it has left as outgrown: once
        all workers have, the start is made again, with the same state and so the same epoch."""
        with self._joining:
            if self.job is after:
                if self._workers:
                    return None
                self._wind_down()
                self._start(is_running=True)
            self._workers += 1
            return self.job

    def leave(self) -> None:
        with self._joining:
            self._workers -= 1

    def _start(self, is_running: bool = False) -> None:
        while not self._try_start(is_running):
            log.info("Another process has added partitions meanwhile.")

    def _try_start(self, is_running: bool) -> bool:
        settings, stop = self._settings, self._stop
        start = _start_time(settings.job.start)
        check_streaming(setup := resolve_setup(settings, self._scorer))
        checkpoints = self._check_state(setup)
        if checkpoints:
            setup = setup.keeping(any(one.engine.sharing for one in checkpoints.values()))
        elif settings.job.warm_start:
            setup = setup.keeping(is_shared(state_in(settings.job, settings.job.warm_start)))
        self.stored_policies = [
            policy.spec for one in checkpoints.values() for policy in one.engine.policies
        ]
        stored = self._state.identity() if self._state.exists() else None
        self._found = self._partitions = events_partitions(settings, stored)
        # Before any partition is converted.
        for number, checkpoint in checkpoints.items():
            config = setup.engine.for_partition(number, self._partitions)
            for policy in checkpoint.engine.policies[:1]:
                check_room_apart(config, policy)
        self._broker = open_broker(setup, self._state, checkpoints)
        if stored:
            self._partitions = grow_outputs(settings, stored.partitions, self._found)
        first_added = stored.first_partitions if stored else self._partitions
        relayed, outputs = self._broker.relayed, settings.topics.names[2:]
        self._batch_bytes = batch_bytes(settings.kafka, outputs + (settings.relay_topic,) * relayed)
        relay_end = self._broker.settled_end(settings.relay_topic, 0) if relayed else 0
        self._relay_start = RelayStart(relay_end, self._label_offsets("latest"))
        if setup.infers_classifiers:
            setup = setup.with_precomputed(self._count_precomputed_scores(setup, checkpoints))
        setup = with_outside_room(setup, checkpoints.values(), self._latest_events(setup))
        if count := setup.problem.outside:
            log.info(
                "Events can carry the scores of %d classifier(s) beside their features.", count
            )
        self.own_partitions = numbers = self.placement.partitions(self._partitions)
        self._given_up: set[int] = set()
        starts = {
            n: self._first_position(n, start) if n < first_added else self._added_position(n, setup)
            for n in numbers
            if n not in checkpoints
        }
        warm_start = self._warm_start(setup, wanted=any(n < first_added for n in starts))
        if control := self._control_topic(setup, checkpoints):
            self._batch_bytes = min(self._batch_bytes, control.batch_bytes)
        relay = self._relay_plan(start) if relayed else None
        ends = {n: self._ends(n) for n in numbers if settings.job.until_end}
        positions = starts | {n: checkpoint.position for n, checkpoint in checkpoints.items()}
        self.backlog = sum(ends[n][0] - positions[n].events for n in ends)
        # An incompatible subject is refused before the state is touched.
        output_writers(settings)
        bucket = self._state.bucket if isinstance(self._state, BucketState) else None
        metrics = self._metrics = self._metrics or JobMetrics(
            setup=setup, bucket=bucket, is_cut_off=lambda: not self._broker.reachable
        )
        if (address := settings.job.metrics_address) and not self._server:
            self._server = metrics.serve(address)
        topics = topics_with_offsets(settings.topics)
        is_new, identity = not self._state.exists(), new_identity(setup, topics, self._partitions)
        self._state.create(replace(identity, relayed=relayed))
        if stored and stored.partitions < self._partitions:
            self._state.grow(self._partitions)
            log_growth(stored.partitions, self._partitions)
        identity, models = self._state.identity(), KeptModels.of(self._state)
        if identity.partitions != self._partitions:
            self._broker.close()
            if control:
                control.close()
            return False
        if is_new and identity.relayed != relayed:
            raise JobError("another process found the labels partitioned otherwise; start again")
        setup = settle(
            self._state,
            models,
            warm_start.setup if warm_start else setup,
            control.end_at_start if control else None,
            is_running=is_running,
        )
        lineups = Lineups(self._state, models, setup, stop)
        found = starts, ends, warm_start, control, relay
        self.job = Job(setup, lineups, self._state, identity, stop, metrics, *found)
        for warning in setup.warnings(self._partitions):
            log.warning("%s", warning)
        is_broadcast = relayed and self._partitions > 1
        counts = [one.engine.counts for one in checkpoints.values()]
        unmatched = BroadcastLossLog(counts) if is_broadcast else None
        self._watcher = Watcher(
            self.job, self._broker, self._found, unmatched, self._given_up, self._confirm_claims
        )
        return True

    def open_clients(self) -> Clients:
        return Clients(self._broker, self._batch_bytes)

    def open_task(self, claim: Claim, clients: Clients) -> PartitionTask:
        """The claim comes first: the output topics' ends move until the last owner is gone."""
        self._claims[claim.partition] = claim
        fenced_by = claim if self._state.fences else None
        sink = Sink(clients, claim.partition, fenced_by)
        source = self._source(claim.partition, Mailbox(clients.inbox, claim.partition))
        try:
            return PartitionTask(self.job, claim, source, sink)
        except JobError:
            sink.close()
            raise

    def give_up(self, partition: int) -> None:
        """Raises FencedError if that was its last."""
        self._given_up.add(partition)
        self.job.metrics.given_up(partition)
        if self._given_up.issuperset(self.own_partitions):
            raise FencedError(partition)

    def close(self) -> None:
        self._wind_down()
        if self._server:
            self._server.close()

    def _wind_down(self) -> None:
        self._watcher.close()
        self.job.lineups.close()
        if self._watcher.wait():
            self._broker.close()
        if self.job.control:
            self.job.control.close()

    def _confirm_claims(self) -> None:
        for number, claim in self._claims.copy().items():
            try:
                claim.confirm()
            except FencedError:
                self.give_up(number)

    def _check_state(self, setup: Setup) -> dict[int, Checkpoint]:
        if not self._state.exists():
            return {}
        identity, folder = self._state.identity(), self._state
        if not identity.topics:
            raise JobError(
                f"{folder} is from a backtest or the library: give it as --warm-start instead"
            )
        check_fit(identity, setup, folder)
        checkpoints = self._state.checkpoints()
        relays = (one.position.relay for one in checkpoints.values())
        any_labels = identity.relayed or any(one and one.begun for one in relays)
        for role, name in topics_with_offsets(self._settings.topics).items():
            if identity.topics[role] != name and not (role == "labels" and any_labels):
                raise JobError(
                    f"the state in {folder} belongs to the {role} topic {identity.topics[role]}, "
                    f"not {name}; go back to that, or use a new state folder"
                )
        self._state.lineup()
        return checkpoints

    def _control_topic(
        self, setup: Setup, checkpoints: dict[int, Checkpoint]
    ) -> ControlTopic | None:
        """Recovery needs it too, even if the job will then share no more."""
        settings = self._settings
        has_used = any(one.engine.exchange for one in checkpoints.values())
        if not has_used and not (setup.shares and self._partitions > 1):
            return None
        required = has_used or bool(settings.decisions.sharing or settings.topics.control)
        size = SharedModel(setup.engine.problem).size if setup.shares else 0
        return open_control(settings, self._broker, self._partitions, size, required=required)

    def _source(self, partition: int, mailbox: Mailbox | None = None) -> Source:
        return Source(self._broker, partition, self._relay_start, mailbox)

    def _ends(self, partition: int) -> tuple[int, int | None]:
        """The relay has yet to write its topic's end."""
        events, labels = self._source(partition).ends()
        return events, None if self._broker.relayed else labels

    def _relay_plan(self, start: int | str) -> RelayPlan:
        ends = self._label_offsets("latest") if self._settings.job.until_end else None
        return RelayPlan(self._broker, self._label_offsets(start), ends)

    def _label_offsets(self, moment: int | str) -> SourceOffsets:
        """In the topics that the relay reads."""
        return {
            topic: [self._offset_at(Partition(topic, n), moment) for n in range(count)]
            for topic, count in self._broker.label_partitions.items()
        }

    def _offset_at(self, where: Partition, start: int | str) -> int:
        if isinstance(start, int):
            return self._broker.offset_at(*where, start)
        return self._broker.extent(*where)[start == "latest"]

    def _warm_start(self, setup: Setup, wanted: bool) -> WarmStart | None:
        if (source := self._settings.job.warm_start) and not wanted:
            log.info("--warm-start is ignored, since %s has its own learners.", self._state)
        return (
            start_warm(state_in(self._settings.job, source), setup) if source and wanted else None
        )

    def _first_position(self, partition: int, start: int | str) -> Position:
        topics, broker = self._settings.topics, self._broker
        first, end = broker.extent(topics.decisions, partition)
        if first < end and not self._settings.job.take_over:
            raise JobError(
                f"{topics.decisions} already has decisions that {self._state} does not know. "
                "Give the job's own --state, or other [topics]; if that job has stopped and its "
                "state is lost, add --take-over, which resumes after its last decision"
            )
        events, labels = (broker.place(role, partition) for role in ("events", "labels"))
        if not broker.relayed:
            return Position(self._offset_at(events, start), self._offset_at(labels, start), end)
        # What the relay topic holds is another job's, and counts only for its successor.
        since = (
            broker.extent(*labels)[0] if self._settings.job.take_over else self._relay_start.offset
        )
        return Position(self._offset_at(events, start), since, end, relay=RelayPosition(end=since))

    def _added_position(self, partition: int, setup: Setup) -> Position:
        at = self._first_position(partition, "earliest")
        labels = first_relayed(self._broker, partition, setup.engine.ledger.early_window)
        return replace(at, labels=labels, relay=RelayPosition())

    def _latest_events(self, setup: Setup) -> Iterator[bytes]:
        latest = sample(self._broker, self._settings.topics.events, event_translator(setup))
        return (message for _, message in latest)

    def _count_precomputed_scores(self, setup: Setup, checkpoints: dict[int, Checkpoint]) -> int:
        """As many as the state has had so far, or else as the latest events carry."""
        if any(one.models != PRECOMPUTED for one in checkpoints.values()):
            raise JobError(
                f"the job in {self._state} has had models: give --models, or the setting "
                "models.precomputed if events now carry their scores"
            )
        if checkpoints:
            count = checkpoints[min(checkpoints)].engine.policies[0].spec.models
        else:
            count = classifiers_behind(self._latest_events(setup), setup)
        log.info("Without --models, events must carry the scores of %d classifier(s).", count)
        return count


def _start_time(start: str) -> int | str:
    if start.lower() in ("earliest", "latest"):
        return start.lower()
    try:
        return max(0, milliseconds(start))
    except InputError as error:
        raise JobError(f"--start takes earliest, latest or a time: {error}") from None

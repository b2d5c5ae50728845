"""One partition of the job, with its own input, state, output and checkpoints."""

import logging
import math
import time

from msgspec.structs import replace

from flows.codecs.codec import Output
from flows.job import take_over
from flows.job.background import in_background
from flows.job.checkpointer import Checkpointer
from flows.job.growth import inherit, partitions_at
from flows.job.job import Job
from flows.job.merged_reader import MergedReader, TimeOrder
from flows.job.peers import Peers, leave, lineage_of, rejoin
from flows.job.progress import ProgressReporter, with_start
from flows.job.recovery import Recovery
from flows.job.relay import Relay
from flows.job.topics import Sink, Source
from flows.kafka.relayed import RelayReader
from flows.lineup.changes import in_words
from flows.processor import MicroBatch, Processor
from flows.settings.setup import Setup
from flows.state import resets
from flows.state.checkpoint import Checkpoint
from flows.state.position import Position
from flows.state.state import Claim
from learners.engine.inputs import ScoredBatch
from learners.engine.snapshot import EngineSnapshot
from learners.sharing.exchange import Exchange
from producers.messages.times import duration

_REPORT_SECONDS, _IDLE_REPORT_SECONDS = 1.0, 10.0
_MOST_UNSAVED_REPORTS = 1000
"""Of other partitions, which an idle one would read again after a crash."""
_SHORT_PAUSE, _LONGER_PAUSE, _SHORT_FOR_SECONDS = 0.001, 0.005, 1.0
"""For what wakes nobody and holds up messages, such as a peer or a client of its own."""
_CHORE_PAUSE = 0.025
"""For what wakes nobody and is not urgent: a delivery, or a checkpoint."""
_REVIEWED_LABELS = 1000
"""With `--until-end`, the job looks whether to retrain after about so many."""
_STILL_SHARED = " What its labels have taught the shared model stays."

log = logging.getLogger(__name__)


class PartitionTask:
    """Runs one partition's engine between a source and a sink, and recovers it."""

    processor: Processor
    _saved: Checkpoint

    def __init__(self, job: Job, claim: Claim, source: Source, sink: Sink) -> None:
        self._job, self._claim, self._source, self._sink = job, claim, source, sink
        self.partition = partition = claim.partition
        self._checkpoints = Checkpointer(job, claim, sink, self._commit)
        self._progress, self._lags = ProgressReporter(job.identity.job), (0, 0)
        self.in_flight, self.due_at = False, 0.0
        """When `next_batch` should be called again, if no message comes before."""
        self._reported_at, self._next_resets = -math.inf, 0.0
        self._was_reachable, self._is_reported = True, False
        self._worked_at, self._saved_at, self._has_sent = -math.inf, 0.0, True
        checkpoint = claim.checkpoint()
        setup, control = job.lineups.at_least(checkpoint.lineup if checkpoint else 0)
        lineup, partitions = setup.lineup_number, job.identity.partitions
        if checkpoint:
            self._checkpoints.starts, lineup = checkpoint.starts, checkpoint.lineup
            partitions = partitions_at(checkpoint, job)
            with source.as_at(checkpoint.position) as earlier:
                start = self._resume(setup, checkpoint, earlier, partitions)
        elif partition >= job.identity.first_partitions:
            self.processor = inherit(job, claim, setup, source)
            setup, control = job.lineups.at_least(lineup := self.processor.setup.lineup_number)
            self.processor.swap(setup)
            start = self._first_position()
        else:
            start = self._begin(setup)
        if job.relay and not start.relay:
            start = self._move_to_relay(start, lineup)
        self._relay = None
        if job.relay and partition == 0:
            assert source.mailbox
            self._relay = Relay(job.relay, job.state, sink, source.mailbox, start)
        self._start = self._with_relay(replace(start, topic_ids=source.topic_ids))
        job.state.keep(setup)
        self._peers = self._join_peers(control)
        if lineup != setup.lineup_number:
            self._log_swap(lineup, self._start)
        if partitions != job.identity.partitions or (job.identity.grown_from and not checkpoint):
            self._log_growth()
        self._labels_reviewed = 0
        self._checkpoints.starts = with_start(setup, self.processor.engine, checkpoint)
        # Before any decision, so that recovery knows which models and settings made it.
        self._checkpoints.take_now(self.processor, lambda: self._start)
        readers = source.open(start, job.ends.get(partition), source.mailbox)
        self._merged = MergedReader(self.processor, *readers)
        grace = duration(job.setup.settings.job.label_grace) / 1000
        self._order = TimeOrder(self._merged, grace, lambda: in_background(source.events_end))

    @property
    def finished(self) -> bool:
        at_end = self.partition in self._job.ends and self._merged.exhausted
        return (self._job.is_ending or at_end) and not self.in_flight

    def next_batch(self) -> MicroBatch | None:
        """One batch at a time, which bounds memory and gives checkpoints a quiet moment."""
        if self.in_flight:
            return None
        now, has_sent, self._has_sent = time.monotonic(), self._has_sent, False
        # A message that has woken the partition does not wait for the chores.
        if has_sent:
            self._do_chores(now)
        self._prepare(now)
        if batch := self._take():
            self.in_flight, self.due_at, self._worked_at = True, 0.0, now
            return batch
        if not has_sent:
            self._do_chores(now)
        self.due_at = self._next_turn(now)
        return None

    def decide(self, batch: MicroBatch, scored: ScoredBatch) -> Output:
        self._job.on_progress(len(batch.label_offsets))
        if self._peers:
            self._peers.before(scored.events)
        return self.processor.process(batch, scored)

    def send(self, output: Output) -> None:
        self._sink.send(output)
        self.in_flight, self._has_sent, self._job.has_decided = False, True, True

    def close(self) -> None:
        self._report(final=True)
        self._progress.phase = "stopped"
        self._checkpoints.take_now(self.processor, self._position)
        self.release()

    def release(self) -> None:
        """Without a checkpoint, but after any that is under way."""
        self._checkpoints.wait()
        self._merged.close()
        if self._relay:
            self._relay.close()
        self._sink.close()
        self.processor.engine.close()
        # The partition may be opened again, and two ledgers at once could exhaust the memory.
        del self.processor, self._merged, self._order, self._peers

    def _position(self) -> Position:
        labels, relay = self._merged.labels.reader, self._start.relay
        if relay and relay.strays and isinstance(labels, RelayReader) and labels.caught_up:
            self._start = replace(self._start, relay=replace(relay, strays=b""))
        return self._with_relay(self._merged.position(self._start, self._sink.decisions_end))

    def _with_relay(self, position: Position) -> Position:
        if not self._relay or not position.relay:
            return position
        own = self._relay.position
        relay = replace(position.relay, sources=own.sources, end=own.end, begun=own.begun)
        return replace(position, relay=relay)

    def _begin(self, setup: Setup) -> Position:
        job = self._job
        self._open_engine(setup, None)
        if job.warm_start:
            job.warm_start.fill(self.processor.engine, self.partition, job.identity.partitions)
        return self._first_position()

    def _first_position(self) -> Position:
        job = self._job
        fixed = job.setup.settings.job.start.lower() != "latest"
        return take_over.for_new_state(self._sink.published, job.starts[self.partition], fixed)

    def _resume(
        self, setup: Setup, checkpoint: Checkpoint, source: Source, partitions: int
    ) -> Position:
        """`partitions` is how many the job had at the checkpoint."""
        job = self._job
        source.check(checkpoint.position)
        recovery = Recovery(job, source, self._sink, checkpoint)
        will_share = setup.shares and not setup.engine.freeze
        stops_sharing = bool(checkpoint.engine.exchange) and not will_share
        if not recovery.is_needed and not stops_sharing:
            self._open_engine(setup, checkpoint.engine)
            return checkpoint.position
        versions, rules = (checkpoint.models, checkpoint.settings), checkpoint.engine.rules
        unchanged = versions == (setup.models_version, setup.settings_version)
        earlier = setup if unchanged else job.state.kept(*versions, setup.settings)
        earlier = job.lineups.models.setup_at(earlier, checkpoint)
        unchanged &= checkpoint.lineup == setup.lineup_number
        unchanged &= partitions == job.identity.partitions
        self._open_engine(earlier.under_rules(rules), checkpoint.engine, partitions)
        exchange = self._link() if checkpoint.engine.exchange else None
        position = recovery.run(self.processor) if recovery.is_needed else checkpoint.position
        if stops_sharing and exchange and job.control:
            leave(exchange, job.control)
        if rules != setup.engine.rules or not unchanged:
            reached = replace(position, topic_ids=source.topic_ids | position.topic_ids)
            saved = self._checkpoints.take_now(self.processor, lambda: reached).engine
            # Two ledgers at once could exhaust the memory.
            del recovery, exchange, self.processor
            self._open_engine(setup, saved)
        return position

    def _open_engine(
        self, setup: Setup, saved: EngineSnapshot | None, partitions: int | None = None
    ) -> None:
        self.processor = self._job.open_processor(self._claim, setup, saved, partitions)

    def _link(self, start: int | None = None) -> Exchange | None:
        engine, setup, control = self.processor.engine, self.processor.setup, self._job.control
        if engine.exchange or not control:
            return engine.exchange
        identity, count = self._job.identity, engine.config.problem.partitions
        grown_to = count if count > identity.first_partitions else None
        link = control.link(self.partition, start)._replace(partitions=count)
        return engine.link(link, lineage_of(identity.job, setup, grown_to))

    def _join_peers(self, start: int | None) -> Peers | None:
        if not (exchange := self._link(start)) or not (control := self._job.control):
            return None
        rejoin(exchange, control)
        clock, until_end = self.processor.engine.clock, self.partition in self._job.ends
        return Peers(exchange, control, clock, self._sink.send_control, until_end=until_end)

    def _take(self) -> MicroBatch | None:
        if self._sink.congested or self._job.is_ending:
            return None
        if not (peers := self._peers):
            return self._order.take()
        if peers.is_waiting():
            return None
        batch = self._order.take(peers.limit)
        peers.after_batch(is_idle=not batch and self._merged.exhausted)
        return batch

    def _prepare(self, now: float) -> None:
        """What the next decision depends on."""
        if self._relay:
            self._relay.forward(self.processor)
        if now >= self._next_resets:
            self._next_resets = now + _REPORT_SECONDS
            self._reset_keys()
        setup, control = self._job.lineups.latest
        if setup.lineup_number > self.processor.setup.lineup_number and self._can_checkpoint:
            self._swap(setup, control)

    def _do_chores(self, now: float) -> None:
        self._sink.poll()
        if now >= self._report_at or self._was_reachable != self._source.reachable:
            self._reported_at = now
            self._report()
        if self._job.ends:
            self._await_training()
        if self._checkpoints.poll():
            if self._checkpoints.may_rest and self._is_saved:
                self._checkpoints.rest()
            else:
                self._saved_at = now
                self._checkpoints.start(self.processor, self._position)
        if self._job.has_decided and self._progress.phase == "starting":
            self._progress.phase = "running"
            self._commit(self._saved)
        elif self._progress.is_due and not self._sink.stalled:
            self._commit(self._saved)

    def _next_turn(self, now: float) -> float:
        """An idle partition has only its progress to commit."""
        checkpoints, mailbox, relay = self._checkpoints, self._source.mailbox, self._relay
        times = [self._progress.due_at, self._peers.due_at if self._peers else math.inf]
        if not self._is_idle:
            times.append(self._report_at)
        if not self._merged.exhausted:
            times.append(self._order.rests_until or now)
        if (mailbox and mailbox.misses_some) or (relay and not relay.is_idle):
            times.append(now)
        if self._sink.busy or checkpoints.is_under_way:
            times.append(now if self._sink.congested else now + _CHORE_PAUSE)
        if not checkpoints.is_under_way and (
            self._worked_at >= self._saved_at or not checkpoints.may_rest
        ):
            times.append(checkpoints.due_at)
        pause = _SHORT_PAUSE if now < self._worked_at + _SHORT_FOR_SECONDS else _LONGER_PAUSE
        return max(min(times), now + pause)

    @property
    def _is_idle(self) -> bool:
        """Since its last report, which so stays true."""
        is_quiet = self._worked_at < self._reported_at and not len(self._merged.events)
        return self._is_reported and is_quiet

    @property
    def _report_at(self) -> float:
        return self._reported_at + (_IDLE_REPORT_SECONDS if self._is_idle else _REPORT_SECONDS)

    @property
    def _is_saved(self) -> bool:
        saved, exchange = self._saved, self.processor.engine.exchange
        earlier = saved.engine.exchange
        if exchange and earlier and exchange.offset > earlier.offset + _MOST_UNSAVED_REPORTS:
            return False
        return self._worked_at < self._saved_at and self._position() == saved.position

    @property
    def _can_checkpoint(self) -> bool:
        return not self._sink.stalled and not self._checkpoints.is_overdue

    def _commit(self, saved: Checkpoint) -> None:
        """Also between checkpoints, which can be far apart, as a sign of life."""
        self._saved, setup, engine = saved, self.processor.setup, self.processor.engine
        progress = self._progress.report(setup, engine, saved, *self._lags)
        self._source.commit(saved.position, progress)

    def _await_training(self) -> None:
        features, partitions = self.processor.engine.features, self._job.identity.partitions
        if not features or not self.processor.setup.retrains:
            return
        if features.labels >= self._labels_reviewed + _REVIEWED_LABELS // partitions + 1:
            self._labels_reviewed = features.labels
            self._checkpoints.take_now(self.processor, self._position)
            self._job.lineups.catch_up()

    def _swap(self, setup: Setup, control: int | None) -> None:
        """Like a reset, it must be in a checkpoint before the next decision."""
        before = self.processor.setup.lineup_number
        self.processor.swap(setup)
        self._merged.follow_swap(self.processor)
        self._peers = self._join_peers(control)
        self._log_swap(before, self._position())
        self._checkpoints.take_now(self.processor, self._position)

    def _log_swap(self, before: int, at: Position) -> None:
        setup, exchange = self.processor.setup, self.processor.engine.exchange
        log.info(
            "Partition %d: from lineup %d to %d at offsets %d, %d%s: %s.",
            *(self.partition, before, setup.lineup_number, at.events, at.labels),
            f" and {exchange.offset}" if exchange else "",
            in_words(setup.scorers) if setup.scorers else "no models",
        )

    def _move_to_relay(self, direct: Position, lineup: int) -> Position:
        moved = self._source.moved_to_relay(direct, self.processor)
        log.info(
            "Partition %d: from its own labels to the relay at offsets %d, %d and %d in lineup %d.",
            *(self.partition, direct.events, direct.labels, moved.labels, lineup),
        )
        return moved

    def _log_growth(self) -> None:
        at, exchange = self._start, self.processor.engine.exchange
        log.info(
            "Partition %d: one of %d from offsets %d, %d%s on, in lineup %d.",
            *(self.partition, self._job.identity.partitions, at.events, at.labels),
            *(f" and {exchange.offset}" if exchange else "", self.processor.setup.lineup_number),
        )

    def _reset_keys(self) -> None:
        """A reset is not on any topic, so it must be in a checkpoint before the next decision."""
        engine, state = self.processor.engine, self._job.state
        for reset in state.resets(self.partition) if self._can_checkpoint else ():
            if (key := reset.key) == resets.EVERYTHING:
                engine.reset_all()
                self._checkpoints.take_now(self.processor, self._position)
                log.info("Partition %d: all that it has learned is reset.", self.partition)
            elif key in engine.keys:
                if self._peers:
                    self._peers.find_other_teachers()
                kept = "" if engine.reset_key(engine.keys.slot(key)) else _STILL_SHARED
                self._checkpoints.take_now(self.processor, self._position)
                log.info("Partition %d: key %s is reset.%s", self.partition, key, kept)
            self._claim.confirm()
            state.drop_reset(self.partition, reset)

    def _report(self, final: bool = False) -> None:
        engine, metrics = self.processor.engine, self._job.metrics
        counters, relay_lag = engine.counters, self._relay.lag if self._relay else 0
        self._lags = self._merged.events.lag, self._merged.labels.lag + relay_lag
        counts, self._was_reachable = counters.by_name(), self._source.reachable
        # Whether only a message can change what there is to report.
        self._is_reported = (
            not self._relay and self._merged.exhausted and not counts["labels_early_waiting"]
        )
        metrics.broker_reachable(self.partition, self._was_reachable)
        metrics.observe(
            self.partition,
            counts,
            dict(zip(self._job.setup.vocabulary.actions, counters.actions.tolist(), strict=True)),
            counters.cost,
            counters.baseline_cost,
            engine.ledger.waiting,
            len(engine.keys),
            *self._lags,
            totals=counters.totals,
        )
        self.processor.report_losses(final)

"""One partition of the job, with its own input, state, output and checkpoints."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from flows.engine.clock import FORMAT_1_LENGTH
from flows.engine.decider import Decider, SavedDecider
from flows.engine.format_1_clock import Format1Clock
from flows.engine.inputs import Scores
from flows.errors import JobError
from flows.job import take_over
from flows.job.gaps import gaps_at
from flows.job.inflow import Inflow, Intake, TimeOrder
from flows.job.processor import Processor
from flows.job.published import Published
from flows.job.recovery import Recovery
from flows.job.startup import Job
from flows.kafka.reader import skip_advice
from flows.kafka.writer import Output, Writer
from flows.messages import VERSION, Progress
from flows.settings.setup import Setup
from flows.state import resets
from flows.state.checkpoint import Checkpoint, capture, commit, lock, read_checkpoint, release
from flows.state.position import Position
from producers.messages.times import duration

_REPORT_SECONDS = 1.0
_CHECKPOINT_SHARE = 0.04
"""The most of a lane's time that checkpoints may take; past that they come less often."""

log = logging.getLogger(__name__)


class Lane:
    """Runs one partition's decider between its input and output topics, and recovers it."""

    def __init__(self, job: Job, partition: int) -> None:
        self.job, self._partition = job, partition
        self._folder = job.state.partition(partition)
        self._lock = lock(self._folder)
        self._background = ThreadPoolExecutor(2)
        self._committing: Future[Checkpoint] | None = None
        self._interval = duration(job.settings.job.checkpoint_interval) / 1000
        self._next_checkpoint = self._next_report = 0.0
        self.in_flight = False
        published = Published(job.broker, job.settings.topics, partition)
        self._writer = Writer(job.settings, partition, published.ends, job.batch_bytes)
        checkpoint = read_checkpoint(self._folder)
        start = self._resume(checkpoint, published) if checkpoint else self._begin(published)
        self._start = replace(start, topic_ids=job.broker.topic_ids)
        job.state.keep(job.setup)
        # Before any decision, so that recovery knows which models and settings made it.
        self._checkpoint_now(self._start)
        readers = job.open_inputs(partition, start, job.ends.get(partition))
        self._inflow = Inflow(job.setup, *readers)
        grace = duration(job.settings.job.label_grace) / 1000
        self._order = TimeOrder(self._inflow, grace, self._ask_events_end)

    @property
    def decider(self) -> Decider:
        return self._processor.decider

    @property
    def finished(self) -> bool:
        ended = self.job.stop.asked or (self.job.settings.job.until_end and self._inflow.exhausted)
        return ended and not self.in_flight

    def next_intake(self) -> Intake | None:
        """One batch at a time, which bounds memory and gives checkpoints a quiet moment."""
        if self.in_flight:
            return None
        self._tend()
        if self._writer.congested or self.job.stop.asked:
            return None
        intake = self._order.take()
        self.in_flight = intake is not None
        return intake

    def decide(self, intake: Intake, scores: Scores) -> Output:
        self.job.on_progress(len(intake.stood_at))
        return self._processor.process(intake, scores)

    def send(self, output: Output) -> None:
        self._writer.send(output)
        self.in_flight = False

    def close(self) -> None:
        self._checkpoint_now(self._position)
        self._report()
        self._processor.report_losses(final=True)
        self._background.shutdown()
        self._inflow.close()
        self._writer.close()
        self.decider.close()
        self._lock.close()

    @property
    def _position(self) -> Position:
        return self._inflow.position(self._start, self._writer.decisions_end)

    def _begin(self, published: Published) -> Position:
        job = self.job
        self._open_decider(job.setup, SavedDecider())
        if job.warm_start:
            job.warm_start.fill(self.decider, self._partition, job.partitions)
        fixed = job.settings.job.start.lower() != "latest"
        return take_over.for_new_state(published, job.fresh[self._partition], fixed)

    def _resume(self, checkpoint: Checkpoint, published: Published) -> Position:
        job, position = self.job, checkpoint.position
        if gaps := gaps_at(job.broker, job.settings.topics, self._partition, position):
            raise JobError(f"{next(iter(gaps.values())).text}; {skip_advice(self._partition)}")
        last = published.last_outcome(job.identity.job, job.settings.job.take_over)
        sent = last.sequence + 1 if last else 0
        if position.decisions == published.decisions_end and sent <= checkpoint.decider.outcomes:
            self._open_decider(job.setup, checkpoint.decider)
            return position
        versions = checkpoint.models, checkpoint.settings
        unchanged = versions == (job.setup.models_version, job.setup.settings_version)
        self._open_decider(
            job.setup if unchanged else job.state.kept(*versions), checkpoint.decider
        )
        if format_1 := len(clock := checkpoint.decider.clock) == FORMAT_1_LENGTH:
            max_jump = duration(self.decider.setup.settings.ledger.max_clock_jump)
            self.decider.clock = Format1Clock(clock, max_jump)
        recovery = Recovery(job, self._partition, self._processor, self._writer, last)
        position = recovery.run(position)
        if recovery.foreign:
            position = take_over.after_another_job(published, position)
        if format_1 or not unchanged:
            saved = self._checkpoint_now(replace(position, topic_ids=job.broker.topic_ids)).decider
            self.decider.close()
            del recovery, self._processor
            self._open_decider(job.setup, saved)
        return position

    def _open_decider(self, setup: Setup, saved: SavedDecider) -> None:
        decider = Decider(setup, self._folder, self.job.identity.secrets, saved)
        self._processor = Processor(decider, self.job.identity.job, self._partition)

    def _ask_events_end(self) -> Future[int]:
        topic = self.job.settings.topics.events
        return self._background.submit(lambda: self.job.broker.extent(topic, self._partition)[1])

    def _tend(self) -> None:
        self._writer.poll()
        if self._committing and self._committing.done():
            self._finish_checkpoint()
        if (now := time.monotonic()) >= self._next_report:
            self._next_report = now + _REPORT_SECONDS
            self._report()
            self._processor.report_losses()
            self._reset_keys()
        if now >= self._next_checkpoint and not self._committing and not self._writer.stalled:
            self._start_checkpoint(self._position)

    def _start_checkpoint(self, position: Position) -> None:
        """The order of a checkpoint's steps:

        1. All output so far is delivered, so the checkpoint never runs ahead of the topics.
        2. What changed is appended to the logs. The lane then goes on deciding.
        3. The logs reach the disk, and then the checkpoint file replaces the last.
        4. The group's offsets are committed, for lag tools.
        5. Segments that only earlier checkpoints needed are deleted.
        """
        self._writer.flush()
        started = time.monotonic()
        checkpoint, written = capture(self.decider, position)
        taken = time.monotonic() - started
        self._next_checkpoint = started + max(self._interval, taken / _CHECKPOINT_SHARE)
        waiting, counts = self.decider.ledger.waiting, checkpoint.decider.counts
        progress = Progress(VERSION, checkpoint.time, waiting, len(checkpoint.decider.keys), counts)

        def make_durable() -> Checkpoint:
            commit(self._folder, checkpoint, written)
            self.job.metrics.checkpointed(self._partition, time.monotonic() - started)
            offsets = checkpoint.position.events, checkpoint.position.labels
            self.job.broker.commit(self._partition, *offsets, msgspec.json.encode(progress))
            return checkpoint

        self._committing = self._background.submit(make_durable)

    def _finish_checkpoint(self) -> Checkpoint:
        assert self._committing
        checkpoint, self._committing = self._committing.result(), None
        release(self.decider, checkpoint)
        return checkpoint

    def _checkpoint_now(self, position: Position) -> Checkpoint:
        if self._committing:
            self._finish_checkpoint()
        self._start_checkpoint(position)
        return self._finish_checkpoint()

    def _reset_keys(self) -> None:
        """A reset is not on any topic, so it must be in a checkpoint before the next decision."""
        for path, key in resets.pending(self._folder):
            if key in self.decider.keys.names:
                self.decider.reset_key(self.decider.keys.slot(key))
                self._checkpoint_now(self._position)
                log.info("Partition %d: key %s is reset.", self._partition, key)
            path.unlink()

    def _report(self) -> None:
        decider, metrics = self.decider, self.job.metrics
        sides = self._inflow.events, self._inflow.labels
        metrics.broker_reachable(self._partition, self.job.broker.reachable)
        metrics.observe(
            self._partition,
            decider.named_counts(),
            dict(zip(decider.setup.vocabulary.actions, decider.actions.tolist(), strict=True)),
            decider.cost,
            decider.baseline_cost,
            decider.ledger.waiting,
            len(decider.keys.names),
            *(max(0, side.reader.high - side.reader.next) + len(side) for side in sides),
        )

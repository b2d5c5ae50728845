"""Takes a partition's checkpoints, mostly in the background."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from flows.job.background import in_background
from flows.job.job import Job
from flows.job.topics import Sink
from flows.messages import Start
from flows.processor import Processor
from flows.state.checkpoint import Checkpoint, capture
from flows.state.position import Position
from flows.state.state import Claim
from learners.engine.engine import Engine
from producers.messages.times import duration

_MOST_TIME = 0.04
"""The share of a task's time that checkpoints may take; past that they come less often."""
_OVERDUE_SECONDS = 1.0
LONGEST_REST_SECONDS = 600.0
"""For a partition that has not changed. Alerts take 15 minutes without one for a failure."""


class Checkpointer:
    """Runs the steps of a checkpoint, in this order:

    1. All output so far is delivered, so the checkpoint never runs ahead of the topics.
    2. What changed is appended to the logs. The task then goes on deciding.
    3. The logs reach the disk or the bucket, and then the checkpoint replaces the last.
    4. Segments that only earlier checkpoints needed are deleted.
    5. It is passed to `on_durable`, which commits the group's offsets for lag tools.
    """

    def __init__(
        self,
        job: Job,
        claim: Claim,
        sink: Sink,
        on_durable: Callable[[Checkpoint], None],
    ) -> None:
        self._metrics, self._claim = job.metrics, claim
        self._sink, self._on_durable, self._is_lease = sink, on_durable, job.state.fences
        self._interval = duration(job.setup.settings.job.checkpoint_interval) / 1000
        self._started = self._next_start = 0.0
        self._committing: tuple[Engine, Future[Checkpoint]] | None = None
        self.starts: list[Start] = []

    @property
    def is_overdue(self) -> bool:
        """Whether the store is slow or away, so that `take_now` would hold decisions up."""
        return bool(self._committing) and time.monotonic() > self._started + _OVERDUE_SECONDS

    @property
    def is_under_way(self) -> bool:
        return bool(self._committing)

    @property
    def due_at(self) -> float:
        return self._next_start

    @property
    def may_rest(self) -> bool:
        """Whether one that would change nothing can be left out. In a bucket, checkpoints also
        show that the partition has an owner."""
        return not self._is_lease and time.monotonic() < self._started + LONGEST_REST_SECONDS

    def rest(self) -> None:
        self._next_start = time.monotonic() + self._interval

    def poll(self) -> bool:
        """Finish a checkpoint that has become durable, and say whether the next is due."""
        if self._committing and self._committing[1].done():
            self._finish()
        on_time = time.monotonic() >= self._next_start
        return on_time and not self._committing and not self._sink.stalled

    def start(self, processor: Processor, position: Callable[[], Position]) -> None:
        """`position` is asked once the output is delivered, and its offsets are known."""
        self._sink.flush()
        engine, started = processor.engine, time.monotonic()
        checkpoint, written = capture(engine, processor.setup, position())
        taken = time.monotonic() - started
        self._next_start = started + max(self._interval, taken / _MOST_TIME)
        checkpoint.starts, self._started = self.starts, started

        def make_durable() -> Checkpoint:
            self._claim.commit(checkpoint, written)
            self._metrics.checkpointed(self._claim.partition, time.monotonic() - started)
            return checkpoint

        self._committing = engine, in_background(make_durable)

    def take_now(self, processor: Processor, position: Callable[[], Position]) -> Checkpoint:
        if self._committing:
            self._finish()
        self.start(processor, position)
        return self._finish()

    def wait(self) -> None:
        """For one that is under way, whatever becomes of it."""
        if self._committing:
            wait([self._committing[1]])

    def _finish(self) -> Checkpoint:
        assert self._committing
        engine, future = self._committing
        checkpoint, self._committing = future.result(), None
        engine.release(checkpoint.engine)
        self._on_durable(checkpoint)
        return checkpoint

"""Takes a partition's checkpoints, mostly in the background."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, Future

from flows.job.job import Job
from flows.job.topics import Sink
from flows.messages import Start
from flows.processor import Processor
from flows.state.checkpoint import Checkpoint, capture, commit
from flows.state.position import Position
from learners.engine.engine import Engine
from producers.messages.times import duration

_MOST_TIME = 0.04
"""The share of a task's time that checkpoints may take; past that they come less often."""


class Checkpointer:
    """Runs the steps of a checkpoint, in this order:

    1. All output so far is delivered, so the checkpoint never runs ahead of the topics.
    2. What changed is appended to the logs. The task then goes on deciding.
    3. The logs reach the disk, and then the checkpoint file replaces the last.
    4. Segments that only earlier checkpoints needed are deleted.
    5. It is passed to `on_durable`, which commits the group's offsets for lag tools.
    """

    def __init__(
        self,
        job: Job,
        partition: int,
        sink: Sink,
        background: Executor,
        on_durable: Callable[[Checkpoint], None],
    ) -> None:
        self._metrics, self._partition = job.metrics, partition
        self._folder = job.state.partition(partition)
        self._sink, self._background, self._on_durable = sink, background, on_durable
        self._interval = duration(job.setup.settings.job.checkpoint_interval) / 1000
        self._next_start = 0.0
        self._committing: tuple[Engine, Future[Checkpoint]] | None = None
        self.starts: list[Start] = []

    def poll(self) -> bool:
        """Finish a checkpoint that has reached the disk, and say whether the next is due."""
        if self._committing and self._committing[1].done():
            self._finish()
        on_time = time.monotonic() >= self._next_start
        return on_time and not self._committing and not self._sink.stalled

    def start(self, processor: Processor, position: Position) -> None:
        self._sink.flush()
        engine, started = processor.engine, time.monotonic()
        checkpoint, written = capture(engine, processor.setup, position)
        taken = time.monotonic() - started
        self._next_start = started + max(self._interval, taken / _MOST_TIME)
        checkpoint.starts = self.starts

        def make_durable() -> Checkpoint:
            commit(self._folder, checkpoint, written)
            self._metrics.checkpointed(self._partition, time.monotonic() - started)
            return checkpoint

        self._committing = engine, self._background.submit(make_durable)

    def take_now(self, processor: Processor, position: Position) -> Checkpoint:
        if self._committing:
            self._finish()
        self.start(processor, position)
        return self._finish()

    def _finish(self) -> Checkpoint:
        assert self._committing
        engine, future = self._committing
        checkpoint, self._committing = future.result(), None
        engine.release(checkpoint.engine)
        self._on_durable(checkpoint)
        return checkpoint

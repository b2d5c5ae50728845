"""The dataflow's two ends. Bytewax's own Kafka connectors lose messages, and merge no topics."""

import logging
import time
from datetime import UTC, datetime
from typing import NoReturn

from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition

from flows.codecs.codec import Output
from flows.job.job import Job
from flows.job.ownership import OwnedTasks
from flows.job.startup import Runtime
from flows.job.stopping import fatal_errors
from flows.job.task import PartitionTask
from flows.lineup.stored import drop_unused_models
from flows.processor import MicroBatch

_JOIN_PAUSE = 0.005
_AT_ONCE = datetime.fromtimestamp(0, UTC)
_LISTEN_SECONDS = 0.25
"""For a request to stop, which cannot interrupt the wait for messages."""

log = logging.getLogger(__name__)


class MergedTopics(DynamicSource[tuple[PartitionTask, MicroBatch]]):
    """Bytewax's input, which deals partitions out to workers. A batch stays on its worker."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def build(self, step_id: str, worker_index: int, worker_count: int) -> "_Tasks":
        self._runtime.job.stop.begun = True
        return _Tasks(self._runtime, worker_index, worker_count)


class _Tasks(StatelessSourcePartition[tuple[PartitionTask, MicroBatch]]):
    """One worker's tasks. It opens them anew when the topics gain partitions."""

    _job: Job

    def __init__(self, runtime: Runtime, worker: int, workers: int) -> None:
        self._runtime, self._share = runtime, slice(worker, None, workers)
        _, processes, together = runtime.placement
        self._has_peers = together and processes * workers > 1
        self._owned: OwnedTasks | None = None
        with fatal_errors():
            self._open()
        self._last_listen = time.monotonic()

    def next_batch(self) -> list[tuple[PartitionTask, MicroBatch]]:
        now = time.monotonic()
        with fatal_errors():
            if now - self._last_listen > _LISTEN_SECONDS:
                self._last_listen = now
                self._job.stop.listen_to_others()
                self._job.metrics.working()
            if not (owned := self._owned):
                if self._job.stop.asked:
                    self._end()
                self._open(after=self._job)
                return []
            if not (batches := owned.next_batches(_LISTEN_SECONDS)) and owned.have_finished:
                owned.close()
                self._owned = None
                self._runtime.leave()
                if not self._job.is_outgrown:
                    self._end()
        return batches

    def next_awake(self) -> datetime:
        """The source waits by itself, as no message could wake Bytewax."""
        return _AT_ONCE

    def _open(self, after: Job | None = None) -> None:
        if not (job := self._runtime.join(after)):
            time.sleep(_JOIN_PAUSE)
            return
        self._job, numbers = job, self._runtime.own_partitions[self._share]
        job.metrics.starting(numbers)
        self._owned = OwnedTasks(self._runtime, numbers)
        drop_unused_models(job.state)
        log.info(
            "Deciding with %s on partitions %s of %s (models %s, settings %s, sharing %s).",
            job.setup.learner,
            ", ".join(map(str, self._owned.tasks)) or "none",
            job.setup.settings.topics.events,
            job.setup.models_version,
            job.setup.settings_version,
            "shared" if job.setup.shares else "none",
        )

    def _end(self) -> NoReturn:
        self._job.metrics.working(has_ended=True)
        # Only now: a process that turns out to be replaced must not stop its successor.
        if self._has_peers and self._runtime.has_closed_all:
            self._job.stop.tell_others()
        raise StopIteration


class OutputTopics(DynamicSink[tuple[PartitionTask, Output]]):
    """Bytewax's output, which hands each batch's output to its task."""

    def build(self, step_id: str, worker_index: int, worker_count: int) -> "_Outputs":
        return _Outputs()


class _Outputs(StatelessSinkPartition[tuple[PartitionTask, Output]]):
    def write_batch(self, items: list[tuple[PartitionTask, Output]]) -> None:
        with fatal_errors():
            for task, output in items:
                task.send(output)

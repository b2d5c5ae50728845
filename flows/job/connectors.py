"""The job's source and sink. Bytewax's own for Kafka can lose messages, and cannot merge topics."""

import logging
import time
from datetime import UTC, datetime

from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition

from flows.job import descriptors
from flows.job.inflow import Intake
from flows.job.lane import Lane
from flows.job.startup import Job
from flows.job.stopping import fatal_errors
from flows.kafka.writer import Output

_IDLE_AFTER_SECONDS = 1.0
_BUSY_PAUSE, _IDLE_PAUSE = 0.0005, 0.005
_AT_ONCE = datetime.fromtimestamp(0, UTC)
_LISTEN_SECONDS = 0.5

log = logging.getLogger(__name__)


class MergedTopics(DynamicSource[tuple[Lane, Intake]]):
    """Partitions are dealt out in turn, and a batch stays on the worker that read it."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def build(self, step_id: str, worker_index: int, worker_count: int) -> "_Lanes":
        job = self._job
        job.stop.begun = True
        numbers = range(worker_index, job.partitions, worker_count)
        job.metrics.starting(numbers)
        with fatal_errors():
            lanes = _open_lanes(job, numbers)
            job.state.drop_unused_models(job.setup.models_version)
        log.info(
            "Deciding with %s on partitions %s of %s (models %s, settings %s).",
            job.setup.learner,
            ", ".join(map(str, numbers)) or "none",
            job.settings.topics.events,
            job.setup.models_version,
            job.setup.settings_version,
        )
        return _Lanes(job, lanes, worker_count > 1)


def _open_lanes(job: Job, numbers: range) -> list[Lane]:
    """Refuses as soon as those that are open show that the rest cannot be."""
    lanes: list[Lane] = []
    fewest = None
    for number in numbers:
        before = descriptors.open_count()
        lanes.append(Lane(job, number))
        taken = max(0, descriptors.open_count() - before)
        fewest = taken if fewest is None else min(fewest, taken)
        descriptors.check_room(fewest * (len(numbers) - len(lanes)) if len(lanes) > 2 else 0)
    return lanes


class _Lanes(StatelessSourcePartition[tuple[Lane, Intake]]):
    def __init__(self, job: Job, lanes: list[Lane], has_peers: bool) -> None:
        self._job, self._lanes, self._has_peers = job, lanes, has_peers
        self._last_work = self._last_listen = time.monotonic()

    def next_batch(self) -> list[tuple[Lane, Intake]]:
        now, stop = time.monotonic(), self._job.stop
        with fatal_errors():
            if self._has_peers and now - self._last_listen > _LISTEN_SECONDS:
                self._last_listen = now
                stop.listen_to_others()
            batches = [(lane, intake) for lane in self._lanes if (intake := lane.next_intake())]
            if batches:
                self._last_work = now
            elif self._ends():
                self._close()
                raise StopIteration
            elif not any(lane.in_flight for lane in self._lanes):
                time.sleep(
                    _IDLE_PAUSE if now - self._last_work > _IDLE_AFTER_SECONDS else _BUSY_PAUSE
                )
        return batches

    def next_awake(self) -> datetime:
        """The source pauses by itself, which costs less CPU than Bytewax's waiting."""
        return _AT_ONCE

    def _ends(self) -> bool:
        asked = self._job.stop.asked or self._job.settings.job.until_end
        return asked and all(lane.finished for lane in self._lanes)

    def _close(self) -> None:
        if self._has_peers and self._job.stop.asked:
            self._job.stop.tell_others()
        for lane in self._lanes:
            lane.close()


class OutputTopics(DynamicSink[tuple[Lane, Output]]):
    def build(self, step_id: str, worker_index: int, worker_count: int) -> "_Outputs":
        return _Outputs()


class _Outputs(StatelessSinkPartition[tuple[Lane, Output]]):
    def write_batch(self, items: list[tuple[Lane, Output]]) -> None:
        with fatal_errors():
            for lane, output in items:
                lane.send(output)

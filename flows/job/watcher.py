"""What a running job keeps an eye on: its topics, its descriptors and its state."""

import itertools
import logging
import threading
from collections.abc import Callable

from flows.errors import JobError
from flows.job import descriptors
from flows.job.growth import is_outgrown
from flows.job.job import Job
from flows.job.stopping import fatal_errors
from flows.kafka.broker import Broker
from flows.losses import BroadcastLossLog
from flows.state.remote.state import BucketState

_WATCH_SECONDS, _TURNS_TO_REPORT = 2, 30

log = logging.getLogger(__name__)


class Watcher:
    """A thread beside one job's tasks, and a second that listens to a state in a bucket."""

    def __init__(
        self,
        job: Job,
        broker: Broker,
        found: int,
        unmatched: BroadcastLossLog | None,
        given_up: set[int],
        confirm_claims: Callable[[], None],
    ) -> None:
        """`found` is the number of partitions of events at the start. `given_up` may yet grow."""
        self._job, self._broker, self._found, self._unmatched = job, broker, found, unmatched
        self._given_up, self._confirm_claims = given_up, confirm_claims
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watcher", daemon=True)
        self._thread.start()
        if isinstance(job.state, BucketState):
            job.state.bucket.wait_for_ever()
            threading.Thread(target=self._listen, name="listener", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._report_unmatched()

    def wait(self) -> bool:
        """After `close`. False if it still waits for the broker, which must then stay open."""
        self._thread.join(_WATCH_SECONDS)
        return not self._thread.is_alive()

    def _watch(self) -> None:
        job, partitions = self._job, self._job.identity.partitions
        with fatal_errors():
            for turn in itertools.count(1):
                if self._closed.wait(_WATCH_SECONDS):
                    break
                descriptors.check_room()
                counts = self._topic_counts()
                # A run to the end reads nothing that was written after its start.
                if not job.is_outgrown and not job.setup.settings.job.until_end:
                    job.is_outgrown = is_outgrown(self._broker, counts, partitions, self._found)
                if turn % _TURNS_TO_REPORT == 0:
                    self._report_unmatched()
                    self._report_orphans()

    def _topic_counts(self) -> dict[str, int]:
        try:
            return self._broker.check_topics()
        except JobError:
            # After a long pause, the advice to start again would displace a successor.
            self._confirm_claims()
            raise

    def _report_orphans(self) -> None:
        state, metrics = self._job.state, self._job.metrics
        orphans = {number for number in self._given_up.copy() if not state.is_claimed(number)}
        for number in sorted(orphans - metrics.orphans):
            log.warning(
                "Partition %d has no owner now; start this process again to take it.", number
            )
        metrics.orphans = orphans

    def _listen(self) -> None:
        with fatal_errors():
            while not self._closed.wait(self._job.state.poll_seconds):
                self._job.state.refresh()

    def _report_unmatched(self) -> None:
        job = self._job
        if self._unmatched and len(found := job.state.checkpoints()) == job.identity.partitions:
            self._unmatched.report([one.engine.counts for one in found.values()])

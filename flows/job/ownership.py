"""A worker's partitions, from claiming each until it is closed or another process takes it."""

import gc
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from flows.errors import JobError
from flows.job import descriptors
from flows.job.startup import Runtime
from flows.job.task import PartitionTask
from flows.kafka.transactions import TransactionLostError
from flows.processor import MicroBatch
from flows.state.errors import FencedError
from flows.state.state import Claim
from learners.errors import DamageError

_SHRINK_SECONDS = 1.0

Result = TypeVar("Result")
log = logging.getLogger(__name__)


class OwnedTasks:
    """The state says who owns a partition, and Kafka only who may write. An earlier owner that
    wakes can still fence its successor's producer, which then opens the partition again."""

    def __init__(self, runtime: Runtime, numbers: range) -> None:
        """Refuses as soon as those that are open show that the rest cannot be."""
        self._runtime, self._job = runtime, runtime.job
        self.tasks: dict[int, PartitionTask] = {}
        self._claims: dict[int, Claim] = {}
        self._clients = runtime.open_clients()
        self._news, self._next_shrink = self._latest_news(), 0.0
        fewest = None
        for count, number in enumerate(numbers, 1):
            before = descriptors.open_count()
            self._open(number)
            taken = max(0, descriptors.open_count() - before)
            fewest = taken if fewest is None else min(fewest, taken)
            self._clients.broker.send_commits()
            unopened = fewest * (len(numbers) - count) if count > 2 else 0
            descriptors.check_room(unopened + descriptors.under_load(len(numbers)))
        if 0 in self._claims:
            self._job.lineups.lead(self._claims[0])

    def next_batches(self, seconds: float) -> list[tuple[PartitionTask, MicroBatch]]:
        """Turns to the tasks that have a message or are due, until one has a batch. Without any,
        it returns after `seconds`, or as soon as all have finished."""
        inbox, tasks, now = self._clients.inbox, self.tasks, time.monotonic()
        deadline = now + seconds
        if now >= self._next_shrink:
            self._next_shrink = now + _SHRINK_SECONDS
            self._clients.shrink()
        if (news := self._latest_news()) != self._news:
            self._news = news
            inbox.woken.update(tasks)
        if len(tasks) > 1:
            # Or those with a backlog would keep the others from being woken.
            inbox.refresh()
        while True:
            woken, inbox.woken = inbox.woken, set()
            due = [number for number, one in tasks.items() if number in woken or one.due_at <= now]
            batches = self._each(PartitionTask.next_batch, due)
            self._clients.broker.send_commits()
            due_at = min([one.due_at for one in tasks.values()], default=deadline)
            # One that is due at once has a batch in flight, or has been opened anew.
            if not due_at or now >= deadline or self.have_finished:
                return batches
            inbox.collect(0 if inbox.woken else min(due_at, deadline) - time.monotonic())
            now = time.monotonic()

    @property
    def have_finished(self) -> bool:
        may_end = self._job.is_ending or self._job.setup.settings.job.until_end
        return may_end and all(task.finished for task in self.tasks.values())

    def close(self) -> None:
        while self.tasks:
            self._each(self._close, list(self.tasks))
        self._clients.close()

    def _latest_news(self) -> object:
        """What concerns all tasks, and comes with no message."""
        job = self._job
        return job.lineups.latest[0].lineup_number, job.has_decided, self._clients.broker.reachable

    def _each(
        self, work: Callable[[PartitionTask], Result | None], numbers: Iterable[int]
    ) -> list[tuple[PartitionTask, Result]]:
        """The results, where there is one. `work` must not raise while a batch is in flight."""
        results = []
        for number in numbers:
            try:
                if result := work(task := self.tasks[number]):
                    results.append((task, result))
                continue
            except (JobError, DamageError) as error:
                lost = self._cause_to_reopen(number, error)
            if lost:
                self._open(number, lost)
        return results

    def _close(self, task: PartitionTask) -> None:
        task.close()
        del self.tasks[task.partition]
        self._claims.pop(task.partition).close()

    def _open(self, number: int, lost: str | None = None) -> None:
        while True:
            self._job.metrics.working()
            if lost:
                self._abandon(number)
                log.warning("Partition %d recovers from its checkpoint: %s.", number, lost)
                gc.collect()
            try:
                if number not in self._claims:
                    self._claims[number] = self._job.state.claim(number)
                self.tasks[number] = self._runtime.open_task(self._claims[number], self._clients)
                return
            except (JobError, DamageError) as error:
                if not (lost := self._cause_to_reopen(number, error)):
                    return

    def _cause_to_reopen(self, number: int, error: Exception) -> str | None:
        """None if the partition is another's. A process that wakes can meet any error, and its
        advice to start again would displace the successor."""
        try:
            if isinstance(error, FencedError):
                raise error
            if claim := self._claims.get(number):
                claim.confirm()
        except FencedError:
            self._give_up(number)
            return None
        if not isinstance(error, TransactionLostError):
            raise error
        return str(error)

    def _abandon(self, number: int) -> None:
        if task := self.tasks.pop(number, None):
            task.release()

    def _give_up(self, number: int) -> None:
        self._abandon(number)
        if claim := self._claims.pop(number, None):
            with suppress(FencedError):
                claim.close()
        log.warning("Partition %d is given up, as another process has taken it over.", number)
        self._runtime.give_up(number)

"""When a partition reports to the others, and when it takes up what they have learned.

Live traffic never waits: it reports once a second, and learns whatever has come. History keeps in
step, round by round, as a backtest does.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence

from flows.codecs.control import encode_report
from flows.job.control import ControlTopic
from flows.job.merging import AT_ONCE
from flows.settings.setup import Setup
from learners.engine.clock import StreamClock
from learners.engine.inputs import Events
from learners.engine.liveness import TOLERANCE
from learners.sharing.exchange import Exchange
from learners.sharing.rounds import NEVER, NOT_AWAITED
from producers.messages.times import now

PATIENCE_SECONDS = 10.0
_LIVE_SECONDS, _HISTORY_SECONDS = 1.0, 0.05
"""Between reports, where no round asks for one."""
_LISTEN_SECONDS, _LONGEST_TURN = 0.25, 0.1
_LIVELY_SECONDS = 5.0
"""For so long after a record, an idle partition listens as often as a busy one."""
_IDLE_SECONDS, _IDLE_MARGIN = 60.0, 2000
_MOST_WAITING_BYTES = 16 << 20

log = logging.getLogger(__name__)


class Peers:
    """One partition's exchange, on the control topic."""

    def __init__(
        self,
        exchange: Exchange,
        topic: ControlTopic,
        clock: StreamClock,
        send: Callable[[list[bytes]], None],
        *,
        until_end: bool,
    ) -> None:
        self._exchange, self._topic, self._clock, self._send = exchange, topic, clock, send
        self._until_end, self._is_history, self._in_step = until_end, True, True
        self._told: int | None = None
        """The next time that it last reported."""
        self._waited: float | None = None
        """While it waits for a round: the seconds since the last record."""
        self._reported_at = self._listened_at = self._heard_at = self._adopted_at = 0.0
        self._seen = exchange.seen
        self._active_at, self._lateness = time.monotonic(), 0

    @property
    def due_at(self) -> float:
        """When it has something to do, even if the partition gets no message."""
        if self._waited is not None:
            return 0.0
        exchange, is_lively = self._exchange, self._listened_at < self._heard_at + _LIVELY_SECONDS
        listen_at = self._listened_at + _LISTEN_SECONDS if is_lively else math.inf
        return min(listen_at, self._report_at) if exchange.has_news else listen_at

    @property
    def _report_at(self) -> float:
        return self._reported_at + (_HISTORY_SECONDS if self._in_step else _LIVE_SECONDS)

    def is_waiting(self) -> bool:
        """Reads on. Call it before each batch."""
        seconds, exchange = time.monotonic(), self._exchange
        if self._waited is None and seconds < self._listened_at + _LISTEN_SECONDS:
            return False
        # Time that this process spent on other work, or paused, is no sign of a silent peer.
        passed, self._listened_at = min(seconds - self._listened_at, _LONGEST_TURN), seconds
        if has_read := self._listen():
            self._heard_at = seconds
        if self._waited is None or exchange.closed:
            self._waited = None
            return False
        self._waited = 0.0 if has_read else self._waited + passed
        if self._waited > PATIENCE_SECONDS and self._told is not None:
            self._waited, silent = 0.0, exchange.rounds.awaited()
            log.warning(
                "Partition %d has heard nothing of partition(s) %s, and no longer waits for them.",
                *(exchange.partition, ", ".join(map(str, silent))),
            )
            self._report(self._told, silent)
        return True

    def limit(self, next_time: int, timestamp: int) -> int:
        """Given the next message: the time before which messages may be processed now."""
        exchange = self._exchange
        if next_time != AT_ONCE:
            self._choose_pace(next_time, timestamp)
            is_through = self._in_step and next_time >= exchange.schedule.end
            if is_through and (exchange.has_news or next_time != self._told):
                self._report(next_time)
            exchange.catch_up(self._horizon(next_time), next_time if self._in_step else None)
        if not self._in_step:
            return NOT_AWAITED
        if next_time < exchange.schedule.end:
            return exchange.schedule.end
        if exchange.closed:
            return exchange.closed[0].time + 1
        self._waited = 0.0
        return NEVER

    def before(self, events: Events) -> None:
        if not len(events.times):
            return
        if self._exchange.seen != self._seen:
            self._seen, self._adopted_at = self._exchange.seen, self._active_at
        first, self._active_at = int(events.times[0]), time.monotonic()
        self._lateness = max(now() - first, 0)
        is_due = self._in_step or self._active_at > self._adopted_at + _LIVE_SECONDS
        self._exchange.adopt_before(self._horizon(first) if is_due else NEVER)

    def after_batch(self, is_idle: bool) -> None:
        """`is_idle` if the partition has no more messages for now."""
        exchange, seconds = self._exchange, time.monotonic()
        if self._in_step and not is_idle:
            return
        if self._told != NOT_AWAITED or (exchange.has_news and seconds >= self._report_at):
            self._report(NOT_AWAITED)
        if is_idle and exchange.closed:
            # So that its next event need not wait for all that has been learned meanwhile.
            is_full = exchange.closed_bytes > _MOST_WAITING_BYTES
            lets_go = is_full and seconds > self._active_at + _IDLE_SECONDS
            exchange.catch_up(NOT_AWAITED if lets_go else now() - self._lateness - _IDLE_MARGIN)

    def find_other_teachers(self) -> None:
        """Read on until another partition has taught something, or to the end of the log."""
        for record in self._topic.read_to_end(self._exchange.received):
            self._exchange.receive(*record)
            if self._exchange.others_have_taught:
                break

    def _listen(self) -> bool:
        exchange, start = self._exchange, self._exchange.received
        while exchange.closed_bytes <= _MOST_WAITING_BYTES:
            if not (records := self._topic.read(exchange.received)):
                break
            for record in records:
                exchange.receive(*record)
        return exchange.received > start

    def _choose_pace(self, next_time: int, timestamp: int) -> None:
        """A message from the future says nothing of the stream. One from before the round does
        not belong in it, as in a backfill."""
        if next_time <= timestamp + TOLERANCE:
            self._is_history = self._until_end or next_time < timestamp - TOLERANCE
        schedule = self._exchange.schedule
        self._in_step = self._is_history and next_time >= schedule.start - schedule.span - TOLERANCE

    def _horizon(self, time: int) -> int:
        """A message from long before the partition's own latest labels cannot be kept from later
        ones, and would only stop all sharing."""
        return NOT_AWAITED if time < self._clock.watermark - TOLERANCE else time

    def _report(self, next_time: int, given_up: Sequence[int] = ()) -> None:
        exchange, until = self._exchange, now()
        if self._in_step:
            # A date in the future would hold back every record behind this one.
            until = exchange.schedule.end - 1 if exchange.schedule.start <= until else NEVER
        size, live = self._topic.lesson_bytes, not self._in_step
        reports = exchange.reports(next_time, until, size, live=live, given_up=given_up)
        self._send([*map(encode_report, reports)])
        self._told, self._reported_at = next_time, time.monotonic()


def lineage_of(job: str, setup: Setup, grown_to: int | None = None) -> str:
    """All that partitions must have in common to learn from each other's records."""
    count = f" on {grown_to}" if grown_to else ""
    lineup = f" {setup.lineup_number}" if setup.lineup_number else ""
    return f"{job} {setup.models_version} {setup.settings_version}{lineup}{count}"


def rejoin(exchange: Exchange, topic: ControlTopic) -> None:
    """At a start: go on without the records that the topic no longer has."""
    first, end = topic.extent()
    if not first <= exchange.offset <= end:
        log.warning(
            "Partition %d: %s no longer has offset %d, so it misses some of what the other "
            "partitions learned.",
            *(exchange.partition, topic.name, exchange.offset),
        )
        exchange.skip_to(first)


def leave(exchange: Exchange, topic: ControlTopic) -> None:
    """Before sharing stops: take up all that the others have taught since the last event."""
    rejoin(exchange, topic)
    for record in topic.read_to_end(exchange.received):
        exchange.receive(*record)
        exchange.catch_up(NOT_AWAITED)
    exchange.catch_up(NOT_AWAITED)
    exchange.adopt_now()

"""A backtest's partitions keep in step as the job's do over history, with the log in memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from learners.engine.engine import Engine
from learners.engine.inputs import ScoredBatch
from learners.sharing.exchange import Link
from learners.sharing.replica import RoundCache
from learners.sharing.rounds import NOT_AWAITED

_WHOLE = 1 << 62


class Lockstep:
    """Links the engines, if their keys share."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        cache, self._offset = RoundCache(), 0
        links = (one.link(Link(n, len(engines), cache), "") for n, one in enumerate(engines))
        self._exchanges = [exchange for exchange in links if exchange]

    def parts(self, batch: ScoredBatch) -> Iterator[ScoredBatch]:
        """The batch, cut where rounds end. Each part must be processed before the next is taken."""
        if not self._exchanges or not len(batch.steps):
            yield batch
            return
        times, start = np.maximum.accumulate(batch.step_times), 0
        while start < len(times):
            if (time := int(times[start])) >= self._exchanges[0].schedule.end:
                self._close_round(time)
            end = int(times.searchsorted(self._exchanges[0].schedule.end))
            yield batch.between(start, end)
            start = end

    def finish(self) -> None:
        """Every partition takes up the last round, for a warm start."""
        self._close_round(NOT_AWAITED)
        for exchange in self._exchanges:
            exchange.adopt_now()

    def _close_round(self, next_time: int) -> None:
        for sender in self._exchanges:
            for report in sender.reports(next_time, sender.schedule.end - 1, _WHOLE, live=False):
                for exchange in self._exchanges:
                    exchange.receive(self._offset, report)
                self._offset += 1
        for exchange in self._exchanges:
            exchange.catch_up(next_time, next_time)
            exchange.adopt_before(next_time)

"""What one side did about the capacities and the hard bounds, counted from its decisions alone."""

import numpy as np

from flows.backtest.record import BacktestRecord
from flows.report.decisions import Decisions
from learners.arrays import Bools, Floats, Ints

_HOUR = 3_600_000
_ROUNDING = 1e-6
"""The published scores may put an event this near to a bound on its other side."""


class BusiestHour:
    """The most events that one slot had in any 60 minutes, and the time of the first of them."""

    def __init__(self) -> None:
        self.events = self.slot = self.start = 0
        self._last_hour = np.empty((2, 0), np.int64)

    def add(self, times: Ints, slots: Ints) -> None:
        """In time order."""
        if not len(times):
            return
        times, slots = both = np.hstack([self._last_hour, [times, slots]])
        each, first = np.arange(len(times)), times.searchsorted(times - _HOUR, "right")
        codes = slots * len(times) + each
        ordered = np.sort(codes)
        starts = ordered.searchsorted(codes - each + first)
        counts = ordered.searchsorted(codes) - starts + 1
        if counts[most := counts.argmax()] > self.events:
            self.events, self.slot = int(counts[most]), int(slots[most])
            self.start = int(times[ordered[starts[most]] % len(times)])
        self._last_hour = both[:, first[-1] :]


class GuardTally:
    """The busiest hour of each limited action, and the events beyond each hard bound."""

    def __init__(self, record: BacktestRecord) -> None:
        self._guards = guards = record.engine.guards
        # By their names: an engine that goes by their order may take a review for the block.
        self._roles = record.roles.indices or record.costs.roles
        self.by_key = {action: BusiestHour() for action in guards.capacity_per_hour}
        self.shared = {action: BusiestHour() for action in guards.shared_capacity_per_hour}
        self.bounds = {
            name: np.zeros(2, np.int64)
            for name in ("allow_below", "block_above")
            if getattr(guards, name) is not None
        }
        """How many events lay beyond it, and how many of those got another action."""

    def add(self, decisions: Decisions, slots: Ints, actions: Ints) -> None:
        for hours, own in ((self.by_key, slots), (self.shared, np.zeros_like(slots))):
            for action, hour in hours.items():
                hour.add(decisions.times()[actions == action], own[actions == action])
        if not self.bounds:
            return
        scores = decisions.mean_scores()
        if (low := self._guards.allow_below) is not None:
            self._add_bound("allow_below", low - scores, actions != self._roles.allow)
        if (high := self._guards.block_above) is not None:
            self._add_bound("block_above", scores - high, ~np.isin(actions, self._roles.blocking))

    def _add_bound(self, name: str, beyond: Floats, otherwise: Bools) -> None:
        self.bounds[name] += (beyond > 0).sum(), (otherwise & (beyond > _ROUNDING)).sum()

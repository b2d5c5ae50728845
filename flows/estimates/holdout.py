"""The saving against the baseline under chargebacks, where only the holdout labels any block."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flows.estimates.totals import Total, TotalTally
from learners.arrays import Floats, Ints

NOT_MATURE = "no event is mature yet"


class MatureEvents(NamedTuple):
    """Decisions old enough for silence to mean negative: a row per event."""

    action: Ints
    """As taken, so allowing where it was held out. Or another policy's, such as `proposed`."""
    held_back: Ints
    """The action that the holdout replaced in `action`. Elsewhere the one that allows."""
    baseline: Ints
    label_chance: Floats
    risk: Floats
    matrices: Floats
    """[event, label, action] by the settings, or one matrix for all, as `CostModel.matrices`."""
    label: Ints
    """Reported or assumed. Negative for a block that was not held out, even if a label is known."""
    costs: Floats
    """[event, action] under that label, with any real loss. Read only where there is a label."""


@dataclass(frozen=True)
class Saving:
    """The baseline's cost minus the policy's, with the holdout's cost included."""

    events: int
    total: Total | None
    reason: str | None = None
    """Why `total` is unknown."""
    baseline_cost: Total | None = None
    """Unknown without a sample of the blocks."""
    unlabelled: int = 0
    """Blocks without a label on which the two sides differ. Only they make `total` uncertain."""
    held_out: int = 0
    """Held-out events on which the two sides differ, and which stand for those."""
    bounded: int = 0
    """Of `unlabelled`, those that no held-out event stands for. The interval allows any label."""
    cost: Total | None = None
    """The policy's own. Unknown without a sample of the blocks."""
    limits: tuple[float, float] | None = None
    """Where `total` is unknown: what it lies between, whatever the missing labels are."""

    @property
    def per_event(self) -> Total | None:
        return self.total and self.total.over(self.events)

    @property
    def share(self) -> Total | None:
        """Of the baseline's cost."""
        saved, whole = self.total, self.baseline_cost
        if saved is None or whole is None or whole.low <= 0:
            return None
        share = saved.value / whole.value
        least, most = sorted((saved.value / whole.low, saved.value / whole.high))
        below = (saved.value - saved.low) / whole.value, share - least
        above = (saved.high - saved.value) / whole.value, most - share
        # More positives raise both totals. That steadies a positive share, but not a negative one.
        margins = [math.hypot(*each) if share > 0 else sum(each) for each in (below, above)]
        return Total(share, share - margins[0], min(share + margins[1], max(share, 1)))


class HoldoutTally:
    """Adds up mature events in fixed memory, and estimates the saving on them."""

    def __init__(self) -> None:
        self._events, self._has_holdout = 0, False
        self._saved, self._baseline, self._cost = TotalTally(), TotalTally(), TotalTally()

    def add(self, events: MatureEvents, harmless: int = 0, allow: int = 0) -> None:
        rows, chance = np.arange(len(events.action)), events.label_chance
        matrices = np.broadcast_to(events.matrices, (len(rows), *events.matrices.shape[1:]))
        costs = np.where(events.label[:, None] < 0, np.nan, events.costs)
        undrawn = np.where(events.held_back == allow, events.action, events.held_back)
        own = costs[rows, events.action], costs[rows, undrawn], matrices[rows, :, undrawn]
        paid = costs[rows, events.baseline]
        baseline = paid, paid, matrices[rows, :, events.baseline]
        saved = baseline[0] - own[0], baseline[1] - own[1], baseline[2] - own[2]
        positive = (events.label >= 0) & (events.label != harmless)
        for tally, values in ((self._cost, own), (self._baseline, baseline), (self._saved, saved)):
            tally.add(*values, positive, events.risk, chance)
        self._events += len(rows)
        self._has_holdout |= bool(((chance > 0) & (chance < 1)).any())

    def saving(self) -> Saving:
        if not self._events:
            return Saving(0, None, NOT_MATURE)
        saved = self._saved
        total, whole, cost = (
            each.total() if each.drawn or not each.unlabelled else None
            for each in (saved, self._baseline, self._cost)
        )
        reason = limits = None
        if total is None:
            reason, limits = no_sample(saved.unlabelled, self._has_holdout), saved.total()[1:]
        counts = saved.unlabelled, saved.drawn, saved.bounded
        return Saving(self._events, total, reason, whole, *counts, cost, limits)


def no_sample(blocks: float, has_holdout: bool) -> str:
    why = "no such event has been held out" if has_holdout else "there is no holdout"
    return f"the two sides differ on {blocks:,.0f} blocked events, which get no label, and {why}"

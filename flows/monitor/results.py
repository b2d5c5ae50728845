"""Costs and rates beside the baseline's, each only as far as the labels can tell it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from flows.monitor.mature import Mature
from flows.monitor.sums import Judged, Sums
from flows.saving import Interval, saving, too_few_labels
from learners.arrays import Floats

_ROUNDING = 1e-9
"""Of a sum's weight: what revisions that cancel out can leave."""
NO_LABELS = "no label has come"
_ONLY_MATURE = "with chargebacks only mature events can be compared"
_UNASKED = "allowed events get no label; run the job with --audit SHARE"
_ONLY_COSTS = "some feedback gave only the cost of the action taken"
_UNCLASSED = "some feedback names no known label"


class Pair(NamedTuple):
    """A figure and the baseline's. Either is None if it is unknown."""

    own: float | None = None
    baseline: float | None = None


_UNKNOWN = Pair()


@dataclass(frozen=True)
class Result:
    """How the job did on some events or, in shadow mode, how its learner would have done."""

    decisions: float
    labels: float
    blocked: Pair
    cost: Pair = _UNKNOWN
    false_positive_rate: Pair = _UNKNOWN
    recall: Pair = _UNKNOWN
    saved: float | None = None
    share: float | None = None
    """`saved` over the baseline's cost."""
    saved_interval: Interval | None = None
    share_interval: Interval | None = None
    too_few: bool = False
    why_no_saving: str | None = None
    why_no_rates: str | None = None

    @property
    def sign(self) -> int:
        """1 for a sure gain, -1 for a sure loss, and else 0."""
        low, high = (not self.too_few and self.saved_interval) or (0, 0)
        return (low > 0) - (high < 0)


@dataclass(frozen=True)
class Basis:
    """What decides which figures can be known, and whose they are."""

    shadow: bool
    chargebacks: bool
    flags_are_plain: bool = True
    why_no_rates: str | None = None

    def side(self, sums: Sums) -> Judged:
        return sums.proposed if self.shadow else sums.acted

    def of(self, sums: Sums) -> Result:
        if self.chargebacks:
            return self._unknown(sums, _ONLY_MATURE)
        if sums.decided.unasked:
            return self._unknown(sums, _UNASKED)
        return self.of_complete(sums)

    def of_complete(self, sums: Sums) -> Result:
        """Of sums whose labels, with their weights, stand for all their events."""
        side = self.side(sums)
        if side.labels < 1 or side.weight <= 0:
            return self._unknown(sums, NO_LABELS)
        rounding, by_class = _ROUNDING * max(side.weight, 1), [side.negatives, side.positives]
        result = Result(sums.decided.decisions, side.labels, self._blocked(sums))
        if why := self.why_no_rates or (side.weight - sum(by_class) > rounding and _UNCLASSED):
            result, by_class = replace(result, why_no_rates=why), [side.weight]
        else:
            alarms = side.false_positives, side.baseline_false_positives
            catches = side.true_positives, side.baseline_true_positives
            result = replace(
                result,
                false_positive_rate=Pair(*(ratio(each, side.negatives) for each in alarms)),
                recall=Pair(*(ratio(each, side.positives) for each in catches)),
            )
        if side.uncompared > rounding:
            # A sum over the rest would be biased.
            own = None if self.shadow else side.cost
            return replace(result, cost=Pair(own), why_no_saving=_ONLY_COSTS)
        saved = side.baseline_cost - side.cost
        return replace(
            result,
            cost=Pair(side.cost, side.baseline_cost),
            saved=saved,
            share=share_saved(saved, side.baseline_cost),
            too_few=too_few_labels([each * side.labels / side.weight for each in by_class]),
        )

    def of_mature(self, sums: Sums, mature: Mature) -> Result:
        """Under chargebacks. `sums` has all events, mature or not."""
        found = mature.proposals if self.shadow else mature.saving
        rates = self._unknown(sums, mature.gap) if mature.gap else self.of_complete(mature.sums)
        total, share, whole = found.total, found.share, found.baseline_cost
        return replace(
            self._unknown(sums, found.reason),
            false_positive_rate=rates.false_positive_rate,
            recall=rates.recall,
            why_no_rates=rates.why_no_rates,
            cost=Pair(whole.value - total.value, whole.value) if whole and total else _UNKNOWN,
            saved=total.value if total else None,
            share=share.value if share else None,
            saved_interval=total and (total.low, total.high),
            share_interval=share and (share.low, share.high),
            too_few=bool(total) and too_few_labels([self.side(mature.sums).labels]),
        )

    def with_interval(self, result: Result, sums: Sums, periods: Floats) -> Result:
        """periods[period, measure] are consecutive, and add up to `sums`."""
        if result.saved is None or self.chargebacks:
            return result
        side, sides = self.side(sums), [self.side(Sums.of(each)) for each in periods]
        found = saving(
            *np.array([(each.cost, each.baseline_cost, each.weight) for each in sides]).T,
            as_share=result.share is not None,
            squares=max(side.saved_square, 0),
            differing=side.differing,
        )
        if not (each := found.per_event_interval):
            return result
        interval = each[0] * side.weight, each[1] * side.weight
        return replace(result, saved_interval=interval, share_interval=found.share_interval)

    def _unknown(self, sums: Sums, why: str | None) -> Result:
        counts = sums.decided.decisions, self.side(sums).labels
        no_rates = self.why_no_rates or why
        return Result(*counts, self._blocked(sums), why_no_saving=why, why_no_rates=no_rates)

    def _blocked(self, sums: Sums) -> Pair:
        decided = sums.decided
        own = decided.proposed_blocked if self.shadow else decided.blocked
        shares = (ratio(each, decided.decisions) for each in (own, decided.baseline_blocked))
        return Pair(*shares) if self.flags_are_plain else _UNKNOWN


def ratio(part: float, whole: float) -> float | None:
    """Clipped to [0, 1], which rounding or a partly read topic could exceed."""
    return min(max(part / whole, 0), 1) if whole > _ROUNDING else None


def share_saved(saved: float, baseline_cost: float) -> float | None:
    """A share means nothing where costs are rewards."""
    return saved / baseline_cost if baseline_cost > _ROUNDING and saved <= baseline_cost else None

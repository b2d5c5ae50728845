"""Under chargebacks: sums over the events that are mature, and the saving on them.

Chargebacks come before the same days' silence is taken for negatives, so everything is summed by
the event's period, and a period counts once its partition has assumed labels beyond it. Messages
carry no cost formulas, so all unlabelled blocks have the same stake, and the spread of their
amounts only widens the interval.
"""

import statistics
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flows.codecs.outputs import held_back_cost
from flows.estimates.holdout import NOT_MATURE, Saving
from flows.estimates.totals import Drawn, Total, combined
from flows.messages import Decision, Outcome
from flows.monitor.blocks import Blocks, total_with, why_no_cost, why_no_saving
from flows.monitor.measures import LEAST_CHANCE, MOST_COST
from flows.monitor.sums import DECIDED_WIDTH, WIDTH, Sums
from flows.monitor.timeline import Timeline
from learners.arrays import Bools, Floats, Ints

MAX_ROWS = 1000
"""Pairs of a key and a partition with sums of their own. The others share their partition's."""
_PARTITIONS = 256
_RECENT = 5
"""The median of so many assumed events' times marks maturity, so that one wild time cannot."""
_VALUES = _COST, _SAVED, _PROPOSED = range(3)
_NOT_READ = "the mature events' decisions were not read: keep that topic for longer"


class _Counts(NamedTuple):
    asked: float
    """Decisions that get an outcome."""
    held_out: float


# A row of the timeline is `Sums`, then the parts below.
_WIDTHS = WIDTH, 2, 4, 3 * len(Blocks._fields), 3 * 2 * len(Drawn._fields)
_COUNTS, _KNOWN, _REST, _DRAWN, _END = np.cumsum(_WIDTHS).tolist()


class Mature(NamedTuple):
    """What the mature events of some keys show."""

    sums: Sums
    held_out: float
    """Of all their decisions, mature or not."""
    saving: Saving
    proposals: Saving
    gap: str | None
    """Why the labels cannot tell the costs, the false-positive rate and the recall."""


class MatureTally:
    """Sums by key, partition and period, of which those are read that have become mature."""

    def __init__(self) -> None:
        self._timeline = Timeline(MAX_ROWS + _PARTITIONS, _END)
        self._rows: dict[tuple[int, int], int] = {}
        self._assumed: dict[int, deque[int]] = {}
        self._mistakes = np.zeros((2, 2))
        """[negative or positive, total cost or count], of the mistakes that outcomes price."""

    def add_decisions(self, keys: Ints, decisions: Sequence[Decision], sums: Floats) -> None:
        """sums[decision] are the first of `Sums`."""
        rows = self._rows_of(keys, [each.offsets.partition for each in decisions])
        times = np.array([each.time for each in decisions], np.int64)
        held = np.array([each.holdout for each in decisions])
        asked = held | np.array([each.audit or each.label_chance >= 1 for each in decisions])
        self._timeline.add(rows, times, 0, sums)
        self._timeline.add(rows, times, _COUNTS, np.column_stack([asked, held]).astype(float))
        if not (blocks := [decisions[at] for at in np.flatnonzero(~asked).tolist()]):
            return
        chance = np.array([each.label_chance for each in blocks])
        drawable = chance > 0
        risk = np.array([0.5 if each.risk is None else each.risk for each in blocks]).clip(0, 1)
        amount = np.array([sum((each.amounts or {}).values()) for each in blocks]).clip(
            0, MOST_COST
        )
        sampled = np.array([risk, 1 / chance.clip(LEAST_CHANCE), amount, amount**2]) * drawable
        rest = np.vstack([drawable, ~drawable, sampled]).T
        depends = np.array([(True, *_differences(each)) for each in blocks])
        parts = (depends[:, :, None] * rest[:, None]).reshape(len(blocks), -1)
        self._timeline.add(rows[~asked], times[~asked], _REST, parts)

    def add_outcomes(
        self,
        keys: Ints,
        partition: int,
        outcomes: Sequence[Outcome],
        sums: Floats,
        negative: Bools,
        sign: int,
    ) -> None:
        """sums[outcome] are the rest of `Sums`. A `sign` of -1 takes an earlier revision back."""
        rows = self._rows_of(keys, [partition] * len(keys))
        times = np.array([each.time for each in outcomes], np.int64)
        prices = np.array(
            [
                (o.cost, o.baseline_cost, o.proposed_cost, o.proposed_baseline_cost)
                for o in outcomes
            ],
            np.float64,
        )
        cost, baseline, proposed, limited = (prices := prices.clip(-MOST_COST, MOST_COST)).T
        limited = np.where(np.isnan(limited), baseline, limited)
        weight = np.array([each.weight for each in outcomes]).clip(0, 1 / LEAST_CHANCE)
        counts = (weight > 0) & ~np.isnan(cost)
        known = np.nan_to_num([cost, baseline - cost, limited - proposed, counts]) * counts
        self._timeline.add(rows, times, DECIDED_WIDTH, sign * sums)
        self._timeline.add(rows, times, _KNOWN, sign * known.T)
        if sign > 0:
            recent = self._assumed.setdefault(partition % _PARTITIONS, deque(maxlen=_RECENT))
            recent.extend(each.time for each in outcomes if each.status == "assumed")
            worst = np.fmax.reduce(prices, axis=1)
            for place, label in enumerate((negative, ~negative)):
                mistaken = label & (worst > 0)
                self._mistakes[place] += worst[mistaken].sum(), mistaken.sum()
        for at in np.flatnonzero(counts & (weight > 1)).tolist():
            if (blocked := held_back_cost(each := outcomes[at])) is None:
                continue
            blocked = min(max(blocked, -MOST_COST), MOST_COST)
            values = np.nan_to_num([blocked, baseline[at] - blocked, limited[at] - proposed[at]])
            drawn = np.zeros((3, 2, len(Drawn._fields)))
            risk = np.clip([0.5 if each.risk is None else each.risk], 0, 1)
            for value in np.flatnonzero([True, *_outcome_differences(each)]):
                one = Drawn.of(values[[value]], np.ones(1), risk, 1 / weight[[at]])
                drawn[value, int(not negative[at])] = one
            self._timeline.add(rows[[at]], times[[at]], _DRAWN, sign * drawn.reshape(1, -1))

    def of(self, key: int | None) -> Mature:
        _, everything, mature, complete = self._cells(key)
        row = (everything * (mature & complete)[:, :, None]).sum(axis=(0, 1))
        sums = Sums.of(row[:_COUNTS])
        held_out = float(everything[:, :, _COUNTS + 1].sum())
        if not sums.decided.decisions:
            reason = _NOT_READ if (mature & ~complete).any() else NOT_MATURE
            if key is not None and not len(everything):
                reason = f"only the first {MAX_ROWS:,} keys are followed one by one"
            return Mature(sums, held_out, Saving(0, None, reason), Saving(0, None, reason), reason)
        rests = [Blocks(*each) for each in row[_REST:_DRAWN].reshape(3, -1).tolist()]
        drawn = row[_DRAWN:].reshape(3, 2, -1)
        # Where no outcome has priced one kind of mistake yet, the other stands in.
        totals, counts = self._mistakes.T
        alarm, miss = np.where(counts > 0, totals, totals[::-1]) / np.where(
            counts > 0, counts, counts[::-1]
        ).clip(1)
        levels = (alarm, 0.0), (-alarm, miss), (alarm, -miss)
        cost, saved, proposed = (
            total_with(float(row[_KNOWN + at]), rests[at], drawn[at], levels[at]) for at in _VALUES
        )
        has_holdout = bool(held_out or rests[_COST].events)
        baseline = combined(0.0, [cost, saved], []) if cost and saved else None

        def saving(events: float, total: Total | None, value: int, whole: Total | None) -> Saving:
            rest, sample = rests[value], round(drawn[value, :, 0].sum())
            reason = None if total else why_no_saving(rest, has_holdout)
            return Saving(
                round(events), total, reason, whole, round(rest.events), sample, cost=cost
            )

        all_shadowed = sums.decided.shadowed == sums.decided.decisions
        return Mature(
            sums,
            held_out,
            saving(sums.decided.decisions, saved, _SAVED, baseline),
            saving(sums.decided.shadowed, proposed, _PROPOSED, baseline if all_shadowed else None)
            if sums.decided.shadowed
            else Saving(0, None, NOT_MATURE),
            None if cost else why_no_cost(rests[_COST], has_holdout),
        )

    def series(self, key: int | None, starts: Ints) -> Floats:
        """[period, measure] of `Sums`, for the periods that begin at `starts`."""
        own, everything, mature, complete = self._cells(key)
        sums = (everything[:, :, :_COUNTS] * (mature & complete)[:, :, None]).sum(axis=0)
        found = dict(zip(own.tolist(), sums.tolist(), strict=True))
        return np.array([found.get(start, [0.0] * _COUNTS) for start in starts.tolist()])

    def _cells(self, key: int | None) -> tuple[Ints, Floats, Bools, Bools]:
        """Periods' starts and, by row and period, the sums, if mature, and if read whole."""
        chosen = {row: place for (own, place), row in self._rows.items() if key in (None, own)}
        if key is None and len(self._rows) == MAX_ROWS:
            chosen |= {MAX_ROWS + place: place for place in range(_PARTITIONS)}
        starts, sums = self._timeline.cells(np.array(list(chosen), np.int64))
        marks = {place: statistics.median_low(one) for place, one in self._assumed.items() if one}
        reached = np.array([marks.get(place, -np.inf) for place in chosen.values()])
        mature = starts + self._timeline.width <= reached[:, None]
        # More outcomes than decisions: retention or --since has cut into the period.
        return starts, sums, mature, sums[:, :, _REST - 1] <= sums[:, :, _COUNTS]

    def _rows_of(self, keys: Ints, partitions: Sequence[int]) -> Ints:
        pairs = list(zip(keys.tolist(), [one % _PARTITIONS for one in partitions], strict=True))
        rows = {}
        for pair in dict.fromkeys(pairs):
            if len(self._rows) < MAX_ROWS:
                self._rows.setdefault(pair, len(self._rows))
            rows[pair] = self._rows.get(pair, MAX_ROWS + pair[1])
        return np.fromiter(map(rows.__getitem__, pairs), np.int64, len(pairs))


def _differences(block: Decision) -> tuple[bool, bool]:
    """Whether the action, and the proposal, differ from the baseline's."""
    proposed = block.proposed not in (None, block.proposed_baseline or block.baseline)
    return block.action != block.baseline, proposed


def _outcome_differences(held: Outcome) -> tuple[bool, bool]:
    """The same, had it not been held out. An outcome has no `proposed_baseline`, only its cost."""
    limited = held.proposed_baseline_cost
    proposed = held.proposed not in (None, held.baseline)
    return (
        held.held_back != held.baseline,
        proposed if limited is None else limited != held.proposed_cost,
    )

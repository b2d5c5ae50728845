"""The tally's recent sums by name, and what each key's labels can tell."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from flows.monitor.attention.changes import DAY, Series
from flows.monitor.attention.evidence import ratios, summed
from flows.monitor.concerns import Concern
from flows.monitor.recent import LONGEST, Cells
from flows.monitor.sums import ACTED, PROPOSED, Decided, Judged
from flows.monitor.tally import DELAY_STEPS, Tally
from flows.text import amount
from learners.arrays import Bools, Floats, Ints
from producers.messages.times import duration

WORSE = 0.1
"""The share of the baseline's cost that the job may lose without being named."""
_LEAST_CHANGE = 0.005
_LEAST_CHARGEBACKS = 5
_SWAP_TAKES = duration("1m")
"""From the first partition to the last."""


class Finding(NamedTuple):
    """One part of a concern. More evidence puts it higher."""

    concern: Concern
    evidence: float
    is_dated: bool = True
    """Otherwise its `since` is rough, and another part's is preferred."""


def excess(sums: Judged) -> Floats:
    """The cost beyond the baseline's and the margin, from sums that are arrays."""
    return np.asarray(sums.cost - sums.baseline_cost - WORSE * np.abs(sums.baseline_cost))


class History:
    """What the monitor remembers, as the series that are watched."""

    def __init__(self, tally: Tally, currency: str | None) -> None:
        self.money = partial(amount, currency=currency)
        self.tally, self.names = tally, tally.keys.listed()
        self.events, self.labels = tally.decided.cells(), tally.labelled.cells()
        self.decided: Any = Decided(*self.events.sums.T)
        """Each field is an array over the cells, here and in the sides."""
        self.acted = Side(self, ACTED)
        self.proposed = Side(self, PROPOSED) if tally.shadow else None
        self.sides = [self.acted, self.proposed] if self.proposed else [self.acted]
        self.marks = tally.marks.marks()

    def name(self, key: int | None) -> str | None:
        """All keys, where there is only one, are that key."""
        return self.names[key or 0] if key is not None or len(self.names) == 1 else None

    def by_key(self, cells: Cells, values: Floats | Bools) -> Floats:
        return summed(cells.keys, values, len(self.names))

    def delay(self, share: float) -> int:
        """The time within which this share of the labels came."""
        return int(2 ** (np.searchsorted(self._delays, share * self._delays[-1]) / DELAY_STEPS))

    @cached_property
    def first_events(self) -> Ints:
        """By key, the start of its first period."""
        firsts = np.full(len(self.names), self.tally.decided.end)
        np.minimum.at(firsts, self.events.keys, self.events.starts)
        return firsts

    def first_due(self, share: float) -> Floats:
        """By key, when this share of its first events' labels had come."""
        if not len(self.events.starts):
            return np.zeros(len(self.names))
        # Where only the topics' tail was read, labels show that events began earlier.
        earlier = self.events.starts[0] - self.tally.by_action.taken.cells().starts[0]
        firsts = self.first_events - max(earlier, 0)
        is_new = firsts > self.tally.decided.end - LONGEST + DAY
        return np.where(is_new, firsts + self.delay(share), -np.inf)

    def settled(self, series: Series) -> Series:
        """For a figure that depends on the mix of classes, one of which may get its labels sooner.

        It starts when both come in full, and its usual level takes as long as their delays differ.
        """
        cells, sums, due = self.labels, self.acted.sums, self.first_due(0.99)
        for each in (sums.negatives, sums.positives):
            if (each > 0).any():
                due = due.clip(cells.starts[each > 0][0] + 1)
        kept = cells.starts >= due[cells.keys]
        earliest = due.min() + self.delay(0.99) - self.delay(0.01)
        return replace(series, sums=[each * kept for each in series.sums], earliest=earliest)

    @cached_property
    def all_asked(self) -> Bools:
        """By key, whether each event had a chance of a label."""
        return self.by_key(self.events, self.decided.unasked) < 1

    @cached_property
    def weights(self) -> Floats:
        """By key, what an audited or held-out label weighs. It may not have had one yet."""
        weight, sampled = self.decided.sampled_weight, self.decided.sampled
        own = ratios(self.by_key(self.events, weight), self.by_key(self.events, sampled))
        return np.where(own > 0, own, ratios(weight.sum(), sampled.sum()).clip(1))

    def block_rate(self, blocked: Floats) -> Series:
        return self._of_events(blocked, self.decided.decisions, blocked, np.ones(len(self.names)))

    def scores(self) -> Series:
        """Only of the present models, since others' are on another scale."""
        swaps = [each.time for each in self.marks if each.kind == "models"]
        kept = self.events.starts > swaps[-1] + _SWAP_TAKES if swaps else True
        total, count, squares = (
            each * kept
            for each in (self.decided.score, self.decided.scored, self.decided.score_square)
        )
        return self._of_events(total, count, squares, self.sizes(self.events, total, squares))

    def chargebacks(self) -> Series:
        """A day. A key's count starts once half of its first events' chargebacks are due."""
        cells, end = self.labels, self.tally.labelled.end
        found = self.acted.sums.positives - self.acted.sums.true_positives
        starts = np.union1d(cells.starts, self.tally.labelled.starts(self.events.starts))
        due = self.first_due(0.5)
        watched = np.flatnonzero(self.by_key(cells, found) >= _LEAST_CHARGEBACKS)
        rows, periods = np.nonzero(starts >= due[watched, None])
        days = np.diff(starts, append=end).clip(1000) / DAY
        counted = (cells.starts >= due[cells.keys]) & np.isin(cells.keys, watched)
        totals = np.r_[found * counted, np.zeros(len(rows))]
        return Series(
            np.r_[cells.starts, starts[periods]],
            np.r_[cells.keys, watched[rows]],
            (totals, np.r_[np.zeros(len(found)), days[periods]], totals),
            np.ones(len(self.names)),
            end,
            is_share=False,
        )

    def sizes(self, cells: Cells, totals: Floats, squares: Floats) -> Floats:
        """By key, the size of the events that make up a total, and at least the median key's.

        A small key may not have met a large one yet.
        """
        own = ratios(self.by_key(cells, squares), self.by_key(cells, np.abs(totals)))
        if not (periods := self.by_key(cells, totals != 0) * (own > 0)).any():
            return np.ones(len(own))
        return np.maximum(own, np.quantile(own, 0.5, weights=periods, method="inverted_cdf"))

    @cached_property
    def _delays(self) -> Floats:
        return np.asarray(self.tally.delays[: len(self.names)].sum(axis=0).cumsum())

    def _of_events(self, totals: Floats, counts: Floats, squares: Floats, sizes: Floats) -> Series:
        cells, end = self.events, self.tally.decided.end
        sums = totals, counts, squares
        return Series(cells.starts, cells.keys, sums, sizes, end, least_change=_LEAST_CHANGE)


class Side:
    """The series of the job's actions, or of the learner's proposals in shadow mode."""

    def __init__(self, history: History, columns: slice) -> None:
        self._history, self._cells, self._columns = history, history.labels, columns
        self.sums: Any = Judged(*self._cells.sums[:, columns].T)

    def cells(self, key: int | None, start: int) -> Cells:
        cells = self._cells.since(start).of(key)
        return cells._replace(sums=cells.sums[:, self._columns])

    def since(self, key: int | None, start: int) -> Judged:
        return Judged(*self.cells(key, start).sums.sum(axis=0).tolist())

    def saves(self, key: int | None, start: int) -> bool:
        """Whether the labels that came since then show a saving."""
        sums, known = self.since(key, start), self.tells_saving
        return bool(known.all() if key is None else known[key]) and sums.cost < sums.baseline_cost

    @cached_property
    def tells_classes(self) -> Bools:
        """By key. Not if no label is known as harmless, or bandit feedback hides some."""
        return self._by_key(self.sums.weight - self.sums.negatives - self.sums.positives) < 0.5

    @cached_property
    def tells_rates(self) -> Bools:
        return self.tells_classes & self._history.all_asked

    @cached_property
    def tells_saving(self) -> Bools:
        """By key. Under chargebacks, the labels that come together are of different events."""
        compared = (self._by_key(self.sums.uncompared) < 0.5) & self._history.all_asked
        return compared & (not self._history.tally.chargebacks)

    @cached_property
    def weights(self) -> Floats:
        seen = ratios(self._by_key(self.sums.weight_square), self._by_key(self.sums.weight))
        return np.maximum(self._history.weights, seen)

    def rate(self, totals: Floats, counts: Floats) -> Series:
        series = self._series(self.tells_rates, (totals, counts, totals), self.weights)
        return replace(series, least_change=_LEAST_CHANGE)

    def cost(self) -> Series:
        """For each label. Where costs can be negative, a ratio of two means nothing."""
        cost, squares = self.sums.cost, self.sums.cost_square
        known = self._by_key(cost < -1e-6) == 0
        if self._columns == PROPOSED:
            known &= self.tells_saving
        sizes = self._history.sizes(self._cells, cost, squares)
        series = self._series(known, (cost, self.sums.weight, squares), sizes)
        return self._history.settled(replace(series, is_share=False))

    def losses(self) -> Series:
        """The share that was lost, of all that was lost to the baseline or gained over it."""
        sums = self.sums
        stakes = np.abs(sums.cost) + np.abs(sums.baseline_cost)
        squares = 2 * np.maximum(sums.cost_square, sums.saved_square)
        sizes = self._history.sizes(self._cells, stakes, squares)
        lost = excess(sums)
        volume = np.maximum(sums.saved_square / sizes[self._cells.keys], np.abs(lost))
        return self._series(self.tells_saving, ((volume + lost) / 2, volume, 0 * lost), sizes)

    def _series(self, known: Bools, sums: Iterable[Floats], sizes: Floats) -> Series:
        cells, end = self._cells, self._history.tally.labelled.end
        kept = known[cells.keys]
        return Series(cells.starts, cells.keys, [each * kept for each in sums], sizes, end)

    def _by_key(self, values: Floats | Bools) -> Floats:
        return self._history.by_key(self._cells, values)

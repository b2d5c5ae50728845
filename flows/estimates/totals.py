"""The total of a value over events, of which some are labelled only in a random sample.

The unlabelled events are known but for their labels, so each has a least value and a *stake*, by
which the other label would raise it. What is estimated is the share of all stakes that is won:
the learner's `risk` predicts it, and the sample corrects that prediction.
"""

import math
from typing import NamedTuple

import numpy as np

from flows.estimates.estimators import Z
from learners.arrays import Bools, Floats

_MOST_RELATIVE = 2.0


class Total(NamedTuple):
    """An estimated sum, and its 95% interval."""

    value: float
    low: float
    high: float

    def over(self, divisor: float) -> "Total":
        return Total(self.value / divisor, self.low / divisor, self.high / divisor)


class Unlabelled(NamedTuple):
    """Sums over events without a label."""

    events: float
    least: float
    stake: float
    predicted: float
    square: float
    square_over_chance: float

    @classmethod
    def of(cls, least: Floats, stake: Floats, risk: Floats, chance: Floats) -> "Unlabelled":
        square = stake**2
        columns = least, stake, stake * risk, square, square / np.where(chance > 0, chance, np.inf)
        return cls(len(stake), *(float(column.sum()) for column in columns))

    def bounds(self) -> Total:
        """What holds whatever the labels are."""
        return Total(self.least + self.predicted, self.least, self.least + self.stake)


class Drawn(NamedTuple):
    """Sums over sampled events, each weighted by how many unlabelled ones it stands for.

    `won` is the value above the least. It is the stake or nothing, unless a real loss came.
    """

    events: float
    weight: float
    stake: float
    predicted: float
    won: float
    stake_square: float
    product: float
    won_square: float

    @classmethod
    def of(cls, won: Floats, stake: Floats, risk: Floats, chance: Floats) -> "Drawn":
        weight = 1 / chance - 1
        won, stake = weight * won, weight * stake
        columns = weight, stake, stake * risk, won, stake**2, stake * won, won**2
        return cls(len(stake), *(float(column.sum()) for column in columns))

    def level(self, default: float) -> float:
        """What is won for each unit at stake."""
        return self.won / self.stake if self.stake > 0 else default

    def scatter(self) -> float:
        """The weighted squares around `level`."""
        level = self.level(0)
        return max(self.won_square - 2 * level * self.product + level**2 * self.stake_square, 0)


def sampled_total(
    rest: Unlabelled,
    lost: Drawn,
    won: Drawn,
    levels: tuple[float, float] = (0.0, 1.0),
    scatter: float = 0.0,
) -> Total:
    """The total of `rest`, from the sampled events that lost their stakes and that won them.

    Where stakes are only a guess, `levels` are what a loss and a win bring for each unit if the
    sample has none, and `scatter` is the squared coefficient of variation of the true ones.
    """
    if rest.stake <= 0 or (sampled := lost.stake + won.stake) <= 0:
        return rest.bounds()
    error = (won.stake - won.predicted - lost.predicted) / sampled
    share = min(max(rest.predicted / rest.stake + error, 0), 1)
    # One over the effective sample size. Judged by the sample alone, it would be too small
    # whenever the few large amounts were missed.
    by_sample = (lost.stake_square + won.stake_square) / sampled**2 + rest.square / rest.stake**2
    by_all = rest.square_over_chance / rest.stake**2 * rest.events / (lost.weight + won.weight)
    noise = max(by_sample, by_all)
    bottom, top = lost.level(levels[0]), won.level(levels[1])
    level = bottom + share * (top - bottom)
    ends = sorted(bottom + end * (top - bottom) for end in _wilson(share, noise))
    within = (lost.scatter() + won.scatter()) / sampled**2 * noise / by_sample
    within = max(within, noise * scatter * (share * top**2 + (1 - share) * bottom**2))
    margins = [Z * math.sqrt(within)] * 2
    # Amounts are skewed: a sample mostly misses the largest, so away from zero the margin is wider.
    larger, its_share = (top, share) if abs(top) >= abs(bottom) else (bottom, 1 - share)
    if relative := min(Z * math.sqrt(noise * scatter / max(its_share, noise)), _MOST_RELATIVE):
        margins[int(larger > 0)] *= math.expm1(relative) / relative
    below, above = map(math.hypot, (end - level for end in ends), margins)
    return Total(*(rest.least + rest.stake * at for at in (level, level - below, level + above)))


def _wilson(share: float, noise: float) -> tuple[float, float]:
    """Wilson's score interval, from a sample of 1 / `noise` events."""
    pull = Z**2 * noise
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - margin) / (1 + pull), (share + pull / 2 + margin) / (1 + pull)


def combined(known: float, independent: list[Total], bounded: list[Total]) -> Total:
    """A sum of parts. Independent errors add as squares, and bounds in full."""
    value = known + sum(part.value for part in independent + bounded)
    below = math.hypot(*(part.value - part.low for part in independent))
    above = math.hypot(*(part.high - part.value for part in independent))
    below += sum(part.value - part.low for part in bounded)
    above += sum(part.high - part.value for part in bounded)
    return Total(value, value - below, value + above)


class TotalTally:
    """Sums that give one value's total, however the events are split into batches."""

    def __init__(self) -> None:
        self._known = 0.0
        # Values that a positive lowers and that it raises have opposite errors, so are kept apart.
        self._rest = np.zeros((2, len(Unlabelled._fields)))
        self._drawn = np.zeros((2, 2, len(Drawn._fields)))
        self._no_chance = np.zeros(len(Unlabelled._fields))

    def add(
        self,
        value: Floats,
        if_undrawn: Floats,
        by_label: Floats,
        positive: Bools,
        risk: Floats,
        chance: Floats,
    ) -> None:
        """`value` is NaN without a label. `if_undrawn` is what it would be for a sampled event
        that the draw had left alone, and by_label[event, label] is that under each label."""
        least, most = by_label.min(axis=1), by_label.max(axis=1)
        stake, rises = most - least, by_label[:, 0] < (least + most) / 2
        risk, labelled = np.where(rises, risk, 1 - risk), ~np.isnan(value)
        self._known += float(value[labelled].sum() + least[~labelled & (stake == 0)].sum())
        sampled = (stake > 0) & (chance > 0) & (chance < 1)

        def unlabelled(rows: Bools) -> Unlabelled:
            return Unlabelled.of(least[rows], stake[rows], risk[rows], chance[rows])

        self._no_chance += unlabelled(~labelled & (stake > 0) & ~sampled)
        for side in (0, 1):
            self._rest[side] += unlabelled(sampled & ~labelled & (rises == side))
            for won in (0, 1):
                rows = sampled & labelled & (rises == side) & ((positive == rises) == won)
                above = (if_undrawn - least)[rows]
                self._drawn[side, won] += Drawn.of(above, stake[rows], risk[rows], chance[rows])

    @property
    def unlabelled(self) -> int:
        """Events whose value depends on a label that did not come."""
        return int(self._rest[:, 0].sum() + self._no_chance[0])

    @property
    def drawn(self) -> int:
        """Sampled events that stand for those."""
        return int(self._drawn[..., 0].sum())

    @property
    def bounded(self) -> int:
        """Unlabelled events that no sampled one stands for."""
        return int(self._rest[~self._has_sample(), 0].sum() + self._no_chance[0])

    def total(self) -> Total:
        estimated, bounded = list[Total](), [Unlabelled(*self._no_chance.tolist()).bounds()]
        for rest, drawn, has_sample in zip(
            self._rest.tolist(), self._drawn.tolist(), self._has_sample(), strict=True
        ):
            part = sampled_total(Unlabelled(*rest), Drawn(*drawn[0]), Drawn(*drawn[1]))
            (estimated if has_sample else bounded).append(part)
        return combined(self._known, estimated, bounded)

    def _has_sample(self) -> Bools:
        return np.asarray(self._drawn[..., 0].sum(axis=1) > 0)

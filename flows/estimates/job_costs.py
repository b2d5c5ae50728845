"""The job's cost formulas and its real losses, told apart in the costs that its outcomes show.

Messages carry no settings. A formula is linear in the amounts and fits its outcomes exactly,
so whatever does not fit is a real loss.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from learners.arrays import Bools, Floats, Ints
from learners.costs import CostModel

_TRIES, _MOST_ROWS = 60, 5000
_ROUNDING = 1e-9


@dataclass(frozen=True)
class LoggedCosts:
    """What outcomes say that actions cost: a row per event."""

    label: Ints
    costs: Floats
    """[event, action]. NaN where the outcome does not show it."""
    fields: Sequence[str]
    amounts: Floats
    """[event, field]"""

    def formulas(self, default: Floats) -> tuple[CostModel, Bools]:
        """The job's costs, and which cells no outcome shows and so are those of `default`."""
        terms, unseen = (
            np.zeros((1 + len(self.fields), *default.shape)),
            np.ones_like(default, bool),
        )
        terms[0] = default
        for label, action, rows in self._cells():
            design, costs = self._design(rows), self.costs[rows, action]
            exact = _exact_fit(design, costs)
            terms[:, label, action] = _rough_fit(design, costs) if exact is None else exact
            unseen[label, action] = False
        slopes = {name: one for name, one in zip(self.fields, terms[1:], strict=True) if one.any()}
        return CostModel(terms[0], slopes), unseen

    def real_losses(self, given: Floats) -> Floats:
        """[event, action]: the logged costs that follow no formula, and NaN for the others.

        given[event, action] is by the command's own costs, which may or may not be the job's.
        """
        real = np.full(self.costs.shape, np.nan)
        for _, action, rows in self._cells():
            design, costs = self._design(rows), self.costs[rows, action]
            follows = _close(costs, given[rows, action])
            # Zero proves nothing: any formula gives it for an amount of zero.
            if (
                not (follows & (costs != 0)).any()
                and (fit := _exact_fit(design, costs)) is not None
            ):
                follows |= _close(costs, design @ fit)
            real[rows[~follows], action] = costs[~follows]
        return real

    def _cells(self) -> Iterator[tuple[int, int, Ints]]:
        for label in np.unique(self.label[self.label >= 0]).tolist():
            rows = np.flatnonzero(self.label == label)
            shown = ~np.isnan(self.costs[rows])
            for action in np.flatnonzero(shown.any(axis=0)).tolist():
                yield label, action, rows[shown[:, action]]

    def _design(self, rows: Ints) -> Floats:
        return np.column_stack([np.ones(len(rows)), self.amounts[rows]])


def _close(costs: Floats, others: Floats) -> Bools:
    return np.isclose(costs, others, rtol=1e-6, atol=_ROUNDING)


def _exact_fit(design: Floats, costs: Floats) -> Floats | None:
    """The terms that fit the most rows (by RANSAC), if those are too many for a coincidence."""
    random, width = np.random.default_rng(0), design.shape[1]
    rows = random.permutation(len(costs))[:_MOST_ROWS]
    design, costs = design[rows], costs[rows]
    if (costs == costs[0]).all() and (len(costs) > 1 or width == 1 or not costs[0]):
        return np.append(costs[0], np.zeros(width - 1))
    best, most = None, max(width, min(len(costs) / 2, len(costs) / 10 + width + 3))
    for few in random.integers(len(costs), size=(_TRIES, width)):
        terms = np.linalg.lstsq(design[few], costs[few])[0]
        terms[abs(design[few] * terms).max(axis=0) < _ROUNDING * abs(costs[few]).max()] = 0
        terms = _rounded(terms, 9)
        if (fitting := int(_close(costs, design @ terms).sum())) > most:
            best, most = terms, fitting
    return best


def _rough_fit(design: Floats, costs: Floats) -> Floats:
    """Where real losses hide the formula: their mean, or a multiple of one field."""
    sums = design.sum(axis=0)
    factors = costs.sum() / np.where(sums > 0, sums, np.inf)
    best = abs(design * factors - costs[:, None]).sum(axis=0).argmin()
    return _rounded(np.where(np.arange(len(factors)) == best, factors, 0.0), 4)


def _rounded(terms: Floats, digits: int) -> Floats:
    return np.array([float(f"{term:.{digits}g}") for term in terms])

"""A few short conditions that account for the learner's shifts, by orthogonal matching pursuit.

Thousands of small, overlapping leaf weights add up to one shift for each decision. The search fits

    shift ≈ constant + Σ coefficient · [the decision meets the condition]

by weighted least squares. Each round adds the condition that best fits what is left, so one that
nearly repeats an earlier one gains little. It starts from the best nodes, and then drops terms,
moves bounds and joins further nodes for as long as that helps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from learners.arrays import Bools, Floats
from learners.reasons.conditions import Condition, Paths, joined, merged

MOST_FEATURES = 3
FEWEST_LABELS = 20
LEAST_SHIFT = 0.05
"""In log-odds."""
_LEAST_GAIN = 0.01
"""The share of the shifts' variance that a condition must account for."""
_LEAST_OF_EVENT = 0.15
"""The share of an event's remaining shift that a condition found for it must account for."""
_PER_TERM = 0.85
"""What a further term costs, as a factor on the gain."""
_MOST_OVERLAP = 0.6
_SAMPLE, _STARTS, _LOOKED_AT, _REFINEMENTS, _MOVES = 8192, 6, 60, 3, 3


class Found(NamedTuple):
    """A condition, with the decisions that meet it."""

    condition: Condition
    rows: Bools
    score: float


class _Wanted(NamedTuple):
    """What the next condition must be like."""

    least_shift: float = LEAST_SHIFT
    row: int | None = None
    """If given, it must hold for this decision, and bring that one's fit closer."""


class Fit:
    """The conditions so far, and their coefficients."""

    def __init__(self, paths: Paths, shifts: Floats, weights: Floats) -> None:
        """A decision of weight zero only rides along."""
        self._paths, self._trees = paths, paths.trees
        self._shifts, self._weights, self._counted = shifts, weights / weights.sum(), weights > 0
        self._labels = np.count_nonzero(self._counted)
        self._stride = -(-paths.count // _SAMPLE)
        self._sample = paths.every(self._stride)
        self.found: list[Found] = []
        self._solve()
        self._variance = self._unexplained()

    @property
    def explained(self) -> float:
        """The share of the shifts' variance that the conditions account for."""
        return 1 - self._unexplained() / self._variance if self.found else 0.0

    def size(self, number: int) -> float:
        """The variance of a condition's own part of the fit."""
        share = self._weights @ self.found[number].rows
        return float(self.coefficients[number] ** 2 * share * (1 - share))

    def extend(self, most: int) -> None:
        """Add the conditions that matter most over all decisions."""
        for _ in range(most):
            best = self._best(_Wanted())
            if not best or self._gain(best.rows)[0] < _LEAST_GAIN * self._variance:
                break
            self._add(self._larger_side(best))

    def extend_for(self, row: int, most: int) -> None:
        """Add the widest conditions that account for a fair part of one decision's shift."""
        for _ in range(most):
            least = max(LEAST_SHIFT, _LEAST_OF_EVENT * abs(self.residuals[row]))
            if abs(self.residuals[row]) < least or not (best := self._best(_Wanted(least, row))):
                break
            self._add(best)

    def _add(self, found: Found) -> None:
        self.found.append(found)
        self._solve()
        # Later conditions can take over all that an earlier one stood for.
        while self.found and abs(self.coefficients).min() < LEAST_SHIFT:
            del self.found[abs(self.coefficients).argmin()]
            self._solve()

    def _solve(self) -> None:
        design = np.array([np.ones(len(self._shifts)), *(each.rows for each in self.found)])
        weighted = design * self._weights
        solution = np.linalg.lstsq(weighted @ design.T, weighted @ self._shifts, rcond=1e-10)[0]
        self.constant, self.coefficients = float(solution[0]), solution[1:]
        self.residuals: Floats = self._shifts - solution @ design
        self._pulls = self.residuals * self._weights

    def _unexplained(self) -> float:
        return float(self._pulls @ self.residuals)

    def _gain(self, rows: Bools, stride: int = 1) -> tuple[float, float]:
        """The variance that these rows' own coefficient would remove, and that coefficient."""
        inside = rows * float(stride)
        pull, weight = (float(each[::stride] @ inside) for each in (self._pulls, self._weights))
        shift = pull / (weight * (1 - weight)) if 1e-9 < weight < 1 - 1e-9 else 0.0
        return pull * shift, shift

    def _best(self, wanted: _Wanted) -> Found | None:
        best = None
        for _ in range(_REFINEMENTS):
            options = [self._shortened(each, wanted) for each in self._narrowed(best, wanted)]
            better = [each for each in options if each.score > (best.score if best else 0)]
            if not better:
                break
            best = self._moved(max(better, key=lambda each: each.score), wanted)
        return best

    def _narrowed(self, within: Found | None, wanted: _Wanted) -> Iterator[Condition]:
        """The most promising ways to join a node to a condition, judged on a sample."""
        rows = np.flatnonzero(within.rows & self._counted if within else self._counted)
        stride = -(-len(rows) // _SAMPLE)
        sums = self._paths.node_sums(rows[::stride], self._pulls, self._weights)
        pulls, weights = (stride * each for each in sums)
        shifts = pulls / np.maximum(weights * (1 - weights), 1e-12)
        usable = (weights > 1e-9) & (weights < 1 - 1e-9) & (abs(shifts) >= wanted.least_shift)
        if wanted.row is not None:
            usable &= self._paths.passed(wanted.row) & (shifts * self.residuals[wanted.row] > 0)
        scores = usable * pulls * shifts * _PER_TERM**self._trees.features
        own = within.condition if within else frozenset()
        seen = {own}
        for node in np.argsort(-scores, kind="stable")[:_LOOKED_AT].tolist():
            if scores[node] <= 0 or len(seen) > _STARTS:
                break
            condition = joined(own | self._trees.condition(node))
            if condition not in seen and len(merged(condition)) <= MOST_FEATURES + 2:
                seen.add(condition)
                yield condition

    def _shortened(self, condition: Condition, wanted: _Wanted) -> Found:
        """Drop terms while that helps, or while there are too many. Scores zero if unusable."""
        best = self._scored(condition, wanted)
        while len(best.condition) > 1:
            drops = (best.condition - {term} for term in sorted(best.condition))
            shorter = max((self._scored(each, wanted) for each in drops), key=lambda f: f.score)
            too_long = len(merged(best.condition)) > MOST_FEATURES
            if shorter.score < best.score and not too_long:
                break
            best = shorter
        return best

    def _moved(self, best: Found, wanted: _Wanted) -> Found:
        """Try other bounds on the same features, in place of each term and beside them."""
        for term in sorted(best.condition):
            options = [
                joined(rest | {other})
                for other in self._trees.common_terms(term.column)
                for rest in (best.condition - {term}, best.condition)
            ]
            promising = sorted(dict.fromkeys(options), key=lambda one: -self._promise(one, wanted))
            scored = (self._scored(one, wanted) for one in promising[:_MOVES])
            best = max([best, *scored], key=lambda each: each.score)
        return best

    def _promise(self, condition: Condition, wanted: _Wanted) -> float:
        """A condition's gain, judged on the sample."""
        if (rows := self._sample.meeting(condition)) is None:
            return 0.0
        gain, shift = self._gain(rows, self._stride)
        return gain * (abs(shift) >= wanted.least_shift)

    def _scored(self, condition: Condition, wanted: _Wanted) -> Found:
        rows = self._paths.meeting(condition)
        if rows is None:
            return Found(condition, np.zeros(0, bool), 0.0)
        if not FEWEST_LABELS <= np.count_nonzero(rows & self._counted) < self._labels:
            return Found(condition, rows, 0.0)
        gain, shift = self._gain(rows)
        usable = abs(shift) >= wanted.least_shift
        if wanted.row is not None:
            usable &= rows[wanted.row] and shift * self.residuals[wanted.row] > 0
        usable &= all(
            np.count_nonzero(rows & other) <= _MOST_OVERLAP * np.count_nonzero(rows | other)
            for _, other, _ in self.found
        )
        return Found(condition, rows, usable * gain * _PER_TERM ** self._trees.length(condition))

    def _larger_side(self, found: Found) -> Found:
        """A term and its opposite fit alike. The one to name is where the learner adds more."""
        if len(found.condition) > 1:
            return found
        moved = (self.residuals + self.constant) * self._weights
        inside, outside = (
            abs(moved @ rows) / (self._weights @ rows) for rows in (found.rows, ~found.rows)
        )
        other = self._scored(frozenset(map(self._trees.opposite, found.condition)), _Wanted())
        return other if outside > inside and other.score else found

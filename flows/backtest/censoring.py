"""Whether a table lacks the positives that a rule blocked, to judge by those that it allowed.

Rows are counted as [score's bin, positive].
"""

import numpy as np

from flows.settings.setup import Setup
from learners.arrays import Bools, Floats, Ints
from learners.engine.baseline import baseline_actions
from learners.engine.inputs import ScoredBatch
from learners.problem import mean_scores
from producers.tables.reader import Table

_EDGES = 1 / (1 + np.exp(-np.linspace(-20, 20, 8001)))
_LEAST_NEIGHBOURS, _NEIGHBOUR_SHARE = 200, 0.02
_DROP = 0.5
"""Positives grow commoner with the score, so a fall to this share of them is censoring."""
MISSED_POSITIVES = 10
"""Where so many are expected, finding none is no accident."""


class RowsByScore:
    """Counts the rows that a rule allowed, and those that it blocked."""

    def __init__(self, setup: Setup) -> None:
        self._harmless = setup.problem.costs.harmless
        self._rows = np.zeros((2, len(_EDGES) + 1, 2), np.int64)
        self.allowed, self.blocked = self._rows

    def add(self, blocked: Bools, risks: Floats, labels: Ints) -> None:
        positive = (labels >= 0) & (labels != self._harmless)
        np.add.at(self._rows, (1 * blocked, _EDGES.searchsorted(risks), 1 * positive), 1)

    def above(self, cut: float) -> int:
        return int(self._rows[:, _EDGES.searchsorted(cut) + 1 :].sum())


def names_actions(setup: Setup, table: Table) -> bool:
    """A baseline column whose words are none of the actions says nothing of what was blocked."""
    return any(setup.vocabulary.find_action(one) is not None for one in table.baseline_values)


def is_censored(allowed: Ints, blocked: Ints) -> bool:
    """Do the positives fall off where the rule starts to block?"""
    if not blocked.any() or not blocked[:, 1].any():
        return bool(blocked.any())
    neighbours = _neighbours(allowed + blocked)
    above = max(_positive_share(blocked, neighbours), _positive_share(blocked, blocked.sum()))
    return above < _DROP * _positive_share(allowed[::-1], neighbours)


def silent_above(rows: Ints) -> float | None:
    """The cut of some other rule that censored the table."""
    if not len(with_positives := np.flatnonzero(rows[:-1, 1])) or rows[-1, 1]:
        return None
    last = int(with_positives[-1])
    expected = rows[last + 1 :].sum() * _positive_share(rows[last::-1], _neighbours(rows))
    return float(_EDGES[last]) if expected >= MISSED_POSITIVES else None


def expected_positives(allowed: Ints, blocked: Ints) -> float:
    """Among the blocked rows, were they like the allowed ones of the nearest scores."""
    neighbours, lowest_first = _neighbours(allowed), allowed.sum(axis=1).cumsum()
    # Groups are cut from the top, so that the highest, which most blocks are like, is a full one.
    groups = ((lowest_first[-1] - lowest_first) // neighbours).astype(np.int64)
    rows, positives, blocks = (
        np.bincount(groups, counts)
        for counts in (allowed.sum(axis=1), allowed[:, 1], blocked.sum(axis=1))
    )
    return float(blocks @ (positives / rows.clip(1)))


def risks_of(setup: Setup, batch: ScoredBatch) -> Floats:
    return setup.problem.costs.risk(mean_scores(batch.scores.classes))


def unguarded_baseline(setup: Setup, batch: ScoredBatch) -> Ints:
    belief = mean_scores(batch.scores.classes)
    matrices = setup.problem.costs.matrices(batch.events.amounts)
    return baseline_actions(setup.engine, batch.events.baselines, belief, matrices)


def baseline_blocks(setup: Setup, batch: ScoredBatch) -> Bools:
    """Before any guard."""
    return np.asarray(setup.problem.costs.blocks[unguarded_baseline(setup, batch)])


def _neighbours(rows: Ints) -> float:
    return max(_LEAST_NEIGHBOURS, _NEIGHBOUR_SHARE * float(rows.sum()))


def _positive_share(bins: Ints, least: float) -> float:
    """Among the first bins that hold so many rows together."""
    first = bins[: bins.sum(axis=1).cumsum().searchsorted(least) + 1]
    return float(first[:, 1].sum() / max(first.sum(), 1))

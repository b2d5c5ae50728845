"""Finds blocked rows that are labelled negative only because they could get no chargeback."""

from dataclasses import dataclass

import numpy as np

from flows.backtest.batches import TableBatch
from flows.backtest.censoring import (
    MISSED_POSITIVES,
    RowsByScore,
    baseline_blocks,
    expected_positives,
    risks_of,
    silent_above,
)
from flows.settings.setup import Setup

LEAST_BLOCKS = 20
"""A real system has a catch among so many."""
_TOO_FEW = 1 / 3
"""Of the expected positives."""
_LEAST_LABELLED = 0.1
"""Of the blocks. Fewer negatives are the complaints of customers, beside blanks for the rest."""


@dataclass(frozen=True)
class SuspectBlocks:
    """Labelled rows that were blocked, and have too few positives to be believed."""

    events: int
    positives: int
    above: float | None = None
    """They are those above this mean score, rather than the baseline's blocks."""


class BlockTally:
    """Compares the table's own labels on blocked rows with those on allowed ones."""

    def __init__(self, setup: Setup, *, named: bool) -> None:
        """`named`: a column says what was blocked."""
        self._setup, self._named = setup, named
        self._rows, self._assumed, self._blocks = RowsByScore(setup), RowsByScore(setup), 0
        engine = setup.engine
        self._theirs = named or engine.baseline_threshold is not None
        # Nothing else suggests that any row was blocked: the scores may just point the wrong way.
        self._applies = self._theirs or engine.ledger.assumed_label == engine.problem.costs.harmless

    def add(self, batch: TableBatch) -> None:
        if not self._applies:
            return
        blocked = baseline_blocks(self._setup, batch.scored)
        risks = risks_of(self._setup, batch.scored)
        if self._named:
            # The threshold that stands in for an empty cell blocked nothing at the time.
            actions = batch.scored.events.baselines
            blocked &= actions is not None and actions >= 0
        self._blocks += int(blocked.sum())
        written = (batch.truth >= 0) & ~batch.assumed
        for tally, rows in ((self._rows, written), (self._assumed, batch.assumed)):
            tally.add(blocked[rows], risks[rows], batch.truth[rows])

    def finish(self) -> SuspectBlocks | None:
        if not self._applies:
            return None
        rows = self._rows
        allowed = rows.allowed + self._assumed.allowed
        events, positives = int(rows.blocked.sum()), int(rows.blocked[:, 1].sum())
        if events >= max(LEAST_BLOCKS, _LEAST_LABELLED * self._blocks):
            expected = expected_positives(allowed, rows.blocked)
            if (self._theirs and not positives) or _is_too_few(positives, expected):
                return SuspectBlocks(events, positives)
        if self._named or self._assumed.allowed.any():
            return None
        cut = silent_above(allowed + rows.blocked)
        return None if cut is None else SuspectBlocks(rows.above(cut), 0, cut)


def _is_too_few(positives: int, expected: float) -> bool:
    beyond_chance = expected - positives >= np.sqrt(MISSED_POSITIVES * expected)
    return bool(beyond_chance and positives < _TOO_FEW * expected)

"""What a row without a label means, where the settings take silence for a label.

A chargeback history cannot show the label of a row that was blocked at the time.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flows.backtest.batches import TableBatch
from flows.backtest.censoring import (
    RowsByScore,
    baseline_blocks,
    is_censored,
    names_actions,
    risks_of,
    silent_above,
)
from flows.settings.setup import Setup
from producers.tables.reader import Table

Reading = Literal["assumed", "all_unknown", "blocked_unknown"]


@dataclass(frozen=True)
class Blanks:
    """How a table's rows without a label are read."""

    reading: Reading = "assumed"
    """All get the assumed label, or none does, or those that the baseline does not block."""
    positives_only: bool = False
    """The table leaves its negatives blank, so its latest rows show only their positives."""
    unknown_above: float | None = None
    """A cut on the mean score above which the table has no positive, whatever the baseline says."""

    def filled(self, setup: Setup, batch: TableBatch) -> TableBatch:
        """With the assumed label on each blank row that can have it, however young."""
        limits, scored, blank = setup.engine.ledger, batch.scored, batch.truth < 0
        unknown = np.full(len(blank), self.reading == "all_unknown")
        if self.reading == "blocked_unknown":
            unknown = baseline_blocks(setup, scored)
        if self.unknown_above is not None:
            unknown |= risks_of(setup, scored) > self.unknown_above
        assumed, events = blank & ~unknown, scored.events._replace(unreported=blank & unknown)
        return batch._replace(
            scored=scored._replace(events=events),
            truth=np.where(assumed, limits.assumed_label, batch.truth),
            label_times=np.where(assumed, events.times + limits.assume_after, batch.label_times),
            assumed=assumed,
        )


def read_blanks(setup: Setup, table: Table, batches: Iterable[TableBatch]) -> Blanks:
    """`batches` are the table's, and are only read where its columns leave the question open."""
    counts, index = table.label_counts, setup.vocabulary.label_index
    blank, harmless = table.rows - counts.total(), setup.problem.costs.harmless
    if not blank or setup.engine.ledger.assumed_label != harmless:
        return Blanks()
    # A few negatives are the verdicts of reviews, beside the silence of all the rest.
    if sum(count for label, count in counts.items() if index(label) == harmless) >= blank:
        return Blanks("all_unknown")
    if names_actions(setup, table):
        return Blanks("blocked_unknown", positives_only=True)
    rows = RowsByScore(setup)
    for batch in batches:
        rows.add(baseline_blocks(setup, batch.scored), risks_of(setup, batch.scored), batch.truth)
    if is_censored(rows.allowed, rows.blocked):
        return Blanks("blocked_unknown", True, silent_above(rows.allowed))
    return Blanks("assumed", True, silent_above(rows.allowed + rows.blocked))

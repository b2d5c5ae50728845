"""What the decider returns, as columns."""

from typing import NamedTuple

import numpy as np

from flows.engine.archive import Table
from flows.engine.teaching import recovered_labels
from learners.arrays import Array, Floats, Ints
from learners.batch import COST_ONLY, NO_LABEL


class Decisions(NamedTuple):
    """A row per event."""

    table: Table
    """Holds `action`, `probabilities`, `scores`, `baseline`, `proposed` and `weight`."""
    decided_by: Ints
    """An index into `Decider.deciders`."""


class Verdicts(NamedTuple):
    """What labels made of their decisions. A cost is NaN where it cannot be known."""

    label: Ints
    cost: Floats
    baseline_cost: Floats
    proposed_cost: Floats


class Outcomes(NamedTuple):
    """The outcomes of one lineage's decisions."""

    sequence: Ints
    ids: list[str]
    keys: list[str]
    matches: Array
    table: Table
    rows: Ints
    verdicts: Verdicts
    superseded: Verdicts | None
    """What the outcomes before said, unless none of these is a revision."""


def verdicts_on(costs: Floats, table: Table, rows: Ints, labels: Ints, paid: Floats) -> Verdicts:
    taken = table["action"][rows]
    if (labels == COST_ONLY).any():
        labels = recovered_labels(costs, taken, labels, paid)
    known, complete = labels >= 0, bool((labels >= 0).all())

    def cost_of(actions: Ints) -> Floats:
        if complete:
            return np.asarray(costs[labels, actions])
        told = np.where((labels != NO_LABEL) & (actions == taken), paid, np.nan)
        return np.where(known, costs[labels, actions], told)

    others = (cost_of(table[name][rows]) for name in ("baseline", "proposed"))
    return Verdicts(labels, cost_of(taken), *others)


def earlier_verdicts(pricings: list[Floats], table: Table, rows: Ints, matches: Array) -> Verdicts:
    """Under the costs that were in force then."""
    was = Verdicts(np.empty(len(rows), np.int64), *np.empty((3, len(rows))))
    for pricing in set(matches["previous_pricing"].tolist()):
        own = matches["previous_pricing"] == pricing
        told = matches["previous"][own], matches["previous_cost"][own]
        for column, part in zip(
            was, verdicts_on(pricings[pricing], table, rows[own], *told), strict=True
        ):
            column[own] = part
    return was

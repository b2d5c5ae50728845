"""What an engine returns, as columns."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.batch import COST_ONLY, NO_LABEL
from learners.engine.decision_log import Table


class Decisions(NamedTuple):
    """A batch's decisions, a row per event."""

    table: Table
    """Holds `action`, `probabilities`, `scores`, `baseline`, `proposed` and `weight`."""
    decided_by: Array
    """The name of an expert or a guard."""

    @property
    def risk(self) -> Floats:
        """The learner's chance that the event is not negative."""
        return np.asarray(self.table["belief"][:, 1:].sum(axis=1))


class OutcomeCosts(NamedTuple):
    """By match, its label and what each action cost. NaN where that cannot be known."""

    label: Ints
    cost: Floats
    baseline_cost: Floats
    proposed_cost: Floats


class Outcomes(NamedTuple):
    """The outcomes of one policy version's decisions."""

    sequence: Ints
    ids: list[str]
    keys: list[str]
    matches: Array
    table: Table
    rows: Ints
    costs: OutcomeCosts
    superseded: OutcomeCosts | None
    """What the outcomes before said, unless none of these is a revision."""


def recovered_labels(costs: Floats, actions: Ints, labels: Ints, paid: Floats) -> Ints:
    """The labels that these costs give away. Any other cost stays COST_ONLY."""
    fits = np.isclose(costs[:, actions], paid, rtol=1e-6, atol=0)
    return np.where((labels == COST_ONLY) & (fits.sum(axis=0) == 1), fits.argmax(axis=0), labels)


def outcome_costs(
    costs: Floats, table: Table, rows: Ints, labels: Ints, paid: Floats
) -> OutcomeCosts:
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
    return OutcomeCosts(labels, cost_of(taken), *others)


def earlier_costs(
    matrices: list[list[list[float]]], table: Table, rows: Ints, matches: Array
) -> OutcomeCosts:
    """Of the labels that these matches replace, under the cost matrix that was in force then."""
    was = OutcomeCosts(np.empty(len(rows), np.int64), *np.empty((3, len(rows))))
    for number in set(matches["previous_matrix"].tolist()):
        own = matches["previous_matrix"] == number
        told = matches["previous"][own], matches["previous_cost"][own]
        costs = outcome_costs(np.array(matrices[number]), table, rows[own], *told)
        for column, part in zip(was, costs, strict=True):
            column[own] = part
    return was

"""What a labelled decision cost, and what the other actions would have."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.batch import COST_ONLY, NO_LABEL
from learners.costs import CostModel, matrix_numbers
from learners.engine.config import EngineConfig
from learners.engine.decision_log import Table
from learners.engine.inputs import Labels
from learners.engine.matching import ACTION_COST, MATRIX, REAL_LOSS
from learners.engine.record_limits import held_back
from learners.engine.results import OutcomeCosts

_MOST_COST = 1e100


class Reported(NamedTuple):
    """What came back for some decisions, as the ledger keeps it."""

    label: Ints
    cost: Floats
    priced_by: Ints

    @classmethod
    def latest(cls, matches: Array) -> "Reported":
        return cls(matches["label"], matches["cost"], matches["priced_by"])

    @classmethod
    def previous(cls, matches: Array) -> "Reported":
        return cls(matches["previous"], matches["previous_cost"], matches["previous_priced_by"])


def label_prices(config: EngineConfig, labels: Labels) -> tuple[Labels, Ints, int]:
    """The labels with their losses as costs, what each cost is, and how many losses are ignored.

    Under bandit feedback a cost is always the action's own, and may be a reward.
    """
    if labels.losses is None or not np.count_nonzero(given := ~np.isnan(labels.losses)):
        return labels, np.full(len(labels.ids), MATRIX), 0
    if config.problem.feedback == "bandit":
        kind, usable = ACTION_COST, abs(labels.losses) <= _MOST_COST
    else:
        kind, usable = REAL_LOSS, (labels.losses >= 0) & (labels.losses <= config.max_amount)
    priced = labels._replace(costs=np.where(usable, labels.losses, labels.costs))
    return priced, np.where(usable, kind, MATRIX), int((given & ~usable).sum())


def matrices_of(matrix: Floats, table: Table, rows: Ints) -> Floats:
    """These decisions' costs, as `CostModel.matrices` has them: their own, or else `matrix`."""
    if "costs" not in table:
        return matrix[None]
    return np.where(table["has_costs"][rows, None, None], table["costs"][rows], matrix)


def action_costs(matrices: Floats, labels: Ints) -> Floats:
    """[decision, action], under each one's label. Meaningless where there is none."""
    return np.asarray(matrices[matrix_numbers(matrices, np.arange(len(labels))), labels])


def recovered_labels(matrices: Floats, actions: Ints, labels: Ints, paid: Floats) -> Ints:
    """The labels that these costs give away. Any other cost stays COST_ONLY."""
    by_label = matrices[matrix_numbers(matrices, np.arange(len(labels))), :, actions]
    fits = np.isclose(by_label, paid[:, None], rtol=1e-6, atol=0)
    return np.where((labels == COST_ONLY) & (fits.sum(axis=1) == 1), fits.argmax(axis=1), labels)


def outcome_costs(model: CostModel, table: Table, rows: Ints, reported: Reported) -> OutcomeCosts:
    (labels, paid, priced_by), taken = reported, table["action"][rows]
    matrices, each = matrices_of(model.matrix, table, rows), np.arange(len(rows))
    if (labels == COST_ONLY).any():
        labels = recovered_labels(matrices, taken, labels, paid)
    costs = action_costs(matrices, labels)
    if priced_by.any() or labels.min() < 0:
        losses = np.where(priced_by == REAL_LOSS, paid, np.nan)
        costs = model.with_real_losses(costs, labels, taken, losses)
        costs[labels < 0] = np.nan
        own = (labels == COST_ONLY) | ((priced_by == ACTION_COST) & (labels != NO_LABEL))
        costs[own, taken[own]] = paid[own]
    cost = expected = costs[each, taken]
    held_out, replaced = held_back(table, rows)
    if held_out.any():
        chance = 1 / np.maximum(table["weight"][rows], 1)
        mean = chance * cost + (1 - chance) * costs[each, replaced]
        expected = np.where(held_out, mean, cost)
    others = ("baseline", "proposed", "proposed_baseline")
    baseline, proposed, its_baseline = (costs[each, table[name][rows]] for name in others)
    saving = np.full(len(rows), np.nan)
    if "unchallenged" in table:
        without = table["unchallenged"][rows]
        saving = np.where(without < 0, np.nan, costs[each, without] - proposed)
    return OutcomeCosts(labels, cost, baseline, proposed, its_baseline, expected, saving)


def earlier_costs(
    numbered: Callable[[int], CostModel], table: Table, rows: Ints, matches: Array
) -> OutcomeCosts:
    """Of the labels that these matches replace, under the costs that were in force then."""
    blank = np.empty((len(OutcomeCosts._fields) - 1, len(rows)))
    was = OutcomeCosts(np.empty(len(rows), np.int64), *blank)
    for number in set(matches["previous_matrix"].tolist()):
        own = matches["previous_matrix"] == number
        reported = Reported.previous(matches[own])
        costs = outcome_costs(numbered(number), table, rows[own], reported)
        for column, part in zip(was, costs, strict=True):
            column[own] = part
    return was

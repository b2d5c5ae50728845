"""The two policy classes, and the oracle that serves both.

An event falls in a cell: its context and a bin of its mean score. Consecutive cells form
groups, and a policy is one rule for each group. With `thresholds` a group is a context and its
rules are an explicit list; with `cells` a group is one cell and its rules are the actions.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np

from learners.arrays import Floats, Ints
from learners.batch import Rows
from learners.binning import bin_numbers
from learners.compiled import stage, step
from learners.errors import LearnerError
from learners.problem import Problem, mean_scores

PolicyKind = Literal["thresholds", "cells"]

_USUAL_RULES = 200
_MAX_RULES = 5_000
_MAX_CELL_ACTIONS = 2**16


@dataclass(frozen=True)
class Policies:
    """A finite class of policies from cells to actions."""

    rules: Ints
    """[cell within its group, rule]: the action that the rule takes there."""
    groups: int
    bins: int
    expected: Floats
    """[cell, action]: the cost if the scores were right. It settles ties."""

    @property
    def cells(self) -> int:
        return len(self.expected)

    @property
    def log_size(self) -> float:
        """The papers' ln N, kept above zero for a class of one policy."""
        return self.groups * math.log(max(2, self.rules.shape[1]))

    def cells_of(self, rows: Rows) -> Ints:
        belief = mean_scores(rows.scores)
        labels = belief.shape[1]
        block, share = rows.context, belief[:, 1]
        if labels > 2:
            block = rows.context * labels + belief.argmax(axis=1)
            share = (belief.max(axis=1) - 1 / labels) / (1 - 1 / labels)
        # An edge belongs to the bin below, as the static threshold allows at a tie.
        bins = bin_numbers(np.ceil(share * self.bins) - 1, self.bins)
        return np.asarray(block * self.bins + bins, np.int64)


def policy_class(problem: Problem, kind: PolicyKind, bins: int | None) -> Policies:
    bins = bins or _default_bins(problem, kind)
    beliefs = _bin_centres(problem.labels, bins)
    size = problem.contexts * len(beliefs) * problem.actions
    if size > _MAX_CELL_ACTIONS:
        raise LearnerError(
            f"[learner] contexts, score bins and actions make {size:,} combinations, but a "
            f"bandit takes {_MAX_CELL_ACTIONS:,}; lower bins or name fewer contexts"
        )
    expected = np.tile(beliefs @ problem.costs.matrix, (problem.contexts, 1))
    if kind == "cells":
        return Policies(np.arange(problem.actions).reshape(1, -1), len(expected), bins, expected)
    if _threshold_count(problem, bins) > _MAX_RULES:
        raise LearnerError(
            f"[learner] {bins} bins and {problem.actions} actions make more than {_MAX_RULES:,} "
            'threshold policies; lower bins or set policies = "cells"'
        )
    rules = _ladders(problem, bins) if problem.labels == 2 else _fallbacks(problem, bins)
    return Policies(np.ascontiguousarray(rules.T), problem.contexts, bins, expected)


@step
def action_of(rules: Ints, policy: Ints, cell: int) -> int:
    group, place = divmod(cell, len(rules))
    action: int = rules[place, policy[group]]
    return action


@stage
def rule_losses(rules: Ints, table: Floats, losses: Floats) -> None:
    """Sum table[cell, action] into losses[group, rule]."""
    width, count = rules.shape
    losses[:] = 0.0
    for cell in range(len(table)):
        group, place = divmod(cell, width)
        for rule in range(count):
            losses[group, rule] += table[cell, rules[place, rule]]


@stage
def best_policy(losses: Floats, policy: Ints) -> float:
    """The paper's argmax oracle, on losses: write the best rule per group, return its loss."""
    total = 0.0
    for group in range(len(losses)):
        best = 0
        for rule in range(1, losses.shape[1]):
            if losses[group, rule] < losses[group, best]:
                best = rule
        policy[group] = best
        total += losses[group, best]
    return total


def _default_bins(problem: Problem, kind: PolicyKind) -> int:
    if problem.labels > 2:
        return 4
    if kind == "cells":
        return 8
    return next((n for n in (32, 16, 8, 4) if _threshold_count(problem, n) <= _USUAL_RULES), 2)


def _threshold_count(problem: Problem, bins: int) -> int:
    if problem.labels == 2:
        return math.comb(bins + problem.actions - 1, bins)
    return 1 + bins * problem.actions


def _bin_centres(labels: int, bins: int) -> Floats:
    """[cell of one context, label]: class probabilities typical of the cell."""
    centres = (np.arange(bins) + 0.5) / bins
    if labels == 2:
        return np.column_stack([1 - centres, centres])
    sure = np.tile(centres, labels)[:, None]
    return np.asarray(sure * np.repeat(np.eye(labels), bins, axis=0) + (1 - sure) / labels)


def _ladders(problem: Problem, bins: int) -> Ints:
    """Every way to step through the actions, mildest first, as the score rises."""
    mildest_first = np.argsort(problem.costs.matrix[0] - problem.costs.matrix[1], kind="stable")
    return np.array(list(combinations_with_replacement(mildest_first, bins)), np.int64)


def _fallbacks(problem: Problem, bins: int) -> Ints:
    """Trust the likeliest label above a confidence, and take one fixed action below it."""
    trusting = np.repeat(problem.costs.matrix.argmin(axis=1), bins)
    confidence = np.tile(np.arange(bins), problem.labels)
    cautious = [
        np.where(confidence <= cut, action, trusting)
        for cut in range(bins)
        for action in range(problem.actions)
    ]
    return np.array([trusting, *cautious], np.int64)

"""What a key's learner has added, as conditions with the labels behind them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.reasons.conditions import LeafTrees, Paths
from learners.reasons.evidence import Evidence
from learners.reasons.search import FEWEST_LABELS, Fit
from learners.reasons.shifts import KeyCopy

MOST_CONDITIONS = 6
RECENT_LABELS = 200
_MOST_FOR_EVENT, _MOST_NAMED = 3, 4
_MOST_HEADS = 3
_CERTAIN = 1e-12


@dataclass(frozen=True)
class LabelCounts:
    """The labels of some decisions, against what the models expected of them."""

    labels: int
    positives: int
    """How many have the label that is being explained."""
    share: float
    """Of positives, with each decision weighted by one over its chance of a label."""
    expected: float
    """The models' mean score, weighted alike."""


class Rule(NamedTuple):
    """A condition under which the learner shifts the log-odds of one label."""

    condition: str
    label: int
    shift: float
    counts: LabelCounts
    recent: LabelCounts | None
    """Of the newest decisions that meet it, where there are many more."""


class KeyRules(NamedTuple):
    """The largest things that a key has learned, the largest first."""

    rules: list[Rule]
    explained: float | None
    """Their share of the variance of what the leaf weights add. None with several heads."""


class EventRules(NamedTuple):
    """What the leaf weights add for one event, split up."""

    rules: list[Rule]
    common: float
    """For every event of the key, whatever its features."""
    remainder: float
    """From conditions that are too small or too long to name."""


def key_rules(trees: LeafTrees, learner: KeyCopy, evidence: Evidence) -> KeyRules:
    """With more than two labels, of the few whose shifts vary most."""
    paths, shifts = Paths(trees, evidence.leaves), learner.leaf_shifts(evidence.leaves)
    heads = shifts.shape[1]
    labels = [1 - learner.harmless] if heads == 1 else list(range(heads))
    shifts = np.column_stack([_of_label(shifts, label) for label in labels])
    weights = [_weights(evidence, label, shifts[:, head]) for head, label in enumerate(labels)]
    spreads = np.array([_spread(shifts[:, head], weights[head]) for head in range(heads)])
    sized = []
    for head in np.argsort(-spreads)[:_MOST_HEADS].tolist():
        fit = Fit(paths, shifts[:, head], weights[head])
        fit.extend(MOST_CONDITIONS)
        sized += [(fit.size(n) * weights[head].sum(), n, head, fit) for n in range(len(fit.found))]
    sized = sorted(sized, key=lambda each: -each[0])[:MOST_CONDITIONS]
    rules = [_rule(trees, fit, n, evidence, labels[head]) for _, n, head, fit in sized]
    return KeyRules(rules, fit.explained if heads == 1 else None)


def event_rules(
    trees: LeafTrees, learner: KeyCopy, evidence: Evidence, leaves: Array, label: int
) -> EventRules:
    """The key's conditions that the event with these leaves meets, and then some of its own."""
    leaves = np.vstack([evidence.leaves, leaves])
    own, row = _of_label(learner.leaf_shifts(leaves), label), len(leaves) - 1
    if row <= FEWEST_LABELS:
        return EventRules([], 0.0, float(own[row]))
    fit = Fit(Paths(trees, leaves), own, np.append(_weights(evidence, label, own[:row]), 0.0))
    fit.extend(MOST_CONDITIONS)
    fit.extend_for(row, _MOST_FOR_EVENT)
    met = [number for number, found in enumerate(fit.found) if found.rows[row]]
    rules = [_rule(trees, fit, number, evidence, label) for number in met]
    rules.sort(key=lambda rule: -abs(rule.shift))
    remainder = float(fit.residuals[row]) + sum(rule.shift for rule in rules[_MOST_NAMED:])
    return EventRules(rules[:_MOST_NAMED], fit.constant, remainder)


def logit(chance: Floats | float) -> Floats:
    chance = np.clip(chance, _CERTAIN, 1 - _CERTAIN)
    return np.asarray(np.log(chance / (1 - chance)))


def _of_label(shifts: Floats, label: int) -> Floats:
    """From shifts[row, head]. Two labels have one head, which is the second's."""
    return shifts[:, label] if shifts.shape[1] > 1 else shifts[:, 0] * (1 if label else -1)


def _weights(evidence: Evidence, label: int, shifts: Floats) -> Floats:
    """A shift matters by how far it moves the chance, which is little for a near-certain score."""
    start, steps = logit(evidence.scores[:, label]), np.where(abs(shifts) < 1e-3, 1e-3, shifts)
    slopes = (np.tanh((start + steps) / 2) - np.tanh(start / 2)) / (2 * steps)
    return np.asarray(np.maximum(slopes, _CERTAIN) * evidence.weights)


def _spread(shifts: Floats, weights: Floats) -> float:
    return float(weights @ (shifts - np.average(shifts, weights=weights)) ** 2)


def _rule(trees: LeafTrees, fit: Fit, number: int, evidence: Evidence, label: int) -> Rule:
    condition, meets, _ = fit.found[number]
    rows = np.flatnonzero(meets[: len(evidence.labels)])
    has_recent = len(rows) >= 2 * RECENT_LABELS
    return Rule(
        trees.text(condition),
        label,
        float(fit.coefficients[number]),
        _counts(evidence, rows, label),
        _counts(evidence, rows[-RECENT_LABELS:], label) if has_recent else None,
    )


def _counts(evidence: Evidence, rows: Ints, label: int) -> LabelCounts:
    positive, weights = evidence.labels[rows] == label, evidence.weights[rows]
    return LabelCounts(
        len(rows),
        int(positive.sum()),
        float(np.average(positive, weights=weights)),
        float(np.average(evidence.scores[rows, label], weights=weights)),
    )

"""Plays a table of decisions and their matched labels through a lineage's learner and guards."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flows.engine.archive import Table
from flows.engine.inputs import steps_among
from flows.engine.lineage import Lineage
from flows.settings.setup import Setup
from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import COST_ONLY, NO_LABEL, Feedback
from learners.guards.stack import GuardOptions


class Round(NamedTuple):
    """One lineage's share of a batch. The first `events` rows of the table are to be decided."""

    table: Table
    marks: Floats
    events: int
    steps: Ints
    matches: Array
    rows: Ints
    """By match, its row of the table."""
    current: Bools
    """By match: False if the key was reset after the decision."""
    audit_draws: Floats


class Played(NamedTuple):
    guard: Ints
    """By event, the guard that changed the action, or -1."""
    learned: int
    """How many matches reached the learner."""


def play_round(setup: Setup, lineage: Lineage, whole: Round) -> Played:
    """With partial feedback, a label's meaning can depend on the action as the guards left it.
    The round is then cut wherever a label follows its own event."""
    cuts = _cuts(whole) if _lessons_depend_on_actions(setup, lineage, whole) else []
    if not cuts:
        return _play(setup, lineage, whole)
    pieces = [
        _play_piece(setup, lineage, whole, *ends) for ends in pairwise([0, *cuts, len(whole.steps)])
    ]
    guard = np.concatenate([piece.guard for piece in pieces])
    return Played(guard, sum(piece.learned for piece in pieces))


def recovered_labels(costs: Floats, actions: Ints, labels: Ints, paid: Floats) -> Ints:
    """The labels that these costs give away. Any other cost stays COST_ONLY."""
    fits = np.isclose(costs[:, actions], paid, rtol=1e-6, atol=0)
    return np.where((labels == COST_ONLY) & (fits.sum(axis=0) == 1), fits.argmax(axis=0), labels)


def _lessons_depend_on_actions(setup: Setup, lineage: Lineage, whole: Round) -> bool:
    if setup.problem.feedback != "bandit":
        return setup.problem.feedback == "selective"
    if lineage.needs_labels:
        return bool((whole.matches["label"] == COST_ONLY).any())
    return setup.guards != GuardOptions()


def _cuts(whole: Round) -> list[int]:
    cuts: list[int] = []
    settled = decided = 0
    rows = whole.rows.tolist()
    for at, step in enumerate(whole.steps.tolist()):
        if step >= 0:
            decided += 1
        elif settled <= rows[~step] < whole.events:
            cuts.append(at)
            settled = decided
    return cuts


def _play_piece(setup: Setup, lineage: Lineage, whole: Round, start: int, end: int) -> Played:
    steps = whole.steps[start:end].copy()
    is_event = steps >= 0
    events, matches = steps[is_event], ~steps[~is_event]
    earlier, places = np.unique(whole.rows[matches], return_inverse=True)
    taken = np.concatenate([events, earlier])
    steps[is_event], steps[~is_event] = np.arange(len(events)), ~np.arange(len(matches))
    piece = Round(
        {name: column[taken] for name, column in whole.table.items()},
        whole.marks[taken],
        len(events),
        steps,
        whole.matches[matches],
        len(events) + places,
        whole.current[matches],
        whole.audit_draws[events],
    )
    played = _play(setup, lineage, piece)
    for name, column in piece.table.items():
        whole.table[name][taken] = column
    whole.marks[taken] = piece.marks
    return played


def _play(setup: Setup, lineage: Lineage, this: Round) -> Played:
    table, events = this.table, this.events
    lessons = _lessons(setup, lineage, this, "previous")
    heard = this.current & (lessons.weight > 0)
    if lineage.needs_labels:
        heard &= lessons.label != COST_ONLY

    taught = lessons
    if (this.matches["taught"] != this.matches["previous"]).any():
        taught = _lessons(setup, lineage, this, "taught")
    learnable = heard & ((taught.label != NO_LABEL) | (taught.previous != NO_LABEL))
    learnable &= lineage.teachable and not setup.settings.guards.freeze
    lineage.learner.process(
        lineage.batch(table, this.marks, *_keeping(this.steps, taught, learnable), events)
    )
    guard, table["proposed"][:events] = lineage.guards.apply(
        lineage.batch(table, this.marks, *_keeping(this.steps, lessons, heard), events)
    )
    if setup.problem.feedback == "selective":
        audit = setup.settings.feedback.audit
        audited = (this.audit_draws < audit) / (audit or 1)
        labelled = setup.labelled_actions[table["action"][:events]]
        table["weight"][:events] = np.where(labelled, 1.0, audited)
    return Played(guard, int(learnable.sum()))


def _lessons(setup: Setup, lineage: Lineage, this: Round, undone: str) -> Feedback:
    """`undone` is the field of the matches that has the label to take back."""
    matches, costs = this.matches, setup.problem.costs.matrix
    label, previous = matches["label"].copy(), matches[undone].copy()
    if setup.problem.feedback == "bandit" and lineage.needs_labels:
        actions = this.table["action"][this.rows]
        label = recovered_labels(costs, actions, label, matches["cost"])
        previous = recovered_labels(costs, actions, previous, matches["previous_cost"])
    lesson_costs = np.where(label[:, None] >= 0, costs[label], matches["cost"][:, None])
    if lineage.needs_labels:
        previous[previous == COST_ONLY] = NO_LABEL
    elif setup.problem.feedback == "bandit":
        label[label >= 0] = COST_ONLY
    weight = this.table["weight"][this.rows]
    return Feedback(this.rows, label, previous, lesson_costs, weight, matches["clock"].copy())


def _keeping(steps: Ints, lessons: Feedback, kept: Bools) -> tuple[Ints, Feedback]:
    if kept.all():
        return steps, lessons
    steps = steps_among(steps, np.ones(len(steps) - len(kept), bool), kept)
    return steps, Feedback._make(column[kept] for column in lessons)

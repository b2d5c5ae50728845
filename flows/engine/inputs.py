"""Events and labels as columns, on their way to the decider."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from flows.settings.setup import Setup
from learners.arrays import Bools, Floats, Floats32, Ints

NO_TIMESTAMP = -1
"""As Kafka gives it for a record without one."""


class Events(NamedTuple):
    ids: list[str]
    keys: list[str]
    times: Ints
    contexts: Ints
    features: Floats32
    """No columns where there are no models."""
    scores: Floats
    """[event, Setup.score_width]. NaN where the models are to score the features."""
    timestamps: Ints | None = None
    """Of the Kafka records. A table has none."""
    messages: list[bytes] | None = None
    """As they came, for the dead letter of an event that gets no score."""


class Labels(NamedTuple):
    ids: list[str]
    keys: list[str]
    times: Ints
    values: Ints
    """A label's index, NO_LABEL for a retraction, or COST_ONLY."""
    costs: Floats
    """Zero unless COST_ONLY."""
    timestamps: Ints | None = None


class Scores(NamedTuple):
    classes: Floats
    """[event, model, label]."""
    leaves: NDArray[np.uint16]
    has_leaves: Bools


NO_SCORE = "a model's score is not a number, as a linear tree's can be for an infinite feature"

Columns = TypeVar("Columns", Events, Labels, Scores)
Timed = TypeVar("Timed", Events, Labels)


def selected(columns: Columns, rows: slice | Ints) -> Columns:
    return type(columns)(*[_rows_of(column, rows) for column in cast(Sequence[Any], columns)])


def _rows_of(column: Any, rows: slice | Ints) -> Any:
    if isinstance(column, list) and not isinstance(rows, slice):
        return [column[row] for row in rows]
    return None if column is None else column[rows]


def context_indices(setup: Setup, values: Sequence[str | int | None]) -> Ints:
    """Values that the settings do not list share the last context."""
    known = {str(value): index for index, value in enumerate(setup.settings.decisions.contexts)}
    if not known:
        return np.zeros(len(values), np.int64)
    return np.array([known.get(str(value), len(known)) for value in values], np.int64)


def are_probabilities(setup: Setup, scores: Floats) -> Bools:
    """By event: every score is in [0, 1], and each model's classes add up to about 1."""
    fits = ((scores >= 0) & (scores <= 1)).all(axis=1)
    if setup.problem.labels > 2:
        totals = scores.reshape(len(scores), setup.problem.models, setup.problem.labels).sum(axis=2)
        fits &= (abs(totals - 1) <= 0.02).all(axis=1)
    return np.asarray(fits)


def score(setup: Setup, events: Events) -> Scores:
    problem, scorer, count = setup.problem, setup.scorer, len(events.ids)
    unscored = np.isnan(events.scores[:, 0])
    if scorer and unscored.all():
        return Scores(*scorer.score(events.features), unscored)
    if problem.labels == 2:
        classes = np.stack([1 - events.scores, events.scores], axis=2)
    else:
        classes = events.scores.reshape(count, problem.models, problem.labels).copy()
    leaves = np.zeros((count, len(problem.leaves.counts) if problem.leaves else 0), np.uint16)
    if scorer and unscored.any():
        classes[unscored], leaves[unscored] = scorer.score(events.features[unscored])
    return Scores(classes, leaves, unscored)


def are_numbers(scores: Scores) -> Bools:
    """By event: every model gave a number, which a linear tree may not for an infinite feature."""
    finite = np.isfinite(scores.classes)
    return np.ones(len(finite), bool) if finite.all() else np.asarray(finite.all(axis=(1, 2)))


def published_scores(classes: Floats) -> Floats:
    """One number for a binary model, and one per class otherwise."""
    count, models, labels = classes.shape
    return classes[:, :, 1] if labels == 2 else classes.reshape(count, models * labels)


def steps_from(labels_before: Ints, labels: int) -> Ints:
    """The order of play, `i` for event i and `~j` for label j, given the labels before each."""
    events = np.arange(len(labels_before))
    is_label = np.ones(len(events) + labels, bool)
    is_label[events + labels_before] = False
    steps = np.empty(len(is_label), np.int64)
    steps[events + labels_before] = events
    steps[is_label] = ~np.arange(labels)
    return steps


def steps_among(steps: Ints, events: Bools, labels: Bools) -> Ints:
    """The order of play of the chosen events and labels, numbered afresh."""
    is_event = steps >= 0
    chosen = np.empty(len(steps), bool)
    chosen[is_event], chosen[~is_event] = events, labels
    is_event = is_event[chosen]
    return np.where(is_event, is_event.cumsum() - 1, -(~is_event).cumsum())

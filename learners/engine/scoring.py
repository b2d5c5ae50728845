"""Events to class probabilities, from the models or from the scores that events carry."""

import numpy as np

from learners.arrays import Array, Bools, Floats, Reals
from learners.classifiers.scorers import Scorers
from learners.engine.config import EngineConfig
from learners.engine.inputs import Events, Scores
from learners.problem import OUTSIDE_SCORES, Problem, mean_scores

NO_SCORE = "a model's score is not a number, as a linear tree's can be for an infinite feature"
_SCORED = np.ones(1, bool)


def with_others(scorers: Scorers, config: EngineConfig, events: Events, scores: Scores) -> Scores:
    """The deployed models' scores, and all else that an engine needs of these events' features."""
    if not (scorers.others or config.retention.features or config.problem.outside):
        return scores
    features = scorers.for_deployed(events.features) if config.retention.features else None
    others: dict[str, Array] = {}
    carried = ~scores.has_leaves
    for scorer, classes, leaves in scorers.score_others(events.features):
        classes = _padded(classes, config.problem.labels)
        # Scores that an event carries are as much those of earlier models as of the deployed.
        alike = scorer is not scorers.challenger and classes.shape == scores.classes.shape
        classes[carried] = scores.classes[carried] if alike else 0.0
        own = {"scores": classes, "leaves": leaves, "has_leaves": scores.has_leaves}
        others |= {f"{scorer.version}/{name}": column for name, column in own.items()}
    if count := config.problem.outside:
        shape = len(events.ids), count, config.problem.labels
        given = None if events.outside is None else by_class(events.outside, shape[2])
        others[OUTSIDE_SCORES] = np.zeros(shape) if given is None else np.nan_to_num(given)
    return scores._replace(others=others, features=features)


def score(scorers: Scorers | None, problem: Problem, events: Events) -> Scores:
    """By the deployed models."""
    count, unscored = len(events.ids), np.isnan(events.scores[:, 0])
    if scorers and np.count_nonzero(unscored) == count:
        classes, leaves = scorers.score(events.features)
        return Scores(_padded(classes, problem.labels), leaves, unscored)
    classes = by_class(events.scores, problem.labels)
    leaves = np.zeros((count, len(problem.leaves.counts) if problem.leaves else 0), np.uint16)
    if scorers and unscored.any():
        own, leaves[unscored] = scorers.score(events.features[unscored])
        classes[unscored] = _padded(own, problem.labels)
    return Scores(classes, leaves, unscored)


def score_row(scorers: Scorers, problem: Problem, row: Reals) -> Scores | None:
    """`score` for the features of one event. None if a score is not a number."""
    classes, leaves = scorers.score(row)
    if 0 in np.isfinite(classes).tobytes():
        return None
    return Scores(_padded(classes, problem.labels), leaves, _SCORED)


def _padded(classes: Floats, labels: int) -> Floats:
    """A label that the models have never seen has the score zero."""
    unseen = labels - classes.shape[2]
    return np.pad(classes, ((0, 0), (0, 0), (0, unseen))) if unseen else classes


def by_class(scores: Floats, labels: int) -> Floats:
    """[event, classifier, label], from scores as messages carry them."""
    if labels == 2:
        return np.stack([1 - scores, scores], axis=2)
    return scores.reshape(len(scores), scores.shape[1] // labels, labels).copy()


def are_probabilities(scores: Floats, labels: int) -> Bools:
    """By event and classifier: its scores are in [0, 1], and its classes add up to about 1."""
    if labels == 2:
        return (scores >= 0) & (scores <= 1)
    classes = by_class(scores, labels)
    fits = ((classes >= 0) & (classes <= 1)).all(axis=2)
    return np.asarray(fits & (abs(classes.clip(0, 1).sum(axis=2) - 1) <= 0.02))


def are_numbers(scores: Scores) -> Bools:
    """By event: every model gave a number, which a linear tree may not for an infinite feature."""
    finite = np.isfinite(scores.classes)
    return np.ones(len(finite), bool) if finite.all() else np.asarray(finite.all(axis=(1, 2)))


def published_scores(classes: Floats) -> Floats:
    """One number for a binary model, and one per class otherwise."""
    count, models, labels = classes.shape
    return classes[:, :, 1] if labels == 2 else classes.reshape(count, models * labels)


def beliefs(scores: Floats, labels: int) -> Floats:
    """[event, label], from scores as decisions publish them."""
    return mean_scores(by_class(scores, labels))

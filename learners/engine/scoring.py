"""Events to class probabilities, from the models or from the scores that events carry."""

import numpy as np

from learners.arrays import Bools, Floats
from learners.classifiers.scorer import Scorer
from learners.engine.inputs import Events, Scores
from learners.problem import Problem

NO_SCORE = "a model's score is not a number, as a linear tree's can be for an infinite feature"


def score(scorer: Scorer | None, problem: Problem, events: Events) -> Scores:
    count, unscored = len(events.ids), np.isnan(events.scores[:, 0])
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


def are_probabilities(problem: Problem, scores: Floats) -> Bools:
    """By event: every score is in [0, 1], and each model's classes add up to about 1."""
    fits = ((scores >= 0) & (scores <= 1)).all(axis=1)
    if problem.labels > 2:
        totals = scores.reshape(len(scores), problem.models, problem.labels).sum(axis=2)
        fits &= (abs(totals - 1) <= 0.02).all(axis=1)
    return np.asarray(fits)


def are_numbers(scores: Scores) -> Bools:
    """By event: every model gave a number, which a linear tree may not for an infinite feature."""
    finite = np.isfinite(scores.classes)
    return np.ones(len(finite), bool) if finite.all() else np.asarray(finite.all(axis=(1, 2)))


def published_scores(classes: Floats) -> Floats:
    """One number for a binary model, and one per class otherwise."""
    count, models, labels = classes.shape
    return classes[:, :, 1] if labels == 2 else classes.reshape(count, models * labels)

"""What Boltzmann learning sees of an event: a distribution over classes, or one class."""

from typing import Literal

import numpy as np

from learners.arrays import Array, Floats, Floats32, Ints
from learners.batch import Rows
from learners.binning import bin_numbers
from learners.compiled import compiled, inlined
from learners.errors import LearnerError
from learners.problem import Problem, mean_scores

Context = Literal["joint", "bins", "event"]

MAX_JOINT_CLASSES = 1024
BINS = 20


def class_count(context: Context, problem: Problem) -> int:
    if context == "event":
        return problem.contexts
    if context == "bins":
        return BINS * (1 if problem.labels == 2 else problem.labels)
    classes: int = problem.labels**problem.models
    if classes > MAX_JOINT_CLASSES:
        raise LearnerError(
            f"{problem.models} models of {problem.labels} labels make more than "
            f'{MAX_JOINT_CLASSES:,} joint classes; set context = "bins" '
            "or use learner adaptive"
        )
    return classes


def finite_classes(context: Context, rows: Rows) -> Ints:
    """Each row's one class. The joint context has none."""
    if context == "joint":
        return np.empty(0, np.int64)
    if context == "event":
        return rows.context
    mean = mean_scores(rows.scores)
    if mean.shape[1] == 2:
        return bin_numbers(BINS * mean[:, 1], BINS)
    return np.asarray(BINS * mean.argmax(axis=1) + bin_numbers(BINS * mean.max(axis=1), BINS))


@inlined
def write_joint(scores: Floats, row: int, joint: Floats) -> None:
    """The joint distribution of the models' verdicts, taken as independent (section 6.2)."""
    joint[0], size = 1.0, 1
    for model in range(scores.shape[1]):
        # Backwards, so that the first block is read before it is overwritten.
        for label in range(scores.shape[2] - 1, -1, -1):
            for earlier in range(size):
                joint[label * size + earlier] = joint[earlier] * scores[row, model, label]
        size *= scores.shape[2]


def class_shares(context: Context, rows: Rows, classes: int) -> Floats32:
    """[row, class]: the context y written out, for learners that take it as features."""
    shares = np.zeros((len(rows.slot), classes), np.float32)
    if context == "joint":
        _write_joints(rows.scores, shares)
        np.nan_to_num(shares, copy=False, posinf=0.0, neginf=0.0)
    else:
        shares[np.arange(len(shares)), finite_classes(context, rows)] = 1.0
    return shares


@compiled
def _write_joints(scores: Floats, shares: Array) -> None:
    for row in range(len(scores)):
        write_joint(scores, row, shares[row])

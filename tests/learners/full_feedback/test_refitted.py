import sys

import numpy as np
import pytest

from learners.costs import CostModel
from learners.errors import LearnerError
from learners.problem import Problem
from learners.registry import build_learner
from tests.support.batches import noisy_stream, revised

PROBLEM = Problem(CostModel(1 - np.eye(3)), models=2)
pytestmark = pytest.mark.parametrize("name", ["svm", "mlp"])


def refitted(name):
    return build_learner(name, PROBLEM, {"window": 300, "refit_every": 300})


def test_follows_drift_once_the_window_has_moved_on(name):
    learner = refitted(name)
    batch = noisy_stream(learner, 1200, 0)
    learner.process(batch)
    np.testing.assert_array_equal(batch.rows.action[:300], batch.rows.baseline[:300])
    errors = (batch.rows.action != batch.feedback.label).reshape(4, 300).mean(axis=1)
    assert max(errors[1], errors[3]) < 0.15
    assert errors[2] > 0.8


def test_fits_the_corrected_labels(name):
    right, corrected = refitted(name), refitted(name)
    clean, batch = noisy_stream(right, 400, 0), noisy_stream(corrected, 400, 0)
    batch.feedback.label[:250] = 0
    batch = revised(
        batch, PROBLEM.costs.matrix, np.arange(250), clean.feedback.label[:250], after=9
    )
    right.process(clean)
    corrected.process(batch)
    np.testing.assert_array_equal(batch.rows.action, clean.rows.action)


def test_says_what_to_install(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(LearnerError, match=f"learner {name} needs scikit-learn"):
        refitted(name)

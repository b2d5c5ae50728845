"""The risk that `adaptive` publishes, beside the models' mean score."""

import numpy as np
import pytest

from learners.adaptive.risk import STATE_NAMES
from learners.batch import NO_LABEL
from learners.costs import CostModel
from learners.problem import Problem
from learners.registry import build_learner
from tests.support.adaptive import Run, binary_scores, cost_matrix
from tests.support.batches import revised
from tests.support.calibration import calibration, inflated, tuned_threshold
from tests.support.drift import DRIFTING, LITTLE_TO_GAIN, Scenario, simulate

EVENTS, COSTS = 10_000, cost_matrix(1, 5)
STREAM, LATE = simulate(Scenario(), EVENTS, 0), slice(EVENTS // 2, None)
TRUTH = STREAM.scores[:, 1]


def errors(run, stream):
    """The risk's, over the mean score's."""
    score = 1 - stream.scores[:, 0]
    return calibration(run.rows.risk, stream.labels) / calibration(score, stream.labels)


@pytest.mark.parametrize("name", LITTLE_TO_GAIN)
def test_it_is_no_worse_than_scores_that_leave_little_to_gain(name):
    for seed in range(2):
        stream = simulate(LITTLE_TO_GAIN[name], 20_000, seed)
        assert (errors(Run.of(stream, COSTS), stream) <= 1.001).all()


@pytest.mark.parametrize("name", ["drift", "drift, five classes"])
def test_it_is_better_under_drift(name):
    stream = simulate(DRIFTING[name], 20_000, 0)
    run = Run.of(stream, 1 - np.eye(DRIFTING[name].classes))
    assert (errors(run, stream) < [0.99, 0.99, 0.7]).all()


@pytest.mark.parametrize("factor", [0.2, 5, 50])
def test_inflated_scores_are_calibrated_while_the_gate_stays_shut(factor):
    score = inflated(TRUTH, factor)
    baseline = score > tuned_threshold(COSTS, factor)
    rows = Run.of(STREAM, COSTS, binary_scores(score), baseline=baseline).rows
    assert (rows.belief[:, 1] == score).all()
    assert abs(rows.risk - TRUTH)[LATE].mean() < 0.02 < abs(score - TRUTH).mean() / 4


def test_three_classes_are_calibrated_too():
    stream = simulate(Scenario(classes=3), EVENTS, 0)
    scores, truth = stream.scores * [0.1, 1, 1], 1 - stream.scores[:, 0]
    scores /= scores.sum(axis=1, keepdims=True)
    risk = Run.of(stream, 1 - np.eye(3), scores[:, None]).rows.risk
    assert abs(risk - truth)[LATE].mean() < 0.25 * abs(1 - scores[:, 0] - truth).mean()


def test_audited_labels_count_for_their_weight():
    stream = simulate(Scenario(), 4 * EVENTS, 0)
    score, truth = inflated(stream.scores[:, 1], 10), stream.scores[:, 1]
    chance = np.where(score > 0.5, 1.0, 0.05)
    reported = np.where(np.random.default_rng(0).random(len(score)) < chance, stream.labels, -1)

    def weigh(batch):
        batch.feedback.weight[:] = 1 / chance[batch.feedback.row]
        return batch

    learner = build_learner("adaptive", Problem(CostModel(COSTS), feedback="selective"))
    more = {"reported": reported, "learner": learner, "edit": weigh}
    risk = Run(COSTS, binary_scores(score), stream.labels, **more).rows.risk
    assert abs(risk - truth)[EVENTS:].mean() < 0.03


@pytest.mark.parametrize("revision", ["corrected", "retracted"])
def test_it_returns_to_the_score_once_wrong_labels_are_taken_back(revision):
    def risk_after(edit):
        scores = STREAM.scores[:1000, None]
        learner = Run(COSTS, scores, np.ones(1000, int), edit=edit).learner
        return Run(COSTS, scores, np.full(1000, NO_LABEL), learner=learner).rows.risk

    labels = STREAM.labels[:1000] if revision == "corrected" else NO_LABEL
    assert risk_after(None).mean() > 0.8
    undone = risk_after(lambda batch: revised(batch, COSTS, np.arange(1000), labels, after=5000))
    np.testing.assert_array_equal(undone, TRUTH[:1000])


def test_an_earlier_version_s_key_publishes_its_belief_until_enough_labels_are_judged():
    scores = binary_scores(inflated(TRUTH, 5))
    learner = Run.of(STREAM, COSTS, scores).learner
    stored = {
        name: part for name, part in learner.state.export(0).items() if name not in STATE_NAMES
    }
    learner.state.reset(0)
    learner.state.restore(0, stored)
    rows = Run(COSTS, scores, STREAM.labels, learner=learner).rows
    is_belief = rows.risk == rows.belief[:, 1]
    assert is_belief[:4000].all()
    assert not is_belief[LATE].any()
    assert abs(rows.risk - TRUTH).mean() < abs(scores[:, 0, 1] - TRUTH).mean() / 2

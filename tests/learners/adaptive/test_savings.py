"""What `adaptive` costs beside the static threshold."""

from dataclasses import replace

import numpy as np
import pytest

from learners.classifiers.scorer import load_scorer
from learners.classifiers.training import Examples, train_classifiers
from tests.support.adaptive import RATIOS, Run, binary_scores, cost_matrix
from tests.support.drift import DRIFTING, LITTLE_TO_GAIN, Scenario, simulate


@pytest.mark.parametrize("name", LITTLE_TO_GAIN)
def test_little_is_lost_where_there_is_little_to_gain(name):
    for seed in range(2):
        stream = simulate(LITTLE_TO_GAIN[name], 20_000, seed)
        for costs in RATIOS:
            assert Run.of(stream, cost_matrix(*costs)).ratio() <= 1.03


@pytest.mark.parametrize("name", ["drift", "drift, five classes"])
def test_leaves_of_real_models_follow_drift_that_scores_cannot(name, tmp_path):
    stream, classes = simulate(DRIFTING[name], 20_000, 0), DRIFTING[name].classes
    past, names = (stream.past_features, stream.past_labels), list(map(str, range(classes)))
    train_classifiers(Examples(*past, names), tmp_path, tree_share=0.2 / classes, threads=1)
    scorer = load_scorer(tmp_path)
    scores, leaves = scorer.score(stream.features)
    costs = 1 - np.eye(classes)
    with_leaves = Run.of(stream, costs, scores=scores, leaves=leaves, layout=scorer.leaves)
    assert with_leaves.ratio() < 0.9
    assert with_leaves.ratio() < Run.of(stream, costs, scores=scores).ratio() - 0.02


def test_many_classes_with_drift():
    stream = simulate(DRIFTING["drift, twenty classes"], 20_000, 0)
    assert Run.of(stream, 1 - np.eye(20)).ratio(slice(10_000, None)) < 0.97


@pytest.mark.parametrize("distort", [lambda p: p**4, np.sqrt, lambda p: 1 - p])
def test_poor_calibration_is_repaired(distort):
    stream = simulate(Scenario(), 10_000, 0)
    costs = cost_matrix(1, 5)
    run = Run.of(stream, costs, scores=binary_scores(distort(stream.scores[:, 1])))
    best = Run.of(stream, costs).static_cost()
    assert run.cost() - best < 0.8 * (run.static_cost() - best)


def test_the_one_good_model_among_many_is_found():
    stream = simulate(Scenario(), 10_000, 0)
    chances = np.random.default_rng(0).uniform(0.3, 0.5, (10_000, 9))
    chances[:, 7] = stream.scores[:, 1]
    assert Run.of(stream, cost_matrix(1, 1), scores=binary_scores(chances)).ratio() < 0.8


def test_an_input_that_comes_again_is_recognised_by_its_scores():
    random = np.random.default_rng(0)
    chances, truth = random.uniform(0.1, 0.4, 200), random.random(200) < 0.25
    which = random.integers(200, size=10_000)
    run = Run(cost_matrix(1, 1), binary_scores(chances[which]), truth[which].astype(int))
    assert run.ratio(slice(5000, None)) < 0.1


def test_a_context_tells_events_of_the_same_score_apart():
    contexts = np.random.default_rng(0).integers(3, size=2000)
    scores, labels = binary_scores(np.full(2000, 0.3)), (contexts == 2).astype(int)
    assert Run(cost_matrix(1, 1), scores, labels, contexts=contexts).ratio() < 0.2


def test_a_third_action_is_taken_where_it_is_cheapest():
    stream = simulate(Scenario(), 10_000, 0)
    costs = np.array([[0, 10, 1], [10, 0, 1.0]])
    run = Run.of(stream, costs, scores=binary_scores(stream.scores[:, 1] ** 4))
    assert run.ratio() < 0.8
    assert np.mean(run.rows.action == Run.of(stream, costs).rows.baseline) > 0.8


@pytest.mark.parametrize("skew", ["only positives", "few negatives", "late negatives"])
@pytest.mark.parametrize("strength", [0.25, 0.5])
def test_skewed_labels_do_not_mislead_even_beside_weak_scores(skew, strength):
    random, events = np.random.default_rng(0), 20_000
    chances = 1 / (1 + np.exp(1 - strength * random.normal(size=events)))
    labels = (random.random(events) < chances).astype(int)
    kept = {"only positives": 0, "few negatives": 0.2, "late negatives": 1}[skew]
    reported = np.where((labels == 1) | (random.random(events) < kept), labels, -1)
    delays = random.exponential(np.where(labels, 50, 6000 if skew == "late negatives" else 50))
    label_times = 1000 * (np.arange(events) + delays.astype(int))
    scores = binary_scores(chances)
    run = Run(cost_matrix(1, 1), scores, labels, reported=reported, label_times=label_times)
    assert run.ratio() <= 1.03
    described = run.learner.describe(0)
    assert described["evidence_waits_events"] > 5000 or described["savings_doubted"][1] > 0.7


def test_drift_is_still_followed_once_the_slow_class_has_come_in():
    stream = simulate(replace(DRIFTING["drift"], delay=0, first_class_delay=0.03), 30_000, 0)
    assert Run.of(stream, cost_matrix(1, 1)).ratio(slice(15_000, None)) < 0.9


def test_labels_that_follow_the_scores_still_teach():
    stream = simulate(Scenario(), 30_000, 0)
    reviewed = np.random.default_rng(1).random(30_000) < stream.scores[:, 1]
    partly = replace(stream, reported=np.where(reviewed, stream.labels, -1))
    timid = binary_scores(stream.scores[:, 1] ** 4)
    assert Run.of(partly, cost_matrix(1, 1), timid).ratio() < 0.96


def test_a_flood_of_false_positives_ends_though_no_positive_is_ever_seen():
    random = np.random.default_rng(0)
    scores, labels = binary_scores(random.random(10_000)), np.zeros(10_000, int)
    reported = np.where(random.random(10_000) < 0.5, labels, -1)
    assert Run(cost_matrix(1, 1), scores, labels, reported=reported).ratio(slice(7000, None)) < 0.1


def test_age_does_not_go_on_slowing_it():
    def cost_after(years):
        learner = None
        for _ in range(years):
            learner = Run.of(steady, costs, learner=learner).learner
        return Run(costs, steady.scores[:3000, None], flipped, learner=learner).ratio()

    steady, costs = simulate(Scenario(), 100_000, 0), cost_matrix(1, 1)
    flipped = np.where(steady.scores[:3000, 1] > 0.2, 1 - steady.labels[:3000], 0)
    grown, old = cost_after(2), cost_after(5)
    assert old < min(0.65, grown + 0.08)

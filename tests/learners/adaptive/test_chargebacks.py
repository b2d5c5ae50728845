"""`adaptive` where only allowed positives are reported, and silence means negative."""

import numpy as np
import pytest

from learners.costs import CostModel
from learners.problem import Problem
from learners.registry import build_learner
from tests.support.adaptive import Run, binary_scores, cost_matrix
from tests.support.calibration import calibration, inflated, tuned_threshold
from tests.support.chargeback_runs import with_chargebacks
from tests.support.drift import Scenario, simulate

EVENTS, SECOND = 20_000, 1000
MATURE = 5000 * SECOND
SPREAD = np.random.default_rng(0).integers(MATURE * 2 // 3, size=EVENTS)


@pytest.mark.parametrize("costs", [(5, 1), (1, 5)])
@pytest.mark.parametrize(("rarity", "holdout"), [(2.5, 0.01), (2.5, 0), (7.0, 0.01)])
def test_a_long_start_of_positives_alone_does_no_harm(costs, rarity, holdout):
    stream = simulate(Scenario(rarity=rarity), EVENTS, 0)
    played = cost_matrix(*costs), stream.scores[:, None], stream.labels, stream.times, SPREAD
    run = with_chargebacks(*played, mature=MATURE, holdout=holdout)
    assert run.ratio_before_holdout <= 1.02
    usual = calibration(stream.scores[:, 1], stream.labels)
    assert (calibration(run.risk, stream.labels) <= 1.001 * usual).all()


def test_early_positives_do_not_speak_for_inflated_scores():
    stream, costs = simulate(Scenario(), EVENTS, 0), cost_matrix(1, 1)
    scores = binary_scores(inflated(stream.scores[:, 1], 20))
    played = costs, scores, stream.labels, stream.times, SPREAD
    threshold = tuned_threshold(costs, 20)
    run = with_chargebacks(*played, mature=MATURE, holdout=0.01, threshold=threshold)
    assert run.ratio_before_holdout <= 1.02


def test_a_surge_of_traffic_is_not_taken_for_a_surge_of_fraud():
    stream, costs = simulate(Scenario(), 2 * EVENTS, 0), cost_matrix(1, 1)
    times = np.cumsum(np.where(np.arange(2 * EVENTS) < EVENTS, SECOND, SECOND // 20))
    timid = binary_scores(stream.scores[:, 1] ** 4)
    run = with_chargebacks(
        costs, timid, stream.labels, times, 20 * SECOND, mature=1000 * SECOND, holdout=0.05
    )
    before, during = run.chosen[EVENTS // 2 : EVENTS], run.chosen[EVENTS:]
    assert before.mean() > 2 * run.baseline.mean()
    assert during.mean() < 1.5 * before.mean()


@pytest.mark.parametrize(("holdout", "still_blocked"), [(0.0, 1.0), (0.02, 0.0)])
def test_only_a_holdout_unlearns_a_wrong_block(holdout, still_blocked):
    random = np.random.default_rng(0)
    suspected = random.random(EVENTS) < 0.2
    scores, labels = binary_scores(np.where(suspected, 0.6, 0.03)), random.random(EVENTS) < 0.02
    played = cost_matrix(1, 5), scores, labels.astype(int), SECOND * np.arange(EVENTS)
    run = with_chargebacks(*played, 200 * SECOND, mature=400 * SECOND, holdout=holdout)
    assert run.chosen[suspected][-500:].mean() == still_blocked


def test_a_new_fraud_is_blocked_and_let_go_when_it_ends():
    random, events = np.random.default_rng(0), np.arange(2 * EVENTS)
    attacked = random.random(len(events)) < 0.2
    labels = random.random(len(events)) < np.where(attacked & (events < 10_000), 0.9, 0.02)
    scores = binary_scores(np.where(attacked, 0.1, 0.02))
    played = cost_matrix(1, 5), scores, labels.astype(int), SECOND * events
    run = with_chargebacks(*played, 200 * SECOND, mature=400 * SECOND, holdout=0.02)
    assert run.chosen[attacked & (events > 3000) & (events < 10_000)].mean() > 0.95
    assert run.chosen[attacked & (events > 25_000)].mean() < 0.05


@pytest.mark.parametrize(("action", "taught"), [(0, False), (2, True)])
def test_before_any_event_is_mature_only_a_review_s_positive_teaches(action, taught):
    costs, scores = np.array([[0, 9, 1], [9, 0, 1.0]]), binary_scores(np.full(50, 0.01))

    def taken(batch):
        """As the engine gives back decisions that were made before."""
        batch.rows.action[:] = action
        return batch._replace(steps=~np.arange(50), events=0)

    learner = build_learner("adaptive", Problem(CostModel(costs), feedback="chargeback"))
    Run(costs, scores, np.ones(50, int), learner=learner, edit=taken)
    assert learner.state["tiles"].any() == taught


@pytest.mark.parametrize("seed", range(3))
def test_a_few_heavy_held_out_labels_do_not_undo_a_proven_saving(seed):
    random, costs = np.random.default_rng(seed), cost_matrix(1, 10)
    chances = 1 / (1 + np.exp(random.normal(3.1, 1.6, EVENTS)))
    labels = (random.random(EVENTS) < chances).astype(int)
    played = costs, binary_scores(inflated(chances, 0.2)), labels, SECOND * np.arange(EVENTS)
    without, held = (
        with_chargebacks(*played, 1000 * SECOND, mature=2000 * SECOND, holdout=share, seed=seed)
        for share in (0, 0.01)
    )
    assert without.ratio < 0.85
    assert held.ratio_before_holdout < without.ratio + 0.03

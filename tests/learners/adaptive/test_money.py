"""`adaptive` where each event has costs of its own."""

import numpy as np
import pytest

from learners.adaptive.regrets import MAX_REGRET, initial_state, scaled_regrets
from learners.adaptive.updates import UPDATE
from learners.batch import NO_LABEL
from tests.support.adaptive import Run, binary_scores, cost_matrix, costs_by_amount
from tests.support.drift import Scenario, simulate

EVENTS = 10_000
STREAM = simulate(Scenario(), EVENTS, 0)
TIMID = binary_scores(STREAM.scores[:, 1] ** 4)
COSTS = costs_by_amount(0.05)


def log_normal(spread):
    return np.random.default_rng(0).lognormal(4, spread, (EVENTS, 1))


@pytest.mark.parametrize("spread", [0.5, 2.5])
def test_each_event_is_cut_at_its_own_threshold(spread):
    amounts = log_normal(spread)
    run, best = (Run.of(STREAM, COSTS, scores, amounts=amounts) for scores in (TIMID, None))
    assert (run.rows.action == COSTS.cheapest_actions(run.rows.belief, amounts)).all()
    late = slice(EVENTS // 5, None)
    least = best.static_cost(late)
    assert run.cost(late) - least < 0.2 * (run.static_cost(late) - least)


@pytest.mark.parametrize("seed", range(4))
def test_little_is_lost_on_right_scores_and_wild_amounts(seed):
    assert Run.of(simulate(Scenario(), EVENTS, seed), COSTS, amounts=log_normal(2)).ratio() <= 1.02


@pytest.mark.parametrize("start", [0, EVENTS // 2])
@pytest.mark.parametrize("label", [0, 1])
def test_one_huge_amount_does_not_swing_it(start, label):
    amounts, labels, scores = log_normal(1), STREAM.labels.copy(), TIMID.copy()
    # So low a score that some experts allow even this amount, and others block it.
    labels[start], scores[start] = label, [1 - 1e-9, 1e-9]
    usual = Run(COSTS, scores, labels, amounts=amounts)
    amounts[start] = 1e9
    swung, others = Run(COSTS, scores, labels, amounts=amounts), np.arange(EVENTS) != start
    assert np.mean(swung.rows.action != usual.rows.action) < 0.01
    assert swung.cost(others) == pytest.approx(usual.cost(others), rel=0.02)


def test_a_huge_amount_is_capped_and_keeps_its_threshold():
    amounts = np.array([[20.0]] * 99 + [[2e9]])
    decisions = np.zeros(100, UPDATE)
    decisions["row"], decisions["label"] = np.arange(100), NO_LABEL
    costs = COSTS.matrices(amounts)
    regrets = scaled_regrets(decisions, costs, initial_state()[None], np.zeros(100))
    np.testing.assert_allclose(regrets[0], cost_matrix(1, 1))
    np.testing.assert_allclose(regrets[-1], MAX_REGRET * cost_matrix(1e-8, 1))

"""`adaptive` against a user's threshold, or the actions of their present system."""

import numpy as np
import pytest

from learners.problem import LeafLayout
from tests.support.adaptive import RATIOS, Run, binary_scores, cost_matrix
from tests.support.batches import noisy_stream, process_steps
from tests.support.calibration import inflated, tuned_threshold
from tests.support.drift import Scenario, simulate
from tests.support.keyed_state import arrays_of

EVENTS = 10_000


def against_tuned_threshold(stream, costs, factor, **more):
    score = inflated(stream.scores[:, 1], factor)
    baseline = score > tuned_threshold(costs, factor)
    return Run.of(stream, costs, binary_scores(score), baseline=baseline, **more)


@pytest.mark.parametrize("rarity", [2.5, 7.0])
@pytest.mark.parametrize("seed", range(4))
def test_a_tuned_threshold_on_inflated_scores_is_matched(rarity, seed):
    stream = simulate(Scenario(rarity=rarity), EVENTS, seed)
    noise = np.random.default_rng(seed).integers(16, size=(EVENTS, 20))
    leaves = {"leaves": noise, "layout": LeafLayout(0, (16,) * 20)} if seed % 2 else {}
    for costs in RATIOS:
        for factor in (3, 50):
            run = against_tuned_threshold(stream, cost_matrix(*costs), factor, **leaves)
            assert run.ratio() <= 1.02


def test_inflation_takes_little_from_the_saving_under_drift():
    streams = [simulate(Scenario(drift=0.5), 20_000, seed) for seed in range(5)]
    costs = cost_matrix(5, 1)
    plain = np.mean([Run.of(one, costs).ratio() for one in streams])
    own = np.mean([against_tuned_threshold(one, costs, 50).ratio() for one in streams])
    assert own < plain + 0.03 < 0.95


def test_the_aggregators_do_not_drift_to_the_inflated_score_while_the_baseline_leads():
    def keep(batch):
        saved.update(batch.decision_context)
        return batch

    saved, stream = {}, simulate(Scenario(), EVENTS, 0)
    run = against_tuned_threshold(stream, cost_matrix(1, 1), 50, edit=keep)
    departs = (saved["own_baseline"] > 0) & (stream.scores[:, 1] < 0.3)
    blocks = saved["votes"][departs, len(run.learner.experts) :]
    assert departs.mean() > 0.3
    assert blocks.mean() < 0.02


def hidden_evidence(strength, seed):
    """A stream, and the log-odds that facts outside the scores add to each event's."""
    stream = simulate(Scenario(), 2 * EVENTS, seed)
    noise = np.random.default_rng(seed).normal(size=len(stream.labels))
    return stream, strength * (strength * (stream.labels - 0.5) + noise)


@pytest.mark.parametrize("strength", [0.3, 1, 3])
def test_a_system_that_knows_more_than_the_scores_is_matched(strength):
    stream, evidence = hidden_evidence(strength, 0)
    odds = np.log(stream.scores[:, 1] / stream.scores[:, 0]) + evidence
    assert Run.of(stream, cost_matrix(1, 5), baseline=odds > -np.log(5)).ratio() <= 1.01


def test_a_system_that_ignores_the_scores_is_combined_with_them():
    (stream, evidence), costs = hidden_evidence(2, 0), cost_matrix(1, 5)
    run = Run.of(stream, costs, baseline=evidence > 0.5)
    assert run.cost() < 0.85 * min(run.static_cost(), Run.of(stream, costs).cost())


def test_a_baseline_that_a_guard_changed_after_the_decision_teaches_the_same():
    def learned(guarded):
        learner = Run.of(simulate(Scenario(), 100, 0), cost_matrix(1, 1)).learner
        batch = noisy_stream(learner, 500, 0)
        process_steps(learner.process, batch, np.arange(500))
        batch.rows.baseline[::2] ^= guarded
        process_steps(learner.process, batch, ~np.arange(500))
        return arrays_of(learner.state)

    np.testing.assert_equal(learned(1), learned(0))

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from learners.bandits.bistro import bistro_probabilities, new_bistro, sum_signs
from learners.bandits.corral import log_barrier_step
from learners.bandits.regret import measure_regret
from learners.costs import CostModel
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch
from tests.support.batches import noisy_stream, process_in_pieces, process_steps
from tests.support.keyed_state import arrays_of

BANDITS = "exp4s", "ada-greedy", "ada-iltcb", "corral"
EVERY_FORM = pytest.mark.parametrize(
    ("name", "policies", "constants"),
    [(n, p, c) for n in BANDITS for p in ("thresholds", "cells") for c in ("scaled", "paper")],
)


def build(name, costs=((0, 2), (1, 0)), **options):
    return build_learner(
        name, Problem(CostModel(np.array(costs, float)), feedback="bandit"), options
    )


def processed(learner, events=600, delay=20):
    batch = noisy_stream(learner, events, 0, delay=delay)
    learner.process(batch)
    return batch


def one_context(learner, costs):
    events = len(costs)
    return stream_batch(learner, np.full((events, 1, 2), 0.5), np.zeros(events, int), costs=costs)


@EVERY_FORM
def test_only_the_chosen_cost_is_read_whatever_the_batches(name, policies, constants):
    options = {"policies": policies, "constants": constants, "interval": 128, "bins": 4}
    whole = processed(build(name, **options))
    learner = build(name, **options)
    batch = noisy_stream(learner, 600, 0, delay=20)
    batch.feedback.costs[np.arange(600), 1 - whole.rows.action[batch.feedback.row]] = np.nan
    batch.feedback.label[:] = -2
    process_in_pieces(learner.process, batch, range(0, 1200, 171))
    np.testing.assert_array_equal(batch.rows.probabilities, whole.rows.probabilities)
    np.testing.assert_allclose(batch.rows.probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("name", BANDITS)
def test_the_unit_of_cost_does_not_matter(name):
    small, large = processed(build(name)), processed(build(name, ((-8, 8), (0, -8))))
    np.testing.assert_array_equal(small.rows.probabilities, large.rows.probabilities)


@pytest.mark.parametrize("name", BANDITS)
def test_costs_of_another_learners_decisions_leave_the_state_finite(name):
    learner = build(name)
    batch = noisy_stream(learner, 200, 0, delay=30)
    process_steps(build("threshold").process, batch, batch.steps[:200])
    process_steps(learner.process, batch, batch.steps[200:])
    assert all(np.isfinite(array).all() for array in arrays_of(learner.state).values())


def test_exp4s_is_algorithm_3_with_the_saved_probability_under_delay():
    learner = build("exp4s", constants="paper", interval=200, bins=4)
    batch = processed(learner)
    rules, cells = learner.policies.rules, learner.policies.cells_of(batch.rows)
    count = rules.shape[1]
    eta, mu = math.sqrt(math.log(count * 200) / (200 * 2)), 1 / (count * 200)
    weights, saved = np.full(count, 1 / count), np.zeros((600, 2))
    for step in batch.steps:
        if step >= 0:
            saved[step] = np.bincount(rules[cells[step]], weights, 2)
            continue
        row = batch.feedback.row[~step]
        action = batch.rows.action[row]
        estimate = batch.feedback.costs[~step, action] / 2 / saved[row, action]
        weights = weights * np.exp(-eta * estimate * (rules[cells[row]] == action))
        weights = (1 - count * mu) * weights / weights.sum() + mu
    np.testing.assert_allclose(batch.rows.probabilities, saved, rtol=1e-9)


def test_ada_greedy_is_algorithm_1_where_its_test_cannot_fire():
    """The paper's B(ℓ) is above any difference of rewards at this length."""
    learner = build("ada-greedy", constants="paper", interval=256, policies="cells", bins=1)
    costs = np.random.default_rng(1).random((700, 2)) * 2
    batch = one_context(learner, costs)
    learner.process(batch)
    mu = 256 ** (-1 / 3) * math.sqrt(math.log(2 / 0.05) / 2)
    taken = np.eye(2)[batch.rows.action]
    rewards = taken * (1 - costs / 2) / batch.rows.probabilities
    np.testing.assert_array_equal(batch.rows.probabilities[:2], 0.5)
    for done in range(2, 700):
        window = min(128, 2 ** int(math.log2(done)))
        best = rewards[done - window : done].sum(axis=0).argmax()
        np.testing.assert_allclose(
            batch.rows.probabilities[done], mu + (1 - 2 * mu) * np.eye(2)[best]
        )


@pytest.mark.parametrize("name", ["ada-greedy", "ada-iltcb"])
def test_the_window_grows_while_the_world_holds_and_shrinks_at_a_switch(name):
    learner = build(name, 1 - np.eye(2), interval=4096, policies="cells", bins=1)
    batch = one_context(learner, np.repeat([[0.1, 0.9], [0.9, 0.1]], [6000, 1000], axis=0))
    process_steps(learner.process, batch, batch.steps[:12_000])
    assert learner.describe(0)["window"] == 4096
    process_steps(learner.process, batch, batch.steps[12_000:])
    assert learner.describe(0)["window"] < 4096
    assert batch.rows.probabilities[-1, 1] > 0.9


def test_ada_iltcb_shortens_its_window_for_a_context_that_has_become_common():
    """Line 12. Costs never change, so the regret tests have nothing to find."""

    def window_after(contexts, **changed):
        problem = Problem(CostModel(1 - np.eye(2)), contexts=2, feedback="bandit")
        learner = build_learner("ada-iltcb", problem, {"policies": "cells", "bins": 1})
        learner.tests = learner.tests._replace(regret_slack=np.inf, **changed)
        events = len(contexts)
        scores, labels = np.full((events, 1, 2), 0.5), np.zeros(events, int)
        learner.process(stream_batch(learner, scores, labels, contexts=contexts))
        return learner.describe(0)["window"]

    newcomers = np.repeat([0, 1], [15_000, 1000])
    assert window_after(newcomers, variance_slack=1000.0) < 8000
    assert (
        window_after(np.random.default_rng(0).permutation(newcomers), variance_slack=1e4) == 16_000
    )


def test_running_sums_equal_a_rescan_of_the_window():
    learner = build("ada-greedy", interval=100)
    processed(learner, 5030)
    state = arrays_of(learner.state)
    assert state["estimates"].shape == (1, 100)
    for window, length in enumerate(learner.lengths):
        latest = np.arange(5030 - length, 5030) % 100
        sums = np.bincount(state["places"][0, latest], state["estimates"][0, latest], 64)
        np.testing.assert_array_equal(state["sums"][0, window].ravel(), sums)


@given(st.integers(0, 1000), st.sampled_from([1e-3, 1.0, 1e4]))
def test_corrals_step_finds_one_normaliser(seed, size):
    random = np.random.default_rng(seed)
    before, rates = random.dirichlet(np.ones(6)), random.uniform(0.01, 0.5, 6)
    losses, after = size * random.normal(size=6), before.copy()
    log_barrier_step(after, rates, losses)
    assert after.min() > 0
    assert after.sum() == pytest.approx(1)
    normalisers = losses - (1 / after - 1 / before) / rates
    assert np.ptp(normalisers) < 1e-5 * max(1, size)


def test_corral_starts_bases_in_turn_and_restarts_at_its_horizon():
    learner = build("corral", interval=500)
    bases = len(learner.state.initial["weights"])
    drawn = processed(learner, 1000, delay=0).decision_context["base"]
    horizon, elapsed = np.divmod(np.arange(1000), 500)
    assert (drawn // bases == horizon).all()
    assert (drawn % bases <= elapsed // math.ceil(500 / bases)).all()
    assert len(set(drawn)) == 2 * bases
    assert not learner.state["past"].any()


@given(st.integers(0, 1000))
def test_bistro_fills_by_the_differences_of_its_minima(seed):
    rules, scale = build("corral", [[0, 4, 1], [5, 0, 1]], bins=3).policies.rules, 7.0
    past = np.random.default_rng(seed).uniform(0, 20, (3, 3))
    found, stream = np.empty(3), np.array([seed], np.uint64)
    bistro_probabilities(
        new_bistro(rules, 3, scale, 2 * scale), past, np.full(3, 1 / 3), 1, 0, stream, found
    )
    losses = past[np.arange(3), rules.T].sum(axis=1)
    psi = np.array([(losses + scale * (rules[1] == action)).min() for action in range(3)])
    mass = (psi - losses.min()) / scale
    mass += (1 - mass.sum()) / 3
    np.testing.assert_allclose(found, (1 - 3 / scale) * mass + 1 / scale)


@pytest.mark.parametrize(("rounds", "chance"), [(30, 0.1), (5, 1.0), (5000, 0.1)])
def test_a_playout_varies_like_its_sum_of_signs(rounds, chance):
    stream, signs = np.array([1], np.uint64), np.empty((4000, 3))
    for row in signs:
        sum_signs(rounds, chance, stream, row)
    np.testing.assert_allclose(signs.T @ signs / 4000 / (rounds * chance), np.eye(3), atol=0.08)


def test_regrets_of_a_worked_example():
    """Action 0 throughout. Action 1 is better by 1 in rounds 30 to 49, and else worse by 1."""
    expected = np.tile([0.0, 1.0], (80, 1))
    expected[30:50] = 1.0, 0.0
    regret = measure_regret(np.zeros(80, int), expected, np.zeros(80, int), segments=2)
    assert (regret.interval, regret.switching, regret.dynamic) == (20, 0, 20)

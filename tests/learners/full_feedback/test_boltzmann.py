import json
import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from learners.batch import COST_ONLY, NO_LABEL
from learners.costs import CostModel
from learners.errors import LearnerError
from learners.full_feedback.regret import best_sharpness, cost_bound
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch
from tests.support.batches import noisy_stream, process_steps, revised
from tests.support.keyed_state import save_and_load

ZERO_ONE = np.array([[0.0, 1.0], [1.0, 0.0]])
DAY = 86_400_000
quick = settings(max_examples=40, derandomize=True, deadline=None)
seeds = st.integers(0, 999)
contexts = st.sampled_from(["joint", "bins", "event"])
cost_matrices = arrays(
    float, st.tuples(st.integers(2, 3), st.integers(2, 4)), elements=st.integers(-5, 5)
).filter(np.ptp)


def boltzmann(costs=ZERO_ONE, models=2, **options):
    return build_learner(
        "boltzmann", Problem(CostModel(costs), models, contexts=3), {"warm_up": 0} | options
    )


def context_of(rows, row, context):
    scores = rows.scores[row]
    if context == "joint":
        return reduce(np.kron, scores)
    if context == "event":
        return np.eye(3)[rows.context[row]]
    mean = scores.mean(axis=0)
    if len(mean) == 2:
        return np.eye(20)[int(20 * mean[1])]
    return np.eye(20 * len(mean))[20 * mean.argmax() + int(20 * mean.max())]


def by_the_equations(batch, context, beta, decay):
    """Equations 5, 6 and 11, each energy summed afresh. `decay(feedback)` weighs those so far."""
    rows, feedback, terms, learned, probabilities = batch.rows, batch.feedback, [], [], []
    for step in batch.steps:
        if step < 0:
            y = context_of(rows, feedback.row[~step], context)
            terms.append(np.outer(y, feedback.costs[~step]))
            learned.append(~step)
            continue
        y = context_of(rows, step, context)
        energies = np.zeros((len(y), feedback.costs.shape[1]))
        if terms:
            energies = np.tensordot(decay(learned), terms, 1)
        odds = np.exp(-beta * energies)
        probabilities.append(y @ (odds / odds.sum(axis=1, keepdims=True)))
    return np.array(probabilities)


@quick
@given(cost_matrices, contexts, st.floats(0, 2), st.sampled_from([0.5, 7, math.inf]), seeds)
def test_matches_the_equations(costs, context, beta, half_life, seed):
    learner = boltzmann(costs, context=context, beta=beta, half_life=half_life)
    batch = noisy_stream(learner, 50, seed, delay=seed % 9, labelled=0.8)
    learner.process(batch)
    expected = by_the_equations(
        batch, context, beta, lambda learned: 0.5 ** (np.arange(len(learned), 0, -1) / half_life)
    )
    np.testing.assert_allclose(batch.rows.probabilities, expected, atol=1e-9)


@quick
@given(contexts, st.floats(0.2, 20), seeds)
def test_a_half_life_in_time_runs_on_arrivals_and_caps_each_gap(context, seconds, seed):
    learner = boltzmann(context=context, beta=1, half_life_days=1000 * seconds / DAY)
    batch = noisy_stream(learner, 50, seed, delay=9, labelled=0.5)
    learner.process(batch)

    def decay(learned):
        halvings = np.minimum(np.diff(batch.feedback.time[learned]) / 1000 / seconds, 1)
        return 0.5 ** np.append(np.cumsum(halvings[::-1])[::-1], 0)

    expected = by_the_equations(batch, context, 1, decay)
    np.testing.assert_allclose(batch.rows.probabilities, expected, atol=1e-9)


@settings(quick, max_examples=20)
@given(cost_matrices, contexts, st.floats(0.01, 1), st.sampled_from([0, 0.003, 0.05]), seeds)
def test_theorems_1_and_2_hold_against_the_costliest_labels(costs, context, sharpness, rate, seed):
    beta, half_life = sharpness / float(np.ptp(costs)), math.log(2) / rate if rate else math.inf
    learner = boltzmann(costs, 1, context=context, beta=beta, half_life=half_life)
    rounds = 150
    batch = noisy_stream(learner, rounds, seed)
    rows, feedback = batch.rows, batch.feedback
    for row in range(rounds):
        process_steps(learner.process, batch, np.array([row]))
        if seed % 2:
            feedback.label[row] = (costs @ rows.probabilities[row]).argmax()
        process_steps(learner.process, batch, np.array([~row]))

    y = np.array([context_of(rows, row, context) for row in range(rounds)])
    weights, suffered = np.exp(-rate * np.arange(rounds)[::-1]), costs[feedback.label]
    cost = np.average((rows.probabilities * suffered).sum(axis=1), weights=weights)
    best = ((y.T * weights) @ suffered).min(axis=1).sum() / weights.sum()
    classes, actions = y.shape[1], costs.shape[1]
    size = classes * math.log(actions * classes if context == "joint" else actions)
    delta = (1 - math.exp(-sharpness)) / sharpness
    start = math.exp(rate) * size / (beta * weights.sum())
    bound = (best + start - (1 - delta) * costs.min()) / delta
    regret = learner.describe(0)["regret"]
    assert cost <= bound
    assert regret["discounted_cost"] == pytest.approx(cost, abs=1e-5)
    assert regret["best_fixed_cost"] == pytest.approx(best)
    assert regret["bound"] == pytest.approx(bound)
    assert regret["vacuous"] == (bound >= costs.max())


def test_the_per_class_rule_keeps_the_bound_that_the_printed_rule_breaks():
    labels = (np.random.default_rng(0).random(20_000) < 0.2).astype(np.int64)
    y = np.where(np.eye(2)[labels], 0.9, 0.1)
    learner = boltzmann(models=1, beta=0.1, half_life=math.inf)
    learner.process(stream_batch(learner, y[:, None], labels))
    regret = learner.describe(0)["regret"]

    terms = y[:, :, None] * ZERO_ONE[labels][:, None]
    printed = np.einsum("kc,kca->ka", y, np.exp(-0.1 * (terms.cumsum(axis=0) - terms)))
    printed_cost = ((printed * ZERO_ONE[labels]).sum(axis=1) / printed.sum(axis=1)).mean()
    assert regret["bound"] == pytest.approx(0.107, abs=0.001)
    assert regret["discounted_cost"] == pytest.approx(0.101, abs=0.001)
    assert printed_cost == pytest.approx(0.196, abs=0.005)
    assert not regret["vacuous"]


def test_the_defaults_are_the_papers_and_their_bound_is_vacuous():
    default, paper = boltzmann(), boltzmann(beta=100, half_life=math.log(2) / 0.1, context="joint")
    batches = [noisy_stream(learner, 200, 0) for learner in (default, paper)]
    default.process(batches[0])
    paper.process(batches[1])
    np.testing.assert_allclose(batches[0].rows.probabilities, batches[1].rows.probabilities)
    assert default.describe(0)["regret"]["vacuous"]


@pytest.mark.parametrize("penalty", [1e-9, 1e-3, 0.1, 1, 300])
def test_auto_beta_minimises_the_bound(penalty):
    best = best_sharpness(penalty)
    nearby = [cost_bound(1, penalty, best * factor) for factor in (0.98, 1.02)]
    assert cost_bound(1, penalty, best) < min(nearby)


@pytest.mark.parametrize(
    "memory", [{"half_life": 2000}, {"half_life": "inf"}, {"half_life_days": 1}]
)
def test_auto_beta_gives_a_useful_bound_at_any_scale_of_costs(memory):
    regrets = []
    for scale in (1, 1e6):
        learner = boltzmann(scale * ZERO_ONE, beta="auto", **memory)
        learner.process(noisy_stream(learner, 10_000, 0))
        regret = learner.describe(0)["regret"]
        assert regret["discounted_cost"] <= regret["bound"] < 0.6 * scale
        regrets.append(regret["discounted_cost"] / scale)
    assert regrets[0] == pytest.approx(regrets[1])


@pytest.mark.parametrize("beta", [0, 1e-300, 1e300, math.inf, "auto"])
@pytest.mark.parametrize("scale", [0, 1e-300, 1e100])
@pytest.mark.parametrize("half_life", [0.1, 1e300])
def test_stable_for_any_beta_and_costs(beta, scale, half_life):
    learner = boltzmann(scale * (2 * ZERO_ONE - 1), beta=beta, half_life=half_life, context="bins")
    batch = noisy_stream(learner, 1000, 0)
    learner.process(batch)
    np.testing.assert_allclose(batch.rows.probabilities.sum(axis=1), 1)
    assert json.dumps(learner.describe(0)["regret"], allow_nan=False)


@quick
@given(contexts, st.sampled_from([{"half_life": 20}, {"half_life_days": 1e-4}]), seeds)
def test_a_correction_is_as_if_the_label_had_been_right(context, memory, seed):
    def probabilities_afterwards(wrong, correct):
        learner = boltzmann(context=context, beta=1, **memory)
        batch = noisy_stream(learner, 80, seed, delay=5)
        right = batch.feedback.label[wrong]
        batch.feedback.label[wrong] ^= 1
        batch = revised(batch, ZERO_ONE, wrong, right, after=20) if correct else batch
        learner.process(batch)
        # Every event again: a label moves only its own context, which may not have come back.
        process_steps(learner.process, batch, np.arange(80))
        return batch.rows.probabilities

    wrong = np.arange(3, 30, 4)
    expected = probabilities_afterwards(wrong[:0], correct=False)
    assert not np.allclose(probabilities_afterwards(wrong, correct=False), expected)
    np.testing.assert_allclose(probabilities_afterwards(wrong, correct=True), expected)


def test_a_retracted_label_leaves_no_trace_even_at_infinite_beta():
    learner = boltzmann(beta=math.inf)
    batch = noisy_stream(learner, 40, 0)
    steps = revised(batch, ZERO_ONE, np.arange(3), NO_LABEL, after=100)
    process_steps(learner.process, steps, np.array([0, ~0, 1, ~1, 2, ~2, ~41, ~40, ~42, 3]))
    assert batch.rows.probabilities[3].tolist() == [0.5, 0.5]
    assert learner.describe(0) == {}


def test_correcting_a_label_that_was_never_learned_only_learns_the_new_one():
    learner = boltzmann(context="event", half_life="inf")
    batch = noisy_stream(learner, 1, 0)
    batch.feedback.previous[:] = 1 - batch.feedback.label
    learner.process(batch)
    assert learner.describe(0)["regret"]["discounted_labels"] == 1


def test_acts_as_the_threshold_while_warming_up():
    learner = boltzmann(warm_up=30)
    batch = noisy_stream(learner, 60, 0)
    assert learner.expert_weights(0).tolist() == [0, 1]
    learner.process(batch)
    np.testing.assert_array_equal(batch.rows.action[:30], batch.rows.baseline[:30])
    assert [learner.experts[m] for m in batch.rows.expert[29:31]] == ["threshold", "boltzmann"]


def test_what_was_learned_outlasts_a_change_of_costs():
    costs = np.array([[0.0, 5.0], [1.0, 0.0]])
    old, new, always = boltzmann(beta=1), boltzmann(costs, beta=1), boltzmann(costs, beta=1)
    batch, expected = noisy_stream(old, 100, 0), noisy_stream(always, 100, 0)
    process_steps(old.process, batch, batch.steps[:100])
    save_and_load(old.state, new.state)
    process_steps(new.process, batch, batch.steps[100:])
    always.process(expected)
    np.testing.assert_array_equal(batch.rows.probabilities[50:], expected.rows.probabilities[50:])


def test_weights_are_clipped_and_a_bare_cost_teaches_nothing():
    learner = boltzmann(half_life="inf")
    batch = noisy_stream(learner, 3, 0)
    batch.feedback.weight[:] = [2, 50, 1]
    batch.feedback.label[2] = COST_ONLY
    learner.process(batch)
    assert learner.describe(0)["regret"]["discounted_labels"] == 2 + 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": 11}, 'context = "bins"'),
        ({"half_life": 5, "half_life_days": 1}, "not both"),
        ({"beta": math.nan}, "beta"),
        ({"half_life": 0}, "half_life"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(LearnerError, match=message):
        boltzmann(**options)

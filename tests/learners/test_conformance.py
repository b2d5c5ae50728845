"""What every registered learner must do."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.batch import NO_LABEL, drawn_action
from learners.costs import CostModel
from learners.errors import LearnerError
from learners.problem import LeafLayout, Problem
from learners.registry import LEARNERS, build_learner, learner_class
from learners.stream import stream_batch
from tests.support.batches import noisy_stream, process_in_pieces, process_steps, revised
from tests.support.hostile import spoil
from tests.support.keyed_state import arrays_of, save_and_load

# Short enough that a few hundred events reach what each learner does after its start.
QUICK = {
    "boltzmann": {"warm_up": 10, "beta": 1.0, "half_life": 50},
    "svm": {"window": 80, "refit_every": 60},
    "mlp": {"window": 80, "refit_every": 70},
}
SHAPES = {
    "binary": ([[0, 2], [1, 0]], 3, LeafLayout(1, (3, 4))),
    "review": ([[0, 4, 1], [5, 0, 1]], 1, None),
    "classes": ([[0, 1, 2], [1, 0, 1], [3, 1, 0]], 2, LeafLayout(0, (3, 3, 4))),
    "payments": ([[0, 2, 1], [0, 0, 1]], 2, None),
}
SLOPES = {"payments": {"amount": [[0, 0, 0], [3, 0, 0]]}}
"""In these shapes each event has costs of its own, and the action of the user's system."""
EVENTS, KEYS = 300, 2
SHARED = "adaptive, shared"


@pytest.fixture(params=[*LEARNERS, SHARED], scope="module")
def name(request):
    return request.param


@pytest.fixture(params=LEARNERS, scope="module")
def apart(request):
    return request.param


@pytest.fixture(params=SHAPES, scope="module")
def shape(request):
    return request.param


def build(name, shape="binary", costs=None, **options):
    name, shared = name.removesuffix(", shared"), name == SHARED
    usual_costs, models, leaves = SHAPES[shape]
    costs = usual_costs if costs is None else costs
    feedback = learner_class(name).feedback[0]
    model = CostModel(np.array(costs, float), SLOPES.get(shape, {}))
    if model.fields and feedback == "bandit":
        options = {"cost_max": 10} | options
    problem = Problem(model, models, leaves, contexts=3, feedback=feedback, shared=shared)
    return build_learner(name, problem, QUICK.get(name, {}) | options)


def messy_stream(learner, seed=0):
    """Two keys, and labels that are late, missing, corrected and retracted."""
    random, problem = np.random.default_rng(seed), learner.problem
    own = np.arange(EVENTS) % problem.actions if problem.costs.fields else None
    batch = noisy_stream(learner, EVENTS, seed, keys=KEYS, delay=30, labelled=0.9, baseline=own)
    which = random.choice(len(batch.feedback.row), 30, replace=False)
    others = (batch.feedback.label[which] + 1) % learner.problem.labels
    labels = np.where(random.random(30) < 0.3, NO_LABEL, others)
    return revised(batch, learner.problem.costs.matrix, which, labels, after=25)


def processed(name, shape="binary", seed=0):
    learner = build(name, shape)
    batch = messy_stream(learner, seed)
    learner.process(batch)
    return learner, batch


reference = cache(processed)
"""For tests that only read the learner and its decisions."""


def assert_same_decisions(one, other, where=slice(None)):
    for column in ("action", "probabilities", "belief", "risk", "expert"):
        np.testing.assert_array_equal(
            getattr(one.rows, column)[where], getattr(other.rows, column)[where], column
        )


def assert_valid(learner, batch):
    rows = batch.rows
    for distribution in (rows.probabilities, rows.belief, learner.expert_weights(0)[None]):
        assert (distribution >= 0).all()
        np.testing.assert_allclose(distribution.sum(axis=1), 1, atol=1e-6)
    assert ((rows.risk >= 0) & (rows.risk <= 1 + 1e-9)).all()
    drawn = map(drawn_action.py_func, rows.probabilities, rows.draw)
    assert rows.action.tolist() == list(drawn)
    assert set(rows.expert.tolist()) <= set(range(len(learner.experts)))
    assert len(learner.expert_weights(0)) == len(learner.experts)


def test_actions_are_drawn_from_valid_probabilities(name, shape):
    assert_valid(*reference(name, shape))


def test_scores_of_exactly_zero_and_one_are_valid(name, shape):
    learner = build(name, shape)
    batch = messy_stream(learner)
    batch.rows.scores[:] = np.eye(learner.problem.labels)[batch.rows.scores.argmax(axis=2)]
    learner.process(batch)
    assert_valid(learner, batch)


def test_inputs_are_left_alone(name):
    _, batch = reference(name)
    fresh = messy_stream(build(name))
    for column in ("slot", "time", "scores", "leaves", "context", "baseline", "draw"):
        np.testing.assert_array_equal(getattr(batch.rows, column), getattr(fresh.rows, column))
    np.testing.assert_equal((batch.steps, batch.feedback), (fresh.steps, fresh.feedback))


@settings(max_examples=3, derandomize=True, deadline=None)
@given(cuts=st.lists(st.integers(0, 500), min_size=5, max_size=40))
def test_batching_changes_nothing(name, cuts):
    whole_learner, whole = reference(name)
    learner = build(name)
    batch = messy_stream(learner)
    process_in_pieces(learner.process, batch, cuts)
    assert_same_decisions(batch, whole)
    np.testing.assert_equal(arrays_of(learner.state), arrays_of(whole_learner.state))


def test_one_step_at_a_time_changes_nothing(name, shape):
    learner = build(name, shape)
    batch = messy_stream(learner)
    process_in_pieces(learner.process, batch, range(len(batch.steps)))
    assert_same_decisions(batch, reference(name, shape)[1])


def test_a_key_learns_alone_and_in_any_slot(apart):
    learner = build(apart)
    batch = messy_stream(learner)
    own = batch.rows.slot == 1
    row_of_step = np.concatenate([np.arange(EVENTS), batch.feedback.row[::-1]])[batch.steps]
    batch.rows.slot[:] = 0
    process_steps(learner.process, batch, batch.steps[own[row_of_step]])
    assert_same_decisions(batch, reference(apart)[1], own)


def test_a_restored_learner_carries_on(name, shape):
    first, second = build(name, shape), build(name, shape)
    batch = messy_stream(first)
    process_steps(first.process, batch, batch.steps[:400])
    assert all(array.dtype.kind in "biuf" for array in first.state.initial.values())
    save_and_load(first.state, second.state)
    for part in first.parts:
        save_and_load(first.parts[part], second.parts[part])
    second.state.check(np.arange(KEYS))
    process_steps(second.process, batch, batch.steps[400:])
    assert_same_decisions(batch, reference(name, shape)[1])


def test_a_reset_slot_repeats_its_decisions(name):
    learner, _ = processed(name, seed=1)
    learner.reset(np.arange(KEYS))
    if name == SHARED:
        learner.forget_shared()
    batch = messy_stream(learner)
    learner.process(batch)
    assert_same_decisions(batch, reference(name)[1])


def test_a_label_changes_no_decision_before_it_arrives(name):
    learner = build(name)
    batch = messy_stream(learner)
    late = batch.feedback.time >= batch.rows.time[200]
    batch.feedback.label[late] = 0
    batch.feedback.previous[late] = NO_LABEL
    batch.feedback.costs[late] = learner.problem.costs.matrix[0]
    learner.process(batch)
    assert_same_decisions(batch, reference(name)[1], slice(201))


def test_silence_teaches_nothing(name):
    def decide_after(quiet_events, years):
        learner, _ = processed(name)
        learner.process(noisy_stream(learner, quiet_events, 1, keys=KEYS, labelled=0))
        batch = noisy_stream(learner, 50, 2, keys=KEYS, labelled=0)
        batch.rows.time[:] += 10**6 + years * 365 * 86_400_000
        learner.process(batch)
        return batch

    assert_same_decisions(decide_after(0, years=0), decide_after(500, years=3))


def test_labels_of_decisions_made_by_another_learner_do_no_harm(name):
    learner = build(name)
    batch = messy_stream(learner)
    process_steps(build("threshold").process, batch, batch.steps[:300])
    process_steps(learner.process, batch, batch.steps[300:])
    assert_valid(learner, batch)


def test_retracting_every_label_leaves_it_working(name):
    learner = build(name)
    batch = noisy_stream(learner, EVENTS, 0)
    batch = revised(batch, learner.problem.costs.matrix, np.arange(EVENTS), NO_LABEL, after=0)
    learner.process(batch)
    assert_valid(learner, batch)


@pytest.mark.parametrize("learns", sorted(set(LEARNERS) - {"threshold"}))
def test_late_labels_overrule_misleading_scores(learns):
    learner = build(learns)
    batch = noisy_stream(learner, 600 if learner.backtest_only else 20_000, 0, delay=50)
    batch.feedback.label[:] = 1
    batch.feedback.costs[:] = learner.problem.costs.matrix[1]
    learner.process(batch)
    assert batch.rows.baseline[-100:].mean() < 0.6
    assert batch.rows.action[-100:].mean() > 0.75


NOT_BANDITS = [one for one in LEARNERS if "full" in learner_class(one).feedback]


@pytest.mark.parametrize("starts", NOT_BANDITS)
def test_it_starts_as_the_user_s_baseline(starts):
    rows = reference(starts, "payments")[1].rows
    assert rows.action[:15].tolist() == [0, 1, 2] * 5


@pytest.mark.parametrize("decides", NOT_BANDITS)
def test_an_event_s_own_amount_decides_it(decides):
    learner = build(decides, "payments")
    learner.process(noisy_stream(learner, EVENTS, 0))
    scores, silence = np.full((200, 2, 2), 0.5), np.full(200, NO_LABEL)
    amounts = np.tile([[1e-3], [1e3]], (100, 1))
    batch = stream_batch(learner, scores, silence, amounts=amounts)
    learner.process(batch)
    allowed = batch.rows.action == 0
    assert allowed[::2].mean() > 0.9 > 0.1 > allowed[1::2].mean()


@pytest.mark.parametrize("bandit", sorted(set(LEARNERS) - set(NOT_BANDITS)))
def test_a_bandit_asks_for_the_range_of_costs_that_have_none(bandit):
    with pytest.raises(LearnerError, match=r"depend on amount.*cost_max"):
        build(bandit, "payments", cost_max=None)


@pytest.mark.parametrize(
    "learns", [one for one in LEARNERS if "chargeback" in learner_class(one).feedback]
)
def test_batching_changes_nothing_on_chargebacks(learns):
    def decide(cuts):
        problem = replace(build(learns).problem, feedback="chargeback")
        learner = build_learner(learns, problem, QUICK.get(learns, {}))
        batch = messy_stream(learner)
        process_in_pieces(learner.process, batch, cuts)
        return batch, arrays_of(learner.state)

    (whole, state), (pieces, other_state) = decide([]), decide(range(0, 600, 7))
    assert_same_decisions(whole, pieces)
    np.testing.assert_equal(state, other_state)


def hostile(test):
    """Under NUMBA_BOUNDSCHECK=1, which the suite sets, a stray index in a kernel fails these."""
    seeds = given(form=st.sampled_from(list(SHAPES)), seed=st.integers(0, 2**32))
    return pytest.mark.filterwarnings("ignore::RuntimeWarning")(
        settings(max_examples=12)(seeds(test))
    )


def short_stream(learner, seed):
    batch = noisy_stream(learner, 90, seed, delay=10)
    return revised(batch, learner.problem.costs.matrix, np.arange(0, 90, 9), 0, after=5)


def assert_refused_or_usable(learner, batch):
    try:
        learner.state.check(np.arange(1))
    except LearnerError:
        return
    learner.process(batch)
    assert_usable(learner, batch)


def assert_usable(learner, batch):
    """Whatever it believes, it names real actions and experts, and can be stored and shown."""
    assert set(batch.rows.action.tolist()) <= set(range(learner.problem.actions))
    assert set(batch.rows.expert.tolist()) <= set(range(len(learner.experts)))
    learner.state.check(np.arange(learner.state.slots))
    json.dumps([learner.describe(0), learner.expert_weights(0).tolist()])


# The refitted learners fit with scikit-learn, which is slow and checks its own input.
@pytest.fixture(
    params=[one for one in LEARNERS if not learner_class(one).backtest_only], scope="module"
)
def streaming(request):
    return request.param


@hostile
def test_hostile_scores_and_costs_stay_inside_the_arrays(streaming, form, seed):
    random = np.random.default_rng(seed)
    options = {"context": str(random.choice(["joint", "bins"]))} if streaming == "boltzmann" else {}
    scale = random.choice([1.0, 1e-300, 3e307])
    learner = build(streaming, form, scale * np.array(SHAPES[form][0]), **options)
    batch = short_stream(learner, seed)
    for array in (
        batch.rows.scores,
        batch.rows.belief,
        batch.feedback.costs,
        batch.feedback.weight,
    ):
        spoil(array, random, random.choice([0, 0.05, 1]))
    learner.process(batch)
    assert_usable(learner, batch)


@hostile
def test_hostile_values_saved_with_decisions_stay_inside_the_arrays(streaming, form, seed):
    random, learner = np.random.default_rng(seed), build(streaming, form)
    batch = short_stream(learner, seed)
    process_steps(learner.process, batch, batch.steps[:90])
    rows = batch.rows
    for array in (
        rows.leaves,
        rows.learned_at,
        rows.draw,
        rows.probabilities,
        *batch.decision_context.values(),
    ):
        spoil(array, random, random.choice([0, 0.5, 1]))
    process_steps(learner.process, batch, batch.steps[90:])
    assert_usable(learner, batch)


@hostile
def test_a_hostile_state_is_refused_or_stays_inside_the_arrays(streaming, form, seed):
    random = np.random.default_rng(seed)
    # A ring short enough to come round, so that its stored places are read.
    options = {"interval": 32} if streaming.startswith("ada-") else {}
    for name in build(streaming, form).state.initial:
        learner = build(streaming, form, **options)
        batch = short_stream(learner, seed)
        learner.process(batch)
        spoil(learner.state[name], random, random.choice([0.3, 1]))
        assert_refused_or_usable(learner, batch)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_state_at_its_lower_limits_stays_within_them(streaming):
    """Or a job could write a checkpoint that it refuses to load."""
    for name, (least, _) in build(streaming).state.limits.items():
        for value in (least, -1, 0):
            learner = build(streaming)
            batch = short_stream(learner, 0)
            learner.state[name][:] = np.array(value).astype(learner.state[name].dtype)
            assert_refused_or_usable(learner, batch)


def test_a_score_that_is_no_number_spares_the_other_keys(apart):
    learner = build(apart)
    batch = messy_stream(learner)
    spared = batch.rows.slot == 1
    batch.rows.scores[np.flatnonzero(~spared)[::7]] = np.nan
    learner.process(batch)
    assert_same_decisions(batch, reference(apart)[1], spared)

"""What `adaptive` promises about its decisions and its state, whatever it saves."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from learners.adaptive import bins, odds
from learners.adaptive.boundaries import decision_boundaries
from learners.adaptive.updates import ExpertBatch, blank_updates, plan_updates
from learners.batch import NO_LABEL
from learners.costs import CostModel
from learners.problem import LeafLayout, Problem, mean_scores
from learners.registry import build_learner
from learners.stream import stream_batch
from tests.support.adaptive import Run, binary_scores, cost_matrix
from tests.support.batches import noisy_stream, revised
from tests.support.drift import DRIFTING, Scenario, simulate
from tests.support.keyed_state import arrays_of, save_and_load

EQUAL = cost_matrix(1, 1)
STREAM = simulate(Scenario(), 6000, 0)
TIMID = binary_scores(STREAM.scores[:, 1] ** 4)


def adaptive(costs=EQUAL, models=1, leaves=None, **more):
    return build_learner("adaptive", Problem(CostModel(costs), models, leaves, **more))


def test_it_starts_as_the_static_threshold_and_says_when_it_departs():
    run = Run.of(STREAM, EQUAL, TIMID)
    rows, start = run.rows, slice(40)
    assert (rows.action[start] == rows.baseline[start]).all()
    assert (rows.belief[start] == mean_scores(TIMID)[start]).all()
    assert (rows.expert[start] == run.learner.experts.index("threshold")).all()
    assert rows.expert[-1] == run.learner.expert_weights(0).argmax() != 0
    described = json.loads(json.dumps(run.learner.describe(0), allow_nan=False))
    assert (described["labels_learned"], described["acts_as_threshold"]) == (6000, False)


def test_the_belief_is_nearer_the_truth_than_the_scores():
    belief, truth = Run.of(STREAM, EQUAL, TIMID).rows.belief, STREAM.scores
    assert abs(belief - truth)[3000:].mean() < 0.3 * abs(TIMID[:, 0] - truth)[3000:].mean()


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_the_scale_of_costs_changes_nothing(scale):
    costs = cost_matrix(1, 3)
    # A sum that every action pays, or earns, for a label is no reason to choose one.
    other = scale * (costs + np.array([[2], [-7]]))
    usual, scaled = (Run.of(STREAM, one, TIMID).rows.action for one in (costs, other))
    assert (usual == scaled).all()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    costs=arrays(
        float, st.tuples(st.integers(2, 4), st.integers(1, 5)), elements=st.integers(-3, 9)
    ),
    models=st.sampled_from([1, 2, 7]),
    seed=st.integers(0, 99),
)
def test_the_action_is_the_cheapest_under_the_belief(costs, models, seed):
    learner = adaptive(costs, models)
    batch = noisy_stream(learner, 600, seed, delay=5)
    learner.process(batch)
    expected = batch.rows.belief @ costs
    taken = expected[np.arange(600), batch.rows.action]
    np.testing.assert_allclose(taken, expected.min(axis=1), atol=1e-9)


def test_actions_between_the_cuts_leave_out_one_that_is_never_cheapest():
    boundaries = decision_boundaries(CostModel([[9, 0, 8, 1], [0, 9, 8, 1]]))
    assert boundaries.actions.tolist() == [1, 3, 0]
    np.testing.assert_allclose(boundaries.cuts, np.log([1 / 8, 8]))


def test_what_was_learned_outlasts_a_change_of_costs():
    costs, later = cost_matrix(1, 5), slice(300)
    changed = adaptive(costs)
    save_and_load(Run.of(STREAM, EQUAL, TIMID).learner.state, changed.state)
    silence = np.full(300, NO_LABEL)
    run = Run(costs, TIMID[later], STREAM.labels[later], reported=silence, learner=changed)
    assert run.ratio() < 0.7


@pytest.mark.parametrize("revision", [0, NO_LABEL])
def test_revising_a_burst_of_wrong_labels_undoes_it(revision):
    def revise(batch):
        return revised(batch, EQUAL, np.arange(300), revision, after=1000)

    scores, layout = binary_scores(np.full(300, 0.2)), LeafLayout(0, (2,) * 50)
    leaves = {"leaves": np.zeros((300, 50), int), "layout": layout}
    for edit, action in ((None, 1), (revise, 0)):
        learner = Run(EQUAL, scores, np.ones(300, int), edit=edit, **leaves).learner
        rows = Run(EQUAL, scores, np.full(300, NO_LABEL), learner=learner, **leaves).rows
        assert rows.action[0] == action
    assert rows.belief[0, 1] < 0.25


def test_a_correction_leaves_the_counts_as_if_the_label_had_been_right():
    def counts(labels, edit=None):
        scores = binary_scores(np.full(200, 0.3))
        return Run(EQUAL, scores, labels, edit=edit).learner.state["bins"]

    right = STREAM.labels[:200]
    wrong = np.where(np.arange(200) < 20, 1 - right, right)
    corrected = counts(wrong, lambda batch: revised(batch, EQUAL, np.arange(20), right[:20], 90))
    np.testing.assert_allclose(corrected, counts(right), atol=1e-9)


def test_the_boltzmann_experts_act_as_the_papers_energies_would():
    learner, scores = adaptive(), binary_scores(np.full(2000, 0.5))
    batch = stream_batch(learner, scores, (np.random.default_rng(0).random(2000) < 0.5).astype(int))
    shifts = np.zeros((2000, 1, len(bins.HALF_LIVES)))
    updates = plan_updates(batch, learner.state["learned"], blank_updates(batch))
    bins.process(ExpertBatch(updates, odds.score_inputs(scores), shifts), learner.state["bins"], 0)
    for expert, half_life in enumerate(bins.HALF_LIVES):
        energy = np.zeros(2)
        for row, label in enumerate(batch.feedback.label):
            assert (shifts[row, 0, expert] > 0) == energy.argmin()
            energy = 0.5 ** (1 / half_life) * (energy + EQUAL[label])


@pytest.mark.parametrize(("weight", "action"), [(1.0, 1), (5.0, 0)])
def test_a_label_counts_for_its_weight(weight, action):
    def weigh(batch):
        batch.feedback.weight[batch.feedback.label == 0] = weight
        return batch

    labels = (np.random.default_rng(0).random(4000) < 0.7).astype(int)
    scores = binary_scores(np.full(4000, 0.6 - 0.2 * action))
    run = Run(EQUAL, scores, labels, edit=weigh, learner=adaptive(feedback="selective"))
    assert np.mean(run.rows.action[2000:] == action) > 0.95


def test_enormous_weights_leave_the_state_finite():
    learner = adaptive(leaves=LeafLayout(0, (3, 4)), feedback="selective")
    batch = noisy_stream(learner, 2000, 0)
    batch.feedback.weight[::3] = 1e300
    learner.process(batch)
    state = arrays_of(learner.state)
    assert all(np.isfinite(part).all() for name, part in state.items() if name != "cohort_ends")


def test_events_without_leaves_neither_read_nor_teach_them():
    learner = adaptive(leaves=LeafLayout(0, (3, 4)))
    batch = noisy_stream(learner, 500, 0)
    batch.rows.has_leaves[:] = False
    learner.process(batch)
    assert not learner.state["leaves"].any()
    assert learner.state["tiles"].any()


@pytest.mark.parametrize(
    ("classes", "models", "leaves"), [(2, 3, 50), (2, 40, 2048), (5, 3, 65_536), (25, 3, 50)]
)
def test_a_key_stays_small_and_touches_no_other(classes, models, leaves):
    learner = adaptive(1 - np.eye(classes), models, LeafLayout(0, (leaves,) * 200))
    assert sum(part.nbytes for part in learner.state.initial.values()) <= 300_000 + 800 * classes
    batch = noisy_stream(learner, 100, 0)
    batch.rows.leaves[:] = np.random.default_rng(0).integers(leaves, size=(100, 200))
    batch.rows.slot[:] = 1
    learner.state.grow(3)
    learner.process(batch)
    assert learner.state["leaves"][1].any()
    for name, part in arrays_of(learner.state).items():
        assert (part[[0, 2]] == learner.state.initial[name]).all(), name


def test_the_stored_layout_is_that_which_users_have():
    learner = adaptive(models=3, leaves=LeafLayout(2, (50,) * 200))
    assert {name: (one.dtype.str, one.shape) for name, one in learner.state.initial.items()} == {
        "learned": ("<f8", ()),
        "bins": ("<f8", (24, 3, 3)),
        "scores": ("<f8", (2, 1, 6, 16)),
        "tiles": ("<f4", (4096, 4)),
        "leaves": ("<f4", (10_000, 4)),
        "stack": ("<f8", (1, 1, 17, 16)),
        "numbers": ("<f8", (3,)),
        "delays": ("<f8", (2, 3)),
        "books": ("<f8", (9, 2, 2, 21)),
        "cohort_ends": ("<f8", (5,)),
        "crowd": ("<f8", (2, 3)),
        "shares": ("<f8", (4, 16)),
        "has_own_baseline": ("<i8", ()),
        "risk_losses": ("<f8", (9, 2, 2, 5)),
        "risk_weights": ("<f8", (5,)),
        "risk_stage": ("<i8", ()),
    }
    assert {name: (one.base.str, one.shape) for name, one in learner.context_fields.items()} == {
        "number": ("<f8", ()),
        "gaps": ("<f4", (2,)),
        "votes": ("<u2", (16,)),
        "said": ("<i2", (1, 11)),
        "own_baseline": ("<u2", ()),
        "risks": ("<f4", (5,)),
    }


def test_a_thousand_keys_in_a_batch_learn_as_each_would_alone():
    stream = simulate(DRIFTING["drift"], 6000, 0)
    slots = np.where(np.arange(6000) % 2, 500, np.arange(6000) // 2 % 500 * 2 + 1)
    together = Run(EQUAL, TIMID, stream.labels, slots=slots).rows.belief[slots == 500]
    alone = Run(EQUAL, TIMID[slots == 500], stream.labels[slots == 500]).rows.belief
    assert (together == alone).all()


def test_counters_past_ten_billion_change_nothing():
    def carry_on(extra):
        learner = Run.of(STREAM, EQUAL, TIMID).learner
        for name in ("learned", "numbers", "cohort_ends"):
            learner.state[name][:] += extra
        learner.state["bins"][..., -1] += extra
        return Run(EQUAL, TIMID, 1 - STREAM.labels, learner=learner).rows.belief

    np.testing.assert_allclose(carry_on(2.0**34), carry_on(0), atol=1e-9)

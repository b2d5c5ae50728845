import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.batch import NO_LABEL
from learners.costs import CostModel
from learners.errors import LearnerError
from learners.guards.stack import GuardOptions, Guards
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch
from tests.support.batches import noisy_stream, process_in_pieces, process_steps, revised
from tests.support.hostile import spoil
from tests.support.keyed_state import arrays_of

ALLOW, BLOCK, REVIEW = range(3)
BINARY = Problem(CostModel(1 - np.eye(2)))
WITH_REVIEW = Problem(CostModel(np.array([[0, 4, 1], [4, 0, 1.0]])))
THREE_CLASSES = Problem(CostModel(1 - np.eye(3)))
HOUR = 3_600_000
quick = settings(max_examples=30, derandomize=True, deadline=None)
any_options = st.builds(
    GuardOptions,
    shadow=st.booleans(),
    allow_below=st.sampled_from([None, 0.1]),
    block_above=st.sampled_from([None, 0.95]),
    max_fpr=st.sampled_from([None, 0.05]),
    capacity_per_hour=st.sampled_from([{}, {REVIEW: 20}, {BLOCK: 0}, {ALLOW: 9, REVIEW: 9}]),
)


class Guarded:
    """A learner under guards, as the engine joins them."""

    def __init__(self, problem, options, learner="threshold", **learner_options):
        self.learner = build_learner(learner, problem, learner_options)
        self.guards = Guards(problem, options)
        self.names, self.proposed = [], []

    def ready(self, batch):
        for name, kind in self.guards.context_fields.items():
            batch.decision_context.setdefault(name, np.zeros(batch.events, kind))
        return batch

    def stream(self, positive, labels=None, **stream):
        positive = np.asarray(positive, float)
        labels = np.full(len(positive), NO_LABEL) if labels is None else labels
        scores = np.stack([1 - positive, positive], axis=-1)[:, None]
        return self.ready(stream_batch(self.learner, scores, labels, **stream))

    def process(self, batch):
        self.learner.process(batch)
        guard, proposed, *_ = self.guards.apply(batch)
        self.names += [self.guards.names[each] if each >= 0 else None for each in guard]
        self.proposed += proposed.tolist()
        return batch.rows.action


def drawing(options, seed=0):
    guarded = Guarded(WITH_REVIEW, options, "boltzmann", beta=0.2, warm_up=0)
    batch = guarded.ready(noisy_stream(guarded.learner, 300, seed, keys=2, delay=20, labelled=0.9))
    batch.rows.time[:] *= 40
    return guarded, revised(batch, WITH_REVIEW.costs.matrix, np.arange(0, 200, 9), 0, after=7)


def drifting_scores(events=100_000, seed=0):
    """Negatives score ever higher, so no fixed threshold holds a rate."""
    random = np.random.default_rng(seed)
    labels = (random.random(events) < 0.2).astype(np.int64)
    logits = random.normal(np.where(labels, 4, np.linspace(-1.5, 0.5, events)), 1.2)
    return 1 / (1 + np.exp(-logits)), labels


def test_without_guards_the_learner_stands():
    guarded, batch = drawing(GuardOptions())
    actions = guarded.process(batch)
    assert set(guarded.names) == {None}
    assert guarded.proposed == actions.tolist()
    assert not guarded.guards.context_fields


def test_poisoned_labels_cannot_move_the_hard_bounds():
    guarded = Guarded(BINARY, GuardOptions(allow_below=0.1, block_above=0.9), "boltzmann")
    batch = guarded.stream([0.05, 0.1, 0.9, 0.95] * 100, np.array([1, 1, 0, 0] * 100))
    assert guarded.process(batch)[-4::3].tolist() == [ALLOW, BLOCK]
    assert batch.rows.probabilities[-4::3].tolist() == [[1, 0], [0, 1]]
    assert set(guarded.names[::4]) == {None, "allow_below"}
    assert set(guarded.names[3::4]) == {None, "block_above"}
    assert set(guarded.names[1::4] + guarded.names[2::4]) == {None}


@quick
@given(any_options)
def test_shadow_acts_as_the_threshold_and_proposes_what_going_live_would_do(options):
    shadow, batch = drawing(GuardOptions(**vars(options) | {"shadow": True}))
    live, live_batch = drawing(GuardOptions(**vars(options) | {"shadow": False}))
    np.testing.assert_array_equal(shadow.process(batch), batch.rows.baseline)
    assert shadow.proposed == live.process(live_batch).tolist()
    assert "shadow" in shadow.names


def test_hard_bounds_come_before_every_other_guard():
    options = GuardOptions(True, 0.0, 0.2, max_fpr=1e-6, capacity_per_hour={BLOCK: 0})
    guarded = Guarded(BINARY, options)
    assert guarded.process(guarded.stream([0.3, 0.1])).tolist() == [BLOCK, ALLOW]
    assert guarded.names == ["block_above", None]


def test_overflow_respects_the_ceiling_unless_no_other_action_is_open():
    for limits, overflow in (({REVIEW: 1}, ALLOW), ({REVIEW: 1, ALLOW: 0}, BLOCK)):
        guarded = Guarded(WITH_REVIEW, GuardOptions(max_fpr=0.001, capacity_per_hour=limits))
        assert guarded.process(guarded.stream([0.8, 0.7])).tolist() == [REVIEW, overflow]
        assert guarded.names == ["ceiling", "capacity"]


def test_overflow_takes_the_next_cheapest_action_until_the_hour_has_passed():
    guarded = Guarded(WITH_REVIEW, GuardOptions(capacity_per_hour={REVIEW: 1}))
    times = np.array([0, 1, HOUR, HOUR + 60_000])
    batch = guarded.stream([0.5, 0.4, 0.6, 0.5], times=times)
    assert guarded.process(batch).tolist() == [REVIEW, ALLOW, BLOCK, REVIEW]


@quick
@given(
    st.lists(st.sampled_from([0, 999, 59_000, 600_000, HOUR, 10**12]), min_size=1, max_size=200),
    st.integers(0, 5),
    st.integers(-(10**12), 10**12),
)
def test_capacity_holds_in_every_sliding_hour_and_is_used(gaps, limit, start):
    guarded = Guarded(WITH_REVIEW, GuardOptions(capacity_per_hour={REVIEW: limit}))
    times, slots = start + np.cumsum(gaps), np.arange(len(gaps)) % 2
    reviewed = (
        guarded.process(guarded.stream([0.5] * len(gaps), times=times, slots=slots)) == REVIEW
    )
    for event, time in enumerate(times):
        ages = time - times[: event + 1][(reviewed & (slots == slots[event]))[: event + 1]]
        assert (ages <= HOUR).sum() <= limit
        assert reviewed[event] or (ages <= HOUR + 60_000).sum() >= limit


@quick
@given(any_options, st.integers(0, 99))
def test_the_baseline_passes_the_same_guards_as_a_learner_that_follows_it(options, seed):
    guarded = Guarded(WITH_REVIEW, options)
    batch = guarded.ready(noisy_stream(guarded.learner, 300, seed, keys=2, delay=20))
    guarded.learner.process(batch)
    result = guarded.guards.apply(batch)
    np.testing.assert_array_equal(batch.rows.action, batch.rows.baseline)
    np.testing.assert_array_equal(result.proposed, result.proposed_baseline)


@pytest.mark.parametrize("setting", ["capacity_per_hour", "shared_capacity_per_hour"])
@pytest.mark.parametrize("gap", [7_200, 0])
def test_places_go_to_the_events_where_they_save_most(setting, gap):
    """Ten times as many ask as there are places: evenly, or in a batch every hour."""
    costs = CostModel(np.zeros((2, 3)), {"amount": [[0, 1, 0], [1, 0, 0]]})
    guarded, order = (
        Guarded(Problem(costs), GuardOptions(**{setting: {REVIEW: 50}})),
        np.arange(5000),
    )
    amounts = np.random.default_rng(0).lognormal(3, 1.2, (5000, 1))
    times = order // 500 * (HOUR + 61_000) + order % 500 * gap
    reviewed = guarded.process(guarded.stream([0.5] * 5000, times=times, amounts=amounts)) == REVIEW
    by_hour = amounts.reshape(10, 500)
    assert 400 < reviewed.sum() <= 510
    assert (
        amounts[reviewed].sum() > 0.6 * np.sort(by_hour)[:, -50:].sum() > 2 * by_hour[:, :50].sum()
    )


def test_a_shared_capacity_counts_all_keys_and_holds_beside_their_own():
    options = GuardOptions(capacity_per_hour={REVIEW: 2}, shared_capacity_per_hour={REVIEW: 3})
    guarded = Guarded(WITH_REVIEW, options)
    batch = guarded.stream([0.5] * 6, slots=np.array([0, 0, 0, 1, 1, 2]))
    assert (guarded.process(batch) == REVIEW).tolist() == [True, True, False, True, False, False]


@quick
@given(any_options, st.integers(0, 99), st.lists(st.integers(0, 550), max_size=20))
def test_batching_changes_nothing(options, seed, cuts):
    (whole, expected), (pieces, batch) = drawing(options, seed), drawing(options, seed)
    whole.process(expected)
    process_in_pieces(pieces.process, batch, cuts)
    np.testing.assert_equal(batch.rows, expected.rows)
    assert (pieces.names, pieces.proposed) == (whole.names, whole.proposed)


@quick
@given(any_options, st.integers(0, 299))
def test_probabilities_are_those_of_the_guarded_action(options, event):
    actions = []
    for draw in (np.arange(20) + 0.5) / 20:
        guarded, batch = drawing(options)
        batch.rows.draw[event] = draw
        actions.append(guarded.process(batch)[event])
    shares = np.bincount(actions, minlength=3) / 20
    np.testing.assert_allclose(batch.rows.probabilities[event], shares, atol=0.1)
    np.testing.assert_allclose(batch.rows.probabilities.sum(axis=1), 1)
    assert (batch.rows.probabilities[np.arange(300), batch.rows.action] > 0).all()


@pytest.mark.parametrize("ceiling", [0.002, 0.02])
@pytest.mark.parametrize("labels_are", ["prompt", "late", "missing", "audited", "corrected"])
def test_the_ceiling_holds_under_drift_without_wasting_it(ceiling, labels_are):
    positive, labels = drifting_scores()
    guarded, times = Guarded(BINARY, GuardOptions(max_fpr=ceiling)), 1000 * np.arange(len(labels))
    chance = {"missing": 0.5, "audited": np.where(positive > 0.5, 1, 0.05)}.get(labels_are, 1)
    known = np.random.default_rng(1).random(len(labels)) < chance
    delay = 3_000_000 if labels_are == "late" else 0
    batch = guarded.stream(positive, np.where(known, labels, NO_LABEL), label_times=times + delay)
    if labels_are == "audited":
        batch.feedback.weight[:] = 1 / chance[known]
    if labels_are == "corrected":
        wrong = np.arange(0, len(labels), 20)
        batch.feedback.label[wrong] ^= 1
        batch = revised(batch, BINARY.costs.matrix, wrong, labels[wrong], after=50)
    blocked = guarded.process(batch)
    assert (
        0.6 * ceiling
        < blocked[(labels == 0) & (known | (labels_are == "audited"))].mean()
        <= 1.1 * ceiling
    )
    # The rate on the unlabelled half follows only to within sampling error.
    allowed = ceiling * (labels == 0).sum()
    assert blocked[labels == 0].sum() <= allowed + 3 * allowed**0.5


def test_a_high_ceiling_is_not_wasted_when_bad_spells_outrun_the_labels():
    random = np.random.default_rng(0)
    labels = (random.random(200_000) < 0.2).astype(np.int64)
    spells = np.repeat(random.normal(0, 0.7, 200), 1000)
    positive = 1 / (1 + np.exp(-random.normal(2 * labels + spells, 1)))
    guarded = Guarded(BINARY, GuardOptions(max_fpr=0.05))
    batch = guarded.stream(positive, labels, label_times=1000 * (np.arange(len(labels)) + 500))
    assert 0.043 < guarded.process(batch)[labels == 0].mean() <= 0.05


def test_with_more_classes_the_ceiling_covers_every_action_but_the_first():
    guarded = Guarded(THREE_CLASSES, GuardOptions(max_fpr=0.01))
    batch = guarded.ready(noisy_stream(guarded.learner, 40_000, 0, delay=50))
    process_steps(guarded.process, batch, batch.steps[:39_000])
    labels = batch.feedback.label[np.argsort(batch.feedback.row)][:19_000]
    unguarded = batch.rows.scores[:19_000].mean(axis=1).argmax(axis=1)
    assert (unguarded[labels == 0] > 0).mean() > 0.05
    assert 0.006 < (batch.rows.action[:19_000][labels == 0] > 0).mean() <= 0.01


def test_with_more_classes_a_hard_bound_blocks_as_the_likeliest_class():
    guarded = Guarded(THREE_CLASSES, GuardOptions(block_above=0.5))
    scores = np.array([[0.45, 0.4, 0.15], [0.45, 0.15, 0.4], [0.55, 0.05, 0.4]])[:, None]
    batch = stream_batch(guarded.learner, scores, np.full(3, NO_LABEL))
    assert guarded.process(batch).tolist() == [1, 2, 0]
    assert guarded.names == ["block_above", "block_above", None]


def test_each_key_has_its_own_ceiling():
    positive, labels = drifting_scores()
    slots = np.arange(len(labels)) % 2
    guarded = Guarded(BINARY, GuardOptions(max_fpr=0.01))
    batch = guarded.stream(np.where(slots, positive, 0.1 + 0.6 * labels), labels, slots=slots)
    actions = guarded.process(batch)
    assert 0.006 < actions[(slots == 1) & (labels == 0)].mean() <= 0.011
    np.testing.assert_array_equal(actions[1000::2], labels[1000::2])


def test_false_positives_of_a_hard_bound_use_up_the_allowance():
    positive, labels = drifting_scores()
    positive[::150] = 1.0
    guarded = Guarded(BINARY, GuardOptions(block_above=0.9999, max_fpr=0.01))
    assert guarded.process(guarded.stream(positive, labels))[labels == 0].mean() <= 0.0105


def test_a_ceiling_ignores_decisions_made_while_it_was_off():
    guarded = Guarded(BINARY, GuardOptions(max_fpr=0.01))
    batch = guarded.stream([0.99] * 50, np.zeros(50, np.int64), label_times=np.full(50, HOUR))
    process_steps(Guarded(BINARY, GuardOptions()).process, batch, batch.steps[:50])
    process_steps(guarded.process, batch, batch.steps[50:])
    assert not any(array.any() for array in arrays_of(guarded.guards.state).values())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@quick
@given(options=any_options, seed=st.integers(0, 1000))
def test_hostile_beliefs_and_state_still_give_actions_within_capacity(options, seed):
    guarded, batch = drawing(options)
    random, state = np.random.default_rng(seed), guarded.guards.state
    guarded.learner.process(batch)
    state.grow(2)
    for array in (batch.rows.belief, batch.rows.scores, batch.feedback.weight):
        spoil(array, random)
    for name in state.initial.keys() - {*state.limits, "capacity_used", "baseline_capacity_used"}:
        spoil(state[name], random)
    proposed = guarded.guards.apply(batch).proposed
    assert {*proposed, *batch.rows.action} <= {ALLOW, BLOCK, REVIEW}
    if options.capacity_per_hour == {BLOCK: 0} and options.block_above is None:
        assert BLOCK not in proposed


def test_a_stored_minute_that_would_overflow_is_refused():
    state = Guards(BINARY, GuardOptions(capacity_per_hour={BLOCK: 5})).state
    state.grow(2)
    state["capacity_minute"][1] = 2**63 - 1
    state.check(np.array([0]))
    with pytest.raises(LearnerError, match="'capacity_minute' holds 9223372036854775807"):
        state.check(np.array([0, 1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (GuardOptions(allow_below=0.6, block_above=0.4), "must not exceed"),
        (GuardOptions(capacity_per_hour={ALLOW: 5, BLOCK: 5}), "leave one free"),
    ],
)
def test_impossible_guards_are_refused(options, message):
    with pytest.raises(LearnerError, match=message):
        Guards(BINARY, options)

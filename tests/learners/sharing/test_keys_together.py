"""What keys gain by learning together, and what they cannot do to each other."""

from dataclasses import replace

import numpy as np
import pytest

from learners.batch import NO_LABEL
from learners.registry import build_learner
from learners.sharing import own
from learners.stream import stream_batch
from tests.support.adaptive import RATIOS, Run, binary_scores, cost_matrix
from tests.support.batches import process_in_pieces, revised
from tests.support.drift import DRIFTING, LITTLE_TO_GAIN, simulate
from tests.support.keyed_streams import compromised, drifted


def test_one_key_decides_exactly_as_without_sharing():
    stream = drifted(0, keys=1, events=5000)
    together, apart = stream.run(), stream.run(shared=False)
    assert together.ratio() < 0.9
    for column in ("action", "risk", "belief", "expert"):
        np.testing.assert_array_equal(getattr(together.rows, column), getattr(apart.rows, column))
    assert together.learner.describe(0)["own_learner"] is None


def test_many_small_keys_save_as_much_as_one():
    stream = drifted(0, keys=1000, events=20_000)
    one = replace(stream, keys=stream.keys * 0).run().ratio()
    assert stream.run().ratio() < 1.03 * one < 0.6
    assert stream.run(shared=False).ratio() > 0.97


def test_a_key_benefits_from_its_first_event():
    stream = drifted(0, keys=1, events=12_000)
    newcomers = np.arange(12_000) >= 11_000
    keys = np.where(newcomers, np.arange(12_000) - 10_999, 0)
    assert replace(stream, keys=keys).run().ratio(newcomers) < 0.6


def test_keys_that_turn_bad_are_found_from_their_own_labels():
    stream = compromised(0, days=120)
    assert stream.labels.mean() < 0.01
    run = stream.run((1, 5))
    assert run.ratio() <= 0.65
    assert not len(run.learner.own.held())
    assert stream.run((5, 1)).ratio() <= 1.02


@pytest.mark.parametrize("opposite", ["labels", "leaves"])
@pytest.mark.parametrize(("keys", "events"), [(2, 10_000), (20, 30_000)])
def test_keys_with_opposite_truths_lose_little(opposite, keys, events):
    stream = drifted(0, keys=keys, events=events, opposite=opposite)
    apart = stream.run(shared=False).ratio()
    assert stream.run().ratio() <= 1.05 * apart < 1


def test_one_key_of_twenty_with_flipped_labels_costs_the_others_little():
    stream = drifted(0)
    others, flipped = stream.keys != 0, stream.flipped(0).run()
    assert flipped.ratio(others) <= 1.05 * stream.run().ratio(others)
    shared = [flipped.learner.describe(key)["labels_shared"] for key in range(20)]
    assert shared[0] < 0.2 * min(shared[1:])


def test_a_flood_of_flipped_labels_leaves_the_others_better_off_than_apart():
    stream = drifted(0)
    stream = replace(stream, keys=stream.keys * (np.arange(len(stream.keys)) % 4 == 0))
    others, flood = stream.keys != 0, stream.flipped(0)
    assert flood.run().ratio(others) < flood.run(shared=False).ratio(others)


@pytest.mark.parametrize("name", LITTLE_TO_GAIN)
def test_little_is_lost_where_there_is_little_to_gain(name):
    stream = simulate(LITTLE_TO_GAIN[name], 12_000, 0)
    for costs, keys in zip(RATIOS, (3, 300, 30), strict=True):
        slots = np.random.default_rng(0).integers(keys, size=12_000)
        assert Run.of(stream, cost_matrix(*costs), slots=slots, shared=True).ratio() <= 1.03


def test_a_key_with_another_class_among_five_is_corrected():
    stream = simulate(DRIFTING["drift, five classes"], 10_000, 0)
    slots = np.random.default_rng(0).integers(400, size=10_000)
    labels = np.where(slots < 20, 3, stream.labels)
    stream = replace(stream, labels=labels, reported=labels)
    assert Run.of(stream, 1 - np.eye(5), slots=slots, shared=True).ratio(slots < 20) < 0.5


def test_retracted_labels_leave_the_shared_counts_also_where_some_were_withheld():
    random, costs = np.random.default_rng(0), cost_matrix(1, 1)
    slots, scores = random.integers(5, size=1500), binary_scores(np.full(1500, 0.02))

    def retract(batch):
        return revised(batch, costs, np.arange(1500), NO_LABEL, after=3000)

    labels = (slots == 0).astype(int)
    learner = Run(costs, scores, labels, slots=slots, shared=True, edit=retract).learner
    assert learner.describe(0)["labels_shared"] < 100
    np.testing.assert_allclose(learner.model.state["bins"][0, :, :, :2], 0, atol=1e-6)


def test_a_learner_of_its_own_is_taken_back_unless_it_helps_whatever_the_batches(monkeypatch):
    monkeypatch.setattr(own, "REVIEW_EVERY", 2000)
    monkeypatch.setattr(own, "_TRIAL_REVIEWS", 2)
    stream = drifted(0, keys=400, events=12_000)
    # Key 0 is busy at first, and then rare.
    keys = np.where((np.arange(12_000) < 2000) & (stream.keys < 8), 0, stream.keys)
    early = replace(
        stream, keys=keys, reported=np.where(np.arange(12_000) < 2000, stream.labels, -1)
    )
    assert early.run().learner.describe(0)["own_learner"] is not None
    whole = replace(stream, keys=keys).run()
    assert whole.learner.describe(0)["own_learner"] is None

    learner = build_learner("adaptive", whole.learner.problem)
    more = {"times": stream.times, "label_times": stream.label_times, "leaves": stream.leaves}
    batch = stream_batch(learner, stream.scores, stream.labels, slots=keys, **more)
    process_in_pieces(learner.process, batch, range(1, 24_000, 1777))
    np.testing.assert_array_equal(batch.rows.risk, whole.rows.risk)

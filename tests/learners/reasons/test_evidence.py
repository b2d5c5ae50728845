"""The labels behind a condition, as read from a saved ledger, and the shifts that it is fit to."""

import numpy as np
import pytest

from learners.engine.decision_log import DecisionLog
from learners.reasons import evidence
from learners.reasons.learned import logit
from learners.reasons.shifts import KeyCopy, key_state
from tests.support.reasons import Feed, payment_models, payments, setup_with


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return payment_models(tmp_path_factory.mktemp("models"))


def saved_evidence(engine, slot=0):
    saved, logs = engine.snapshot(), engine.logs
    entries = evidence.saved_entries(logs["journal"], saved.ledger.queues["journal"], engine.config)
    log = DecisionLog(logs["records"], logs["names"], saved.schemas)
    return evidence.read_evidence(entries, log, engine.config, slot, engine.keys.first_record(slot))


def test_only_a_keys_present_labels_count(models):
    feed, (features, labels) = Feed(setup_with(models)), payments(1, 60)
    feed.decide(features, keys=["a", "b"] * 30)
    feed.label(range(50), labels[:50])
    feed.engine.snapshot()
    feed.label([0, 2], [1 - labels[0], -1])
    found, kept = saved_evidence(feed.engine), [0, *range(4, 50, 2)]
    assert found.labels.tolist() == [1 - labels[0], *labels[kept[1:]]]
    assert (found.leaves == feed.setup.scorer.score(features[kept])[1]).all()
    feed.engine.reset_key(0)
    assert [len(saved_evidence(feed.engine, slot).labels) for slot in (0, 1)] == [0, 25]


def test_the_newest_are_kept(models, monkeypatch):
    monkeypatch.setattr(evidence, "MOST_LABELS", 30)
    monkeypatch.setattr(evidence, "_BLOCK", 7)
    feed, (features, labels) = Feed(setup_with(models)), payments(1, 100)
    feed.run(features, labels)
    assert saved_evidence(feed.engine).labels.tolist() == labels[-30:].tolist()


def test_audited_labels_stand_for_the_unlabelled(models):
    feed = Feed(setup_with(models, feedback_kind="selective", feedback_audit=0.25))
    weights = feed.run(*payments(1, 200)).table["weight"]
    assert set(weights) == {0, 1, 4}
    assert saved_evidence(feed.engine).weights.tolist() == weights[weights > 0].tolist()


def test_positives_wait_until_silence_has_become_a_label(models):
    feed = Feed(setup_with(models, ledger_assume_label="0", ledger_assume_after="50s"))
    features, labels = payments(1, 100)
    feed.decide(features[:40])
    feed.label(np.flatnonzero(labels[:40]), labels[:40][labels[:40] > 0])
    assert not len(saved_evidence(feed.engine).labels)
    feed.decide(features[40:70])
    found = saved_evidence(feed.engine).labels
    assert 10 < len(found) < 30
    assert found.tolist() == labels[: len(found)].tolist()


@pytest.mark.parametrize(("classes", "cells"), [(2, None), (2, 100), (3, None)])
def test_leaf_shifts_are_what_the_learner_loses_without_its_leaves(
    tmp_path, monkeypatch, classes, cells
):
    if cells:
        monkeypatch.setattr("learners.adaptive.member.STATE_BYTES", 0)
        monkeypatch.setattr("learners.adaptive.member._FEWEST_CELLS", cells)
    feed = Feed(setup_with(payment_models(tmp_path, classes)))
    feed.run(*payments(1, 3000, drift=True, classes=classes))
    state = key_state(feed.engine.policy.learner, 0)
    whole = KeyCopy(feed.engine.config, state)
    bare = KeyCopy(feed.engine.config, state | {"shared:leaves": state["shared:leaves"] * 0})
    assert not whole.gate_is_shut
    for row in payments(2, 5)[0]:
        event = feed.events(row[None])
        added = whole.leaf_shifts(event.scores.leaves)[0]
        with_leaves, without = whole.belief(event), bare.belief(event)
        if classes == 2:
            assert logit(with_leaves[1]) - logit(without[1]) == pytest.approx(added[0], abs=0.02)
        else:
            # Beliefs are normalised, so only one total of the heads' chances fits both.
            totals = np.linspace(0.2, 3, 5000)[:, None]
            moved = 1 / (1 + np.exp(-logit(without * totals) - added))
            errors = abs(moved / moved.sum(axis=1, keepdims=True) - with_leaves).max(axis=1)
            assert errors.min() < 0.003

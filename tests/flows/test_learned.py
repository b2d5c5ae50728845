"""The backtest's list of what was learned."""

import json

import numpy as np
import pytest

from flows.backtest.learned import LearnedCollector
from flows.report import tables
from tests.support.reasons import Feed, meets, payment_models, payments, planted, setup_with


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return payment_models(tmp_path_factory.mktemp("models"))


def learned(setup, features, labels, keys=None, most=100_000):
    feed, collector = Feed(setup), LearnedCollector(setup, most)
    feed.run(features, labels, keys, collector.add)
    return json.loads(json.dumps(collector.finish([feed.engine])))


@pytest.mark.parametrize(("seed", "classes"), [(1, 2), (2, 2), (3, 2), (1, 3)])
def test_a_planted_drift_comes_first_and_all_counts_are_true(tmp_path, seed, classes):
    setup = setup_with(payment_models(tmp_path, classes))
    features, labels = payments(seed, 6000, drift=True, classes=classes)
    (key,) = learned(setup, features, labels, most=4500)["keys"]
    features, labels = features[-4500:], labels[-4500:]
    first = key["conditions"][0]
    assert (meets(first["condition"], features) == planted(features)).all(), key
    # More of the last label is also less of the first.
    assert (first["label"], first["shift"] > 0) in ((str(classes - 1), True), ("0", False))
    scores = setup.scorer.score(features)[0][:, 0]
    for found in key["conditions"]:
        rows, label = meets(found["condition"], features), int(found["label"])
        assert (found["labels"], found["positives"]) == (rows.sum(), (labels[rows] == label).sum())
        assert found["expected"] == pytest.approx(scores[rows, label].mean())
        assert found["condition"].count(" and ") < 3
        if recent := found["recent"]:
            assert recent["positives"] == (labels[rows][-200:] == label).sum()


def test_keys_are_told_apart_and_conditions_stay_text(models):
    drifting, steady = payments(1, 4000, drift=True), payments(2, 100)
    both = map(np.concatenate, zip(drifting, steady, strict=True))
    keys = ["<i>a"] * 4000 + ["b"] * 100
    both, apart = list(both), setup_with(models, decisions_sharing="none")
    (together,) = learned(setup_with(models), *both, keys=keys)["keys"]
    assert (together["shared"], together["labels"]) == (True, 4100)
    found = learned(apart, *both, keys=keys)
    busy, quiet = found["keys"]
    assert (busy["key"], busy["labels"], quiet["conditions"]) == ("<i>a", 4000, [])
    assert busy["explained"] > 0.5
    assert "the gate is shut" in quiet["note"]
    shown = tables.learned(busy, by_label=False)
    assert "distance &lt;= 1,125 and new_card = 1" in shown


def test_what_cannot_be_shown_is_said(models):
    other = learned(setup_with(models, learner_name="boltzmann"), *payments(1, 10))
    assert "boltzmann does not learn from features" in other["note"]
    assert "carry their scores" in LearnedCollector(setup_with(None)).finish([])["note"]
    assert "no row has" in LearnedCollector(setup_with(models)).finish([])["note"]

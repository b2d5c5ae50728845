"""Reasons through the library: `Engine.explain`, and a backtest's summary and report."""

import json
from dataclasses import asdict

import numpy as np
import pytest

import boltzflow
from tests.support.reasons import NAMES, meets, payment_models, payment_table, payments, planted

FEATURES, LABELS = payments(1, 4000, drift=True)
EVENT = dict(zip(NAMES, [0.5, 500, "food", 1, None], strict=True))
PLANTED = "distance <= 1,125 and new_card = 1"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return payment_models(tmp_path_factory.mktemp("models"))


def taught(models, **options):
    engine = boltzflow.Engine(models, **options)
    table = payment_table(FEATURES, LABELS, price=np.ones(len(LABELS)))
    for start in range(0, len(table), 200):
        engine.decide_many(table.slice(start, 200))
        engine.learn_many(table.slice(start, 200))
    return engine


@pytest.mark.parametrize("options", [{}, {"fn_cost": "price"}], ids=str)
def test_reasons_name_the_drift_and_change_no_decision(models, options):
    engine, twin = taught(models, **options), taught(models, **options)
    reasons = engine.explain(EVENT)
    first, rows = reasons.learned.conditions[0], planted(FEATURES)
    assert (meets(first.text, FEATURES) == rows).all()
    assert (first.counts.labels, first.counts.positives) == (rows.sum(), LABELS[rows].sum())
    for said in (PLANTED, "shop = food", "age is missing"):
        assert said in str(reasons)
    assert json.dumps(asdict(reasons), allow_nan=False)

    assert engine.counts() == twin.counts()
    own, other = (one.decide("x", EVENT, fields={"price": 1}) for one in (engine, twin))
    assert own.risk == other.risk == pytest.approx(reasons.learned.chance, abs=0.03)
    assert own.scores == [pytest.approx(reasons.score, abs=1e-5)]


def test_a_new_key_has_the_reasons_of_the_shared_model(models):
    engine = taught(models)
    learned = engine.explain(EVENT, key="new").learned
    assert PLANTED in learned.conditions[0].text
    assert engine.decide("x", EVENT, key="new").risk == pytest.approx(learned.chance, abs=0.03)


def test_what_cannot_be_explained_is_said(models):
    assert "no event of the key b" in str(boltzflow.Engine(models).explain(EVENT, key="b"))
    other = boltzflow.Engine(models, learner="boltzmann").explain(EVENT)
    assert (other.learned, len(other.contributions)) == (None, 5)
    with pytest.raises(boltzflow.InputError, match="2 features, but the models need 5"):
        boltzflow.Engine(models).explain([1, 2])
    with pytest.raises(boltzflow.InputError, match="need the models"):
        boltzflow.Engine().explain([1, 2])


def test_a_warm_start_has_weights_but_no_labels_to_count(models, tmp_path):
    taught(models).save(tmp_path / "saved")
    reasons = boltzflow.Engine(models, warm_start=tmp_path / "saved").explain(EVENT)
    assert reasons.learned.remainder > 1
    assert "too few labelled decisions" in str(reasons)


def test_a_backtest_lists_the_drift_first(models):
    result = boltzflow.backtest(payment_table(FEATURES, LABELS), models=models, label_delay="1m")
    assert result.summary["learned"]["keys"][0]["conditions"][0]["condition"] == PLANTED
    assert "and new_card = 1" in result._repr_html_()

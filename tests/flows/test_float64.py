"""Features that float32 does not hold, from each way in to the models' scores."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import boltzflow
from flows.codecs.decoding import Decoder
from producers.messages import formats
from producers.messages.building import MessageBuilder
from producers.messages.formats import BinaryHeader, binary_event
from tests.support.engine import setup_from
from tests.support.models import saved, trained

STEPS = np.arange(60)
FRAME = pd.DataFrame({"account": 2**40 + STEPS % 6, "amount": 1_234_567 + STEPS // 6 / 100})
ROWS, LABELS = FRAME.to_numpy(), 1 * ((STEPS % 6 > 3) | (STEPS > 35))
BOOSTER = trained(FRAME, LABELS, min_data_in_bin=1)
EXPECTED = BOOSTER.predict(ROWS, num_threads=1)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    assert abs(BOOSTER.predict(ROWS.astype(np.float32)) - EXPECTED).max() > 0.1
    return saved(tmp_path_factory.mktemp("models"), m=BOOSTER)


@pytest.fixture(scope="module")
def setup(models):
    return setup_from(models={"path": str(models)}, costs={"false_negative": "amount"})


def built(features):
    return MessageBuilder(1).event("e", features, None, "k", 0, None).value


def forms_of(row):
    named = dict(zip(FRAME, row.tolist(), strict=True))
    texts = (json.dumps({"id": "e", "features": one}).encode() for one in (row.tolist(), named))
    return [built(row), built(row.tolist()), built(named), *texts]


def decoded(setup, messages):
    events, rejections = Decoder(setup).events(messages, lambda row: 0)
    assert not rejections
    return events


@settings(max_examples=60)
@given(arrays(np.float64, 2, elements=st.floats(-1e300, 1e300) | st.floats(width=32)))
def test_every_form_keeps_every_bit_and_the_earlier_rules_round(setup, row):
    with np.errstate(over="ignore"):
        rounded = row.astype(np.float32)
    forms = forms_of(row)
    for messages in (forms, forms[:2]):
        mixed = decoded(setup, [built(rounded), *messages]).features
        np.testing.assert_array_equal(mixed, [rounded, *[row] * len(messages)])
        earlier = decoded(setup.under_rules(2), messages).features
        np.testing.assert_array_equal(earlier, [rounded] * len(messages))
    np.testing.assert_array_equal(np.frombuffer(forms[0][-8:], "<f4"), rounded)


@pytest.mark.parametrize("amount", [12.34, 0.125, 1_234_567.25, 1_234_567.01, 123_456_792])
def test_an_amount_is_as_it_was_written(setup, amount):
    messages = forms_of(np.array([0, amount]))
    assert decoded(setup, messages).amounts.ravel().tolist() == [amount] * 5
    earlier = decoded(setup.under_rules(2), messages).amounts
    assert (earlier == float(str(np.float32(amount)))).all()


def test_a_float32_amount_is_the_same_in_any_batch(setup):
    narrow = built(np.float32([0, 12.34]))
    for messages in ([narrow], [narrow, *forms_of(ROWS[1])]):
        assert decoded(setup, messages).amounts[0] == [12.34]


@pytest.mark.parametrize("exact", [bytes(11), b"\2" + bytes(11), b"\xff" * 12])
def test_a_damaged_float64_spoils_only_its_own_event(setup, exact):
    messages = [built(ROWS[1]), binary_event(BinaryHeader("bad", float64=exact), bytes(8))]
    events, rejections = Decoder(setup).events(messages, lambda row: 0)
    assert list(rejections) == [1]
    assert "its float64" in rejections[1].reason
    assert events.features[0].tolist() == ROWS[1].tolist()


def test_a_row_with_too_many_such_values_is_rounded_and_that_is_said(caplog):
    formats._warn_of_rounding.cache_clear()
    assert b"float64" in built(np.full(4000, 0.1))
    assert not caplog.messages
    assert built(np.full(5000, 0.1)) == built(np.full(5000, 0.1, np.float32))
    assert "rounded to float32" in caplog.text


def test_the_library_scores_as_lightgbm_and_exports_what_it_was_given(tmp_path, models):
    engine = boltzflow.Engine(models, keep_features=True)
    for rows in (ROWS, FRAME.to_dict("records"), [FRAME[at : at + 1] for at in STEPS]):
        scores = [engine.decide(at, row).scores[0] for at, row in enumerate(rows)]
        assert scores == pytest.approx(EXPECTED, abs=1e-12)
    made = engine.decide_many(FRAME.assign(id=STEPS))
    assert np.ravel(made["scores"].to_pylist()) == pytest.approx(EXPECTED, abs=1e-12)
    reasons = engine.explain(ROWS[-1])
    assert reasons.score == pytest.approx(EXPECTED[-1], abs=1e-12)
    assert {one.value for one in reasons.contributions} == set(ROWS[-1])
    engine.learn_many(pd.DataFrame({"id": STEPS, "label": LABELS}))
    engine.export(tmp_path / "kept.parquet", immature=True)
    kept = pq.read_table(tmp_path / "kept.parquet", columns=list(FRAME))
    assert kept.to_pandas().to_numpy().tolist() == ROWS.tolist()


def test_a_backtest_of_a_csv_scores_as_lightgbm(tmp_path, models):
    FRAME.assign(label=LABELS).to_csv(tmp_path / "t.csv", index=False)
    made = boltzflow.backtest(tmp_path / "t.csv", models, fn_cost="amount").decisions
    assert np.ravel(made["scores"].to_pylist()) == pytest.approx(EXPECTED, abs=1e-12)
    assert [one["amount"] for one in made["amounts"].to_pylist()] == FRAME["amount"].tolist()

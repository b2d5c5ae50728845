"""Models whose classes are in another order than the labels, as scikit-learn's sorted words are."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import boltzflow
from flows.class_order import ClassOrder
from tests.support.models import saved, trained

VALUES = np.random.default_rng(0).normal(size=(90, 1))


def history(tmp_path, labels):
    """A table, and a model that has learned it with the labels sorted."""
    words = np.array(labels)[VALUES[:, 0].argsort().argsort() * len(labels) // len(VALUES)]
    booster = trained(VALUES, np.unique(words, return_inverse=True)[1], names=["a"], rounds=20)
    return pd.DataFrame({"a": VALUES[:, 0], "label": words}), saved(tmp_path / "m", m=booster)


@pytest.mark.parametrize("labels", [["legit", "fraud"], ["safe", "worm", "adware"]])
def test_a_backtest_warns_first_of_all_and_the_advice_works(tmp_path, labels):
    frame, models = history(tmp_path, labels)
    wrong = boltzflow.backtest(frame, models, config={"decisions": {"labels": labels}}).summary
    assert re.match("The classes look (reversed|out of order)", wrong["warnings"][0])
    given = re.findall(r"decisions\.(\w+) = (\[.*?\]|\".*?\")", wrong["warnings"][0])
    config = {"decisions": {name: json.loads(value) for name, value in given}}
    right = boltzflow.backtest(frame, models, config=config)
    assert "classes look" not in " ".join(right.summary["warnings"])
    assert right.summary["baseline_cost"] < 0.05 < 0.9 < wrong["baseline_cost"]
    harmless = right.decisions.to_pandas().query("label == @labels[0]")
    assert harmless["baseline"].isin(["allow", "safe"]).mean() > 0.9


def test_a_running_engine_warns_once_and_a_reversed_range_mends_it(caplog):
    for options, lines in (({}, 1), ({"score_range": (1, 0)}, 0)):
        caplog.clear()
        engine = boltzflow.Engine(**options)
        for at, value in enumerate(VALUES[:, 0]):
            engine.decide(at, scores=expit(-3 * value))
            engine.learn(at, int(value > 0))
        assert caplog.text.count("look reversed") == caplog.text.count("range 1..0") == lines


@pytest.mark.parametrize("rows", [12, 100, 5000])
@pytest.mark.parametrize("skill", [0, 1])
def test_useless_or_good_scores_do_not_look_reversed(rows, skill):
    for seed in range(30):
        random, order = np.random.default_rng(seed), ClassOrder("ab")
        scores = expit(random.normal(-2, 2, rows))
        labels = 1 * (random.random(rows) < (scores if skill else 0.3))
        order.add(np.column_stack([1 - scores, scores]), labels)
        assert order.likely_order() in (None, ["a", "b"])


def test_scores_that_turn_later_have_drifted():
    order, labels = ClassOrder("ab"), np.arange(1000) % 2
    order.add(np.eye(2)[labels ^ (np.arange(1000) > 100)], labels)
    assert order.likely_order() == ["a", "b"]

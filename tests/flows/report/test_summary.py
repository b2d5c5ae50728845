import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.report import decisions
from flows.report.evaluation import evaluate
from flows.report.hindsight import ThresholdSearch
from flows.report.periods import periods_between
from flows.report.summary import summary
from producers.messages.times import EARLIEST, LATEST, iso_time, milliseconds

OWN_CUT = {"decisions.baseline_threshold": 0.5}


def columns_of(evaluation):
    table = pq.read_table(evaluation.record.decisions)
    return {name: table[name].to_numpy() for name in table.column_names}


def test_the_figures_are_those_of_the_decisions(backtest, drifting, monkeypatch):
    rows = np.arange(3000)
    labels = np.where(rows % 7, drifting["label"], -1)
    table = drifting | {"label": labels, "key": np.where(rows % 3, "busy", "quiet")}
    evaluation = backtest(table, {"costs.false_negative": 3}, learners=["boltzmann", "threshold"])
    facts, made, known = summary(evaluation), columns_of(evaluation), labels >= 0
    assert (facts["events"], facts["labelled"]) == (3000, known.sum())
    assert facts["cost"] == pytest.approx(np.nanmean(made["cost"]))
    assert facts["baseline_cost"] == pytest.approx(np.nanmean(made["baseline_cost"]))
    assert facts["saving"]["share"] == pytest.approx(1 - facts["cost"] / facts["baseline_cost"])
    blocked = made["action"] == "block"
    assert facts["false_positive_rate"] == pytest.approx(blocked[labels == 0].mean())
    assert facts["recall"] == pytest.approx(blocked[labels == 1].mean())
    assert facts["learners"]["boltzmann"]["actions"]["block"] == blocked.sum()
    assert facts["learners"]["threshold"]["cost_ratio"] == 1
    assert list(facts["keys"]) == ["busy", "quiet"]
    assert facts["keys"]["quiet"]["cost"] == pytest.approx(np.nanmean(made["cost"][::3]))
    best = facts["best_threshold"]
    above = drifting["scores"] > best["threshold"]
    assert best["cost"] == pytest.approx(np.where(labels, 3 * ~above, above)[known].mean())
    second_week = (rows // 168 == 1) & (labels == 1)
    assert evaluation.periods.length == "week"
    assert evaluation.period_rates(evaluation.main)[1, 1] == blocked[second_week].mean()
    assert [each[:35] for each in facts["warnings"]] == ["The static threshold is a straw man"]
    monkeypatch.setattr(decisions, "_BATCH_ROWS", 173)
    assert summary(evaluate(evaluation.record)) == facts


def test_the_headline_gives_the_saving_and_its_interval(backtest, drifting):
    facts = summary(backtest(drifting))
    assert facts["straw_man"]
    found = re.match(
        r"On 3,000 events, boltzflow's decisions would have cost ([\d.]+)% less than a static "
        r"threshold's\. With 95% confidence, that is ([\d.]+)% to ([\d.]+)% less\.",
        facts["headline"],
    )
    shares = [facts["saving"]["share"], *facts["saving"]["share_interval"]]
    assert list(map(float, found.groups())) == [round(100 * share, 1) for share in shares]


def test_the_headline_admits_a_loss_and_a_tie(backtest, drifting):
    steady = {name: column[:1000] for name, column in drifting.items()}
    coin_flips = {"learner.beta": 0.001, "learner.warm_up": 0}
    assert "% more than a static" in summary(backtest(steady, coin_flips))["headline"]
    unfitted = summary(backtest(steady, {"table.shards": 2}, learners=["svm"]))
    assert re.search("the same as.*no key reached the 10,000 labels", unfitted["headline"])
    assert unfitted["key_counts"]["sentence"].startswith("Of 2 keys, with each shard counted")


def test_gains_get_no_ratio(backtest, drifting):
    facts = summary(backtest(drifting, {"costs.matrix": [[-1, 1], [1, -1]]}))
    assert facts["cost_ratio"] is facts["saving"]["share"] is None
    assert "less per event" in facts["headline"]


def test_in_shadow_mode_the_headline_is_about_the_proposals(backtest, drifting):
    shadow, acting = (summary(backtest(drifting, {"guards.shadow": on})) for on in (True, False))
    assert shadow["taken"]["cost_ratio"] == 1
    assert shadow["proposed"]["cost"] == acting["cost"]
    for name in ("cost", "cost_ratio", "saving", "recall", "false_positive_rate", "keys"):
        assert shadow[name] == acting[name]
    assert shadow["headline"] == (
        acting["headline"].replace("decisions", "proposals")
        + " This is shadow mode, so the actions taken were the baseline's."
    )


def test_without_labels_nothing_is_claimed(backtest, drifting):
    facts = summary(backtest(drifting | {"label": [None] * 3000}))
    assert facts["cost"] is facts["saving"] is facts["recall"] is facts["best_threshold"] is None
    assert "cost is unknown" in facts["headline"]
    assert sum(facts["baseline"]["actions"].values()) == 3000
    assert json.loads(json.dumps(facts, allow_nan=False)) == facts


def test_selective_feedback_is_estimated_only_with_an_audit(backtest, drifting):
    blind, audited = (
        backtest(
            drifting,
            {"feedback.kind": "selective", "feedback.audit": audit} | OWN_CUT,
            learners=["threshold"],
        )
        for audit in (0, 0.2)
    )
    facts, made = summary(audited), columns_of(audited)
    seen = facts["selective"]
    assert seen["labels_received"] == ((made["action"] == "block") | made["audit"]).sum()
    low, high = seen["estimated_cost_interval"]
    assert low < facts["cost"] < high < seen["unweighted_cost"]
    assert not facts["warnings"]
    facts = summary(blind)
    assert facts["selective"]["estimated_cost"] is None
    assert "coverage depends on the action and no audit is on" in facts["warnings"][0]


def test_labels_that_an_earlier_system_chose_are_warned_of(backtest, drifting):
    labels = np.where(drifting["scores"] > 0.5, drifting["label"], -1)
    (warning,) = summary(backtest(drifting | {"label": labels}, OWN_CUT))["warnings"]
    assert "100.0% of the events that your threshold of 0.5 gives block, but 0.0%" in warning


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"delay": None}, "flatters any learner"),
        ({"delay": "60d"}, "nothing was learned in time"),
        ({"delay": "9d", "settings": {"ledger.label_window": "2d"}}, "500 labels came after"),
        ({"synthetic": True}, "The table is synthetic"),
    ],
)
def test_warnings(backtest, drifting, options, warning):
    facts = summary(backtest({name: values[:500] for name, values in drifting.items()}, **options))
    assert [warning in each for each in facts["warnings"]] == [True]


@given(
    st.lists(st.tuples(st.integers(0, 100), st.integers(0, 1)), min_size=1, max_size=40),
    st.tuples(st.integers(0, 9), st.integers(1, 9)),
    st.booleans(),
)
def test_no_threshold_beats_the_best_in_hindsight(events, mistakes, block_comes_first):
    percents, labels = np.array(events).T
    scores, costs = percents / 100, np.array([[0.0, mistakes[0]], [mistakes[1], 0]])
    least = min(costs[labels, (scores > edge).astype(int)].sum() for edge in [-1, *scores])
    costs = costs[:, ::-1] if block_comes_first else costs
    search = ThresholdSearch(costs)
    search.add(scores, costs[labels])
    assert costs[labels, search.actions(scores, search.best())].sum() == least


@given(st.integers(EARLIEST, LATEST), st.floats(0, 15))
def test_periods_are_few_and_hold_every_time(first, digits):
    last = min(first + int(10**digits) - 1, LATEST)
    periods = periods_between(first, last)
    assert len(periods.starts) <= 101
    assert periods.of(np.array([first, last])).tolist() == [0, len(periods.starts) - 1]


def test_weeks_start_on_mondays():
    periods = periods_between(milliseconds("2024-03-07"), milliseconds("2024-09-01"))
    assert iso_time(int(periods.starts[0])) == "2024-03-04T00:00:00.000Z"

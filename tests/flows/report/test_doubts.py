"""Tables whose faults once gave a large saving with a narrow interval."""

import numpy as np
import pytest

from flows.report.page import report
from flows.report.summary import summary
from flows.text import percent
from tests.flows.report.test_honesty import CHARGEBACKS, columns, history, payments

ROWS, CUT = 2000, 0.3
MONEY = {"costs.false_positive": 5, "costs.false_negative": "15 + amount"}


def with_present_system(names=("allow", "block")):
    table = payments(rows=ROWS)
    blocked = table["scores"] > CUT
    return table | {"baseline": np.array(names)[1 * blocked]}, blocked


@pytest.mark.parametrize("settings", [CHARGEBACKS, {}])
def test_blocks_labelled_negative_are_named_and_the_advice_works(backtest, settings):
    table, blocked = with_present_system()
    evaluation = backtest(table | {"label": table["label"] * ~blocked}, settings)
    facts = summary(evaluation)
    said = f"none of the {blocked.sum()} labelled events that your present system blocked"
    assert facts["headline"].startswith(f"The saving cannot be trusted: {said}")
    assert f"<h1>The saving cannot be trusted: {said}" in report(evaluation)
    assert facts["saving"]["share_interval"] is facts["chargeback"] is None
    assert "leave the labels of all blocked rows blank" in facts["warnings"][0]
    assert ("--feedback chargeback" in facts["warnings"][0]) == (not settings)
    evaluation = backtest(table | {"label": np.where(blocked, -1, table["label"])}, CHARGEBACKS)
    facts = summary(evaluation)
    assert (facts["suspect_blocks"], facts["unreported"]) == (None, blocked.sum())


@pytest.mark.parametrize("told", ["column", "threshold", "nothing"])
def test_too_few_catches_are_found_however_the_rule_is_given(backtest, told):
    table, blocked = with_present_system()
    labels, settings = table["label"] * ~blocked, CHARGEBACKS | {"costs.false_negative": 20}
    if told != "column":
        del table["baseline"]
    if told != "nothing":
        labels[np.flatnonzero(blocked)[:3]] = 1
        settings["decisions.baseline_threshold"] = CUT
    found = summary(backtest(table | {"label": labels}, settings))["suspect_blocks"]
    assert found["events"] == pytest.approx(blocked.sum(), abs=10)
    assert found["positives"] == (0 if told == "nothing" else 3)
    assert found["above"] == (pytest.approx(CUT, abs=0.03) if told == "nothing" else None)


@pytest.mark.parametrize("case", ["random blocks", "complaints"])
def test_a_poor_system_or_a_few_complaints_raise_no_doubt(backtest, case):
    table, blocked = with_present_system()
    if case == "random blocks":
        table["baseline"] = np.where(np.arange(ROWS) % 5, "allow", "block")
    else:
        table = history(table, blocked)
        table["label"][np.flatnonzero(blocked)[:25]] = 0
    assert summary(backtest(table, CHARGEBACKS))["suspect_blocks"] is None


def test_blank_blocks_are_not_quietly_left_out_under_full_feedback(backtest):
    table, blocked = with_present_system()
    facts = summary(backtest(table | {"label": np.where(blocked, -1, table["label"])}))
    assert f"leaves out {blocked.sum()} events without a label" in facts["headline"]


def test_a_baseline_column_of_other_words_counts_as_absent(backtest):
    table, blocked = with_present_system(("approve", "decline"))
    given, settings = history(table, blocked), CHARGEBACKS | {"costs.false_negative": 20}
    named = summary(backtest(given, settings))
    del given["baseline"]
    absent = summary(backtest(given, settings))
    assert named["blanks"]["unknown_above"] == pytest.approx(CUT, abs=0.03)
    assert (named["blanks"], named["headline"]) == (absent["blanks"], absent["headline"])


def with_huge_misses(number):
    """The present system allows everything, and the huge rows are its likeliest positives."""
    table = payments(rows=ROWS)
    rows = np.argsort(-table["scores"] * table["label"])[:number]
    amounts = np.full(ROWS, 100.0)
    amounts[rows] = 1e9
    table["id"] = [f"<b>{row}" for row in range(ROWS)]
    return table | {"amount": amounts, "baseline": ["allow"] * ROWS}, sorted(rows)


@pytest.mark.parametrize("number", [1, 5])
def test_huge_amounts_are_named_and_get_no_interval(backtest, number):
    table, rows = with_huge_misses(number)
    settings = MONEY | CHARGEBACKS | {"feedback.holdout": 0.01, "learner.warm_up": 0}
    evaluation = backtest(table, settings)
    facts, made = summary(evaluation), columns(evaluation)
    assert [one["id"] for one in facts["outliers"]["events"]] == [f"<b>{row}" for row in rows]
    saved = made["baseline_cost"] - made["cost"]
    assert facts["outliers"]["share_of_saving"] == pytest.approx(saved[rows].sum() / saved.sum())
    for text in (facts["headline"], facts["warnings"][0]):
        assert f"<b>{rows[0]}" in text
        assert "up >99.9% of the saving" in text
    rest = np.delete(saved, rows).sum() / np.delete(made["baseline_cost"], rows).sum()
    assert f"On the other events, that is {percent(rest)} less." in facts["headline"]
    for saving in (facts["saving"], facts["chargeback"]["estimated_saving"]):
        assert saving["share_interval"] is saving["per_event_interval"] is None
    assert f"<b>{rows[0]}" not in report(evaluation)
    advised = summary(backtest(table, settings | {"costs.max_amount": 1e6}))
    assert advised["outliers"] is None
    assert advised["saving"]["share_interval"]


def test_a_huge_loss_that_both_sides_pay_does_not_hide_the_saving(backtest):
    table = payments(rows=ROWS)
    table["label"][row := table["scores"].argmin()] = 1
    facts = summary(backtest(table | {"loss": np.where(np.arange(ROWS) == row, 1e9, 0)}))
    assert f"one event, {row + 1}, makes up >99.9% of the cost" in facts["headline"]
    assert facts["outliers"]["share_of_saving"] is facts["saving"]["share_interval"] is None


def test_one_row_is_singular(backtest):
    table, _ = with_present_system()
    table["baseline"] = table["baseline"].astype(object)
    table["baseline"][:2] = None, "shrug"
    table["amount"] = np.where(np.arange(ROWS) == 2, -1, 100)
    assert [each[:26] for each in summary(backtest(table, MONEY))["warnings"]] == [
        "1 row names no baseline, s",
        "1 row, 3, is set aside and",
        "1 event names a baseline t",
    ]

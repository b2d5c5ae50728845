"""The report below its first screen, in a browser."""

import csv

import numpy as np
import pytest

from flows.report import charts, tables
from flows.text import amount, name, signed
from tests.flows.report.test_honesty import CHARGEBACKS, columns
from tests.flows.report.test_verdict import slow, verdict_of
from tests.support import page_checks

ODD = ["<script>document.body.remove()</script>", '"><img src=x>', "</table>{{ 7 * 7 }}&amp;"]


@pytest.fixture(scope="module")
def by_shop(backtest, drifting):
    """The learner follows the drift of 40 shops, and guesses for 20 whose scores are right."""
    shop = np.arange(3000) % 60
    scores = np.where(shop < 20, 0.1 + 0.8 * drifting["label"], 0.9 - 0.8 * drifting["label"])
    keys = [f"shop {number}" for number in shop[:-1]] + ["new"]
    table = drifting | {"key": keys, "scores": scores, "label": [*drifting["label"][:-1], None]}
    evaluation = backtest(table, {"learner.beta": 3, "learner.warm_up": 0})
    made = columns(evaluation)
    saved = made["baseline_cost"] - made["cost"]
    return evaluation, {key: saved[made["key"] == key].sum() for key in keys[:60]}


def visible_keys(page):
    return page.locator("#keys tbody tr:visible th").all_inner_texts()


def test_keys_are_counted_ranked_found_and_sorted(by_shop, opened):
    evaluation, saved = by_shop
    page, amounts = opened(evaluation), np.sort([*saved.values()])
    counts = f"{(amounts > 0).sum()} gain, {(amounts < 0).sum()} lose and 1 cannot be judged"
    assert page.inner_text("#keys h2") == f"Of 61 keys, {counts}."
    largest = [signed(amount(each)) for each in (*amounts[:-6:-1], *amounts[:5])]
    assert page.locator("#keys .bars dd:last-child").all_inner_texts() == largest
    heading = page.get_by_role("button", name="Saved", exact=True)
    for _ in range(2):
        heading.press("Enter")
    assert [saved[key] for key in visible_keys(page)] == amounts[:10].tolist()
    page.get_by_role("searchbox").fill("NEW")
    assert visible_keys(page) == ["new"]
    assert not page.locator("#regret table").is_visible()
    assert len(visible_keys(opened(evaluation, scripts=False))) == 61


def test_losses_alone_print_whole(backtest, drifting, opened):
    steady = {name: column[:600] for name, column in drifting.items()} | {"key": ["a", "b"] * 300}
    page = opened(backtest(steady, {"learner.beta": 0.001, "learner.warm_up": 0}))
    assert page.inner_text("#keys .lead").startswith("The losses add up to")
    page_checks.assert_prints_whole(page)


def test_keys_beyond_the_page_are_in_the_file(by_shop, opened, monkeypatch):
    evaluation, saved = by_shop
    monkeypatch.setattr(tables, "MOST_KEYS", 8)
    page = opened(evaluation)
    sizes = [abs(saved[key]) for key in visible_keys(page)]
    assert sizes == sorted(map(abs, saved.values()), reverse=True)[:8]
    assert "All 61 keys are in keys.csv" in page.inner_text("#keys")
    listed = {row["key"]: row["saved"] for row in keys_file(evaluation)}
    assert listed == {key: f"{own:g}" for key, own in saved.items()} | {"new": ""}


def keys_file(evaluation):
    path = evaluation.record.decisions.with_name("keys.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_page_is_whole_everywhere_and_names_stay_text(backtest, drifting, opened):
    words, others = ["Zoë", 'a,"b"\nc', "x" * 200], ["=1+1", "-2", "@A1", "007", "'s", "\t=1"]
    keys = [*words, *others, *ODD]
    settings = {"decisions.labels": ODD[:2], "decisions.actions": ODD[1:], "costs.currency": "<i>"}
    settings |= {"guards.capacity_per_hour": {ODD[2]: 1}, "guards.max_fpr": 0.5}
    table = drifting | {"key": keys * 250}
    evaluation = backtest(table, settings, learners=["boltzmann", "threshold"], synthetic=True)
    page = opened(evaluation)
    page_checks.assert_accessible(page)
    assert page.locator("main :is(script, img, iframe)").count() == 0
    assert set(page.locator("#keys tbody th").all_text_contents()) == set(map(name, keys))
    assert page.locator("#labels tbody th").all_inner_texts() == [f"{ODD[0]} (harmless)", ODD[1]]
    assert "Synthetic data" in page.inner_text("header")
    assert "vacuous" in page.text_content("#regret")
    written = {row["key"] for row in keys_file(evaluation)}
    assert written == {*words, *(f"'{key}" for key in (*others, *ODD))}


def test_the_rolling_cost_is_that_of_the_latest_events(backtest, drifting):
    wrong = (drifting["scores"] > 0.5) != drifting["label"]
    chart = charts.rolling_cost(backtest(drifting))
    assert "mean of the last 120 labelled events" in chart
    assert f"static threshold {amount(wrong[-120:].mean())}." in chart


def test_a_line_shows_beneath_an_equal_one(backtest, drifting, opened):
    page = opened(backtest(drifting, learners=["threshold"]))
    below, above = page.locator("#time figure").nth(1).locator(".plot .line").all()
    assert below.get_attribute("d") == above.get_attribute("d")
    dashes = "line => getComputedStyle(line).strokeDasharray"
    assert below.evaluate(dashes) == "none" != above.evaluate(dashes)


@pytest.mark.parametrize(
    ("times", "settings", "span"),
    [
        ({}, {}, "row 1 to row 3,000"),
        ({"time": np.arange(3000) * 0.08}, {"table.time_unit": "hours"}, "day 0 to day 10"),
    ],
)
def test_a_table_without_dates_is_not_dated(backtest, drifting, opened, times, settings, span):
    table = {"label": drifting["label"], "scores": drifting["scores"]} | times
    page = opened(backtest(table, settings | {"guards.capacity_per_hour": {"block": 500}}))
    verdict_of(page)
    assert span in page.inner_text("header")
    assert span.split()[0].title() in page.inner_text("#time")


def test_what_was_run_has_every_setting_but_those_of_kafka(backtest, drifting, opened):
    settings = {"decisions.seed": 7, "table.shards": 2, "topics.partitions": 2, "learner.beta": 3}
    evaluation = backtest(
        drifting, settings | {"kafka.bootstrap_servers": "sesame:1"}, missing_labels=0.25
    )
    page = opened(evaluation)
    shown = page.inner_text("#setup")
    assert [each for each, value in settings.items() if f"{each} = {value}" not in shown] == []
    assert "25% never come" in shown
    assert "sesame" not in page.content() + str(page.facts)


@pytest.mark.parametrize(
    ("learner", "settings", "said"),
    [
        ("boltzmann", {"feedback.kind": "selective", "feedback.audit": 0.1}, "What selective"),
        ("boltzmann", CHARGEBACKS | {"feedback.holdout": 0.1}, "What chargebacks"),
        slow("exp4s", {"feedback.kind": "bandit"}, "bandit feedback"),
        slow("boltzmann", {"costs.matrix": [[-1, 1], [1, -1]]}, "less per event"),
        slow("boltzmann", {"guards.freeze": True}, "the learner is frozen"),
        slow("svm", {"learner.refit_every": 500}, "svm learner"),
        slow("mlp", {"learner.refit_every": 500}, "mlp learner"),
    ],
)
def test_each_kind_of_run_reads_on_a_phone(backtest, drifting, opened, learner, settings, said):
    page = opened(backtest(drifting, settings, learners=[learner]), width=390)
    verdict_of(page)
    assert said in page.inner_text("body")
    page_checks.assert_whole(page)

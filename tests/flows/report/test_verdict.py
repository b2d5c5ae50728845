"""The first screen of the report, in a browser, against figures worked out from the decisions."""

import json
import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import boltzflow
from flows.cli.app import build_app
from flows.report.summary import summary
from flows.report.terminal import terminal_lines
from flows.text import amount, percent
from tests.flows.report.test_honesty import CHARGEBACKS, columns, history, payments

OWN_CUT = {"decisions.baseline_threshold": 0.5}
RATES = "false_positive_rate", "recall"
NONSENSE = re.compile(
    r"\b(nan|None(?! of)|inf|1970|\de-\d|1 (false alarms|events|labels|positives))\b"
)


slow = partial(pytest.param, marks=pytest.mark.slow)


def verdict_of(page):
    """Its tone and its text, once it is seen to be that of the summary."""
    said, box = page.facts["verdict"], page.locator("#verdict")
    text = box.inner_text()
    for part in (said["title"], *said["sentences"], *said["conditions"].values()):
        assert part in text
    assert not NONSENSE.search(page.text_content("main"))
    return box.get_attribute("class").split()[1], text


def tiles_of(page):
    parts = (tile.split("\n") for tile in page.locator(".tile").all_inner_texts())
    return {title: [line for line in rest if line] for title, *rest in parts}


def test_a_saving_is_in_money_with_its_rival_costs_and_delay(backtest, drifting, opened):
    money = {
        "costs.false_negative": "15 + amount",
        "costs.false_positive": 9,
        "costs.currency": "$",
    }
    table = drifting | {"amount": np.arange(3000) % 20}
    evaluation = backtest(table, money | OWN_CUT, delay="1h..3h")
    page, made = opened(evaluation), columns(evaluation)
    saved = f"${(made['baseline_cost'] - made['cost']).sum():,.0f}"
    tone, text = verdict_of(page)
    assert (tone, page.facts["verdict"]["outcome"]) == ("good", "saves")
    assert re.search(rf"{re.escape(saved)} \(.*%\) less than those of your threshold of 0.5", text)
    assert "a false alarm costs $9, a miss costs 15 + amount" in text
    assert "a delay of 1h to 3h" in text
    value, badge, interval, _ = tiles_of(page)["Cost saved"]
    assert (value, badge) == (saved, "Beyond chance")
    ends = re.fullmatch(r"95% interval: (\$.* to \$.*) saved", interval)[1]
    assert f"With 95% confidence, that is {ends} less." in text


@pytest.mark.parametrize(("rule", "shadow"), [("column", False), slow("threshold", True)])
def test_a_rule_that_the_guards_spoil_is_also_priced_as_it_runs_today(
    backtest, drifting, opened, rule, shadow
):
    scores = np.random.default_rng(0).random(3000)
    blocks, settings = scores > 0.9, {"guards.block_above": 0.6, "guards.shadow": shadow}
    table = drifting | {"scores": scores, "label": 1 * (blocks | (abs(scores - 0.5) < 0.1))}
    if rule == "column":
        table["baseline"] = np.where(blocks, "block", "allow")
    else:
        settings["decisions.baseline_threshold"] = 0.9
    page = opened(evaluation := backtest(table, settings))
    facts = page.facts
    today, ours = (blocks != table["label"]).sum(), round(facts["cost"] * 3000)
    assert facts["saving"]["per_event_interval"][0] > 0
    assert (verdict_of(page)[0], facts["verdict"]["outcome"]) == ("warning", "saves_with_doubts")
    assert f"costs {today:,}, and boltzflow {ours - today:,} more." in facts["headline"]
    assert facts["unguarded_baseline"]["cost"] == pytest.approx(today / 3000)
    assert tiles_of(page)["Cost saved"][-1].endswith(f"as it runs today: {today:,}")
    assert page.locator(".tile.good").count() == 0
    assert any("as it runs today  " in line for line in terminal_lines(evaluation, facts))


def test_roles_that_go_against_their_names_are_not_green(backtest, drifting):
    table = drifting | {"label": np.array(["fraud", "legit"])[drifting["label"]]}
    misread, named = (
        summary(backtest(table, OWN_CUT | {"decisions.labels": ["fraud", "legit"]} | more))
        for more in ({}, {"decisions.harmless": "legit"})
    )
    assert misread["verdict"]["outcome"] == "saves_with_doubts"
    assert 'set decisions.harmless = "legit"' in misread["headline"]
    assert "“allow” costs 1 if the label is “legit”" in misread["verdict"]["conditions"]["costs"]
    assert "decisions.harmless" not in named["headline"]


@pytest.mark.parametrize(
    ("warm_up", "title", "badge"),
    [(0, "it costs more", "A sure loss"), (970, "it may cost more", "Could be chance")],
)
def test_a_loss_looks_like_a_loss(backtest, opened, warm_up, title, badge):
    coin_flips = {"learner.beta": 0.001, "learner.warm_up": warm_up}
    page = opened(backtest(payments(rows=1000), coin_flips))
    tone, text = verdict_of(page)
    assert (tone, text.splitlines()[0]) == ("bad", f"Do not switch it on: {title}")
    assert tiles_of(page)["Cost added"][1] == badge
    assert "−" not in page.inner_text(".tiles")


@pytest.mark.parametrize(
    ("options", "doubt"),
    [
        ({"delay": None}, "every label came at once"),
        slow({"synthetic": True}, "table is synthetic"),
    ],
)
def test_a_flattered_saving_is_not_green(backtest, drifting, opened, options, doubt):
    tone, text = verdict_of(opened(backtest(drifting, OWN_CUT, **options)))
    assert tone == "warning"
    assert doubt in text


@pytest.mark.parametrize(
    ("times", "labels"),
    [
        (range(600), [0, 1] + [None] * 598),
        slow([0], [1]),
        ([0, 1, 2], [None] * 3),
        (["0001-01-01", "2024-01-01", "9999-12-31"], [0, 1, 1]),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_a_few_labels_get_no_verdict_and_no_charts(backtest, opened, times, labels):
    table = {"time": times, "label": labels, "scores": [0.2] * len(labels)}
    page = opened(backtest(table, {"guards.max_fpr": 0.01}))
    assert verdict_of(page)[0] == "unknown"
    assert page.inner_text("h1").startswith("Too few labels to judge")
    assert "Cannot tell" in page.inner_text("#limits")
    assert page.locator("figure, .tile").count() == 0


@pytest.mark.parametrize(("label", "uncounted"), [(0, "misses"), slow(1, "false alarms")])
def test_one_class_gives_a_sure_saving_but_no_verdict(backtest, drifting, opened, label, uncounted):
    page = opened(backtest(drifting | {"label": [label] * 3000}))
    tone, text = verdict_of(page)
    assert tone == "unknown"
    assert page.inner_text("h1").endswith("less than a static threshold's.")
    assert f"Too few labels to judge {uncounted}: all 3,000 labels are {label}." in text
    assert tiles_of(page)["Cost saved"][1] == "Beyond chance"
    assert page.facts["saving"]["share_interval"][0] > 0.5
    assert "With 95% confidence" in text


def test_labels_that_cannot_tell_are_said_to(backtest, opened):
    table = payments(rows=2000)
    blocked = table["scores"] > 0.1
    given = history(table, blocked) | {"baseline": np.where(blocked, "block", "allow")}
    settings = CHARGEBACKS | {"learner.beta": 3, "learner.warm_up": 0, "guards.allow_below": 0.12}
    page = opened(evaluation := backtest(given | {"key": ["a", "b"] * 1000}, settings))
    assert verdict_of(page)[0] == "unknown"
    assert "your present system costs an unknown amount" in page.facts["headline"]
    low, high = page.facts["unguarded_baseline"]["learner_saved"]
    made = columns(evaluation)
    compared = ~made["immature"]
    ours, today = (made["action"] == "block") != table["label"], blocked != table["label"]
    assert low < today[compared].sum() - ours[compared].sum() < high
    assert list(tiles_of(page)) == ["Cost saved", "Unknown labels", "Blocked"]
    assert "2 cannot be judged" in page.inner_text("#keys h2")


@pytest.mark.parametrize("harmless", ["benign", "banker"])
def test_rates_are_against_the_harmless_class_or_absent(backtest, drifting, opened, harmless):
    random, names = np.random.default_rng(0), np.array(["adware", harmless, "trojan"])
    scores = random.dirichlet([0.3, 1, 0.3], 3000)
    labels = names[(scores.cumsum(axis=1)[:, :2] < random.random((3000, 1))).sum(axis=1)]
    table = drifting | {"label": labels, "scores": list(scores)}
    ceiling = {"guards.max_fpr": 0.5}
    page = opened(evaluation := backtest(table, ceiling, learners=["threshold"]))
    if harmless == "banker":
        assert page.facts["false_positive_rate"] is None
        assert list(tiles_of(page)) == ["Cost saved", "Cheapest action taken"]
        assert "Recall" not in page.text_content("main")
        assert "--harmless LABEL" in page.inner_text("main")
        printed = [*page.facts["warnings"], *terminal_lines(evaluation, page.facts)]
        assert " ".join(printed).count("--harmless LABEL") == 1
        named = {"decisions.harmless": harmless}
        page = opened(evaluation := backtest(table, named, learners=["threshold"]))
    rate = (columns(evaluation)["action"] != harmless)[labels == harmless].mean()
    assert page.facts["false_positive_rate"] == pytest.approx(rate)
    assert tiles_of(page)["False-positive rate"][0] == percent(rate)


@pytest.mark.parametrize(
    "actions", [["allow", "review", "block"], slow(["allow", "block", "review"])]
)
def test_blocks_are_caught_and_reviews_are_shown_in_any_order(backtest, opened, actions):
    costs = {"allow": (0, 5), "review": (0.5, 0.5), "block": (3, 0)}
    matrix = np.array([costs[action] for action in actions]).T.tolist()
    table, settings = payments(rows=1000), {"decisions.actions": actions, "costs.matrix": matrix}
    evaluation = backtest(table, settings, learners=["threshold"])
    shown, taken = tiles_of(opened(evaluation)), columns(evaluation)["action"]
    assert shown["Recall"][0] == percent((taken == "block")[table["label"] == 1].mean())
    assert shown["Blocked"][0] == str((taken == "block").sum())
    assert shown["Sent to review"][0] == str((taken == "review").sum())


@pytest.mark.parametrize(
    "feedback",
    [{}, slow({"feedback.kind": "selective", "feedback.audit": 0.5}), slow(CHARGEBACKS)],
)
def test_in_shadow_mode_all_is_about_the_proposals(backtest, drifting, opened, feedback):
    evaluation = backtest(drifting, {"guards.shadow": True} | OWN_CUT | feedback)
    page, made = opened(evaluation), columns(evaluation)
    ours, theirs = (
        ((made[side] == "block") != drifting["label"]).sum() for side in ("proposed", "action")
    )
    assert ours != theirs
    assert page.facts["saving"]["share"] == pytest.approx(1 - ours / theirs)
    assert percent(abs(1 - ours / theirs)) in verdict_of(page)[1]
    legend = page.locator("#time .legend").first
    assert legend.inner_text() == f"boltzflow (boltzmann), as proposed {amount(theirs - ours)}"
    assert legend.locator(".line.main").count() == 1
    assert "as proposed" in page.inner_text("#comparison tr.main")


def test_the_terminal_the_summary_and_the_notebook_agree(drifting, tmp_path, browser):
    pq.write_table(table := pa.table(drifting | {"key": ["a", "b"] * 1500}), tmp_path / "t.parquet")
    flags = "--learner boltzmann --label-delay 7d --max-fpr 0.01 --currency EUR --harmless 0"
    words = ["backtest", str(tmp_path / "t.parquet"), "--out", str(tmp_path), *flags.split()]
    printed = CliRunner().invoke(build_app(), words, catch_exceptions=False).stdout
    facts = json.loads((tmp_path / "summary.json").read_text())
    options = {"label_delay": "7d", "max_fpr": 0.01, "currency": "EUR", "harmless": "0"}
    result = boltzflow.backtest(table, learner="boltzmann", **options)
    assert all(result.summary[part] == facts[part] for part in ("verdict", "limits", "key_counts"))
    assert facts["verdict"]["outcome"] == "limit_missed"
    assert facts["verdict"]["title"] in repr(result)
    notebook = browser.open(f"<meta charset=utf-8>{result._repr_html_()}").frame_locator("iframe")
    said = [
        facts["verdict"]["title"],
        *facts["verdict"]["sentences"],
        facts["key_counts"]["sentence"],
    ]
    said += [*facts["verdict"]["conditions"].values(), facts["limits"][0]["learner"]["note"]]
    said += [percent(side[rate]) for side in (facts, facts["baseline"]) for rate in RATES]
    for text in (printed, notebook.locator("main").inner_text()):
        assert [part for part in said if part not in text] == []
    notebook.get_by_role("searchbox").fill("b")
    assert notebook.locator("#keys tbody tr:visible").count() == 1

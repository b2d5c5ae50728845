"""Headlines that were once wrong, each against the truth worked out here from all the labels."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from flows.report.page import report
from flows.report.summary import summary
from flows.text import percent

CHARGEBACKS = {"feedback.kind": "chargeback", "feedback.mature_after": "2d"}
ASSUMING = {"ledger.assume_label": 0, "ledger.assume_after": "2d"}
ROWS = 6000


def payments(shift=0.0, rows=ROWS):
    """One every 10 minutes. The scores' log-odds are too high by `shift`."""
    random = np.random.default_rng(1)
    odds = random.normal(-3, 2.5, rows)
    return {
        "time": np.datetime64("2024-01-01", "ms") + np.arange(rows) * np.timedelta64(10, "m"),
        "label": (random.random(rows) < 1 / (1 + np.exp(-odds))).astype(int),
        "scores": 1 / (1 + np.exp(-odds - shift)),
    }


def history(table, blocked):
    """As chargebacks leave it: only the allowed positives have a label."""
    return table | {"label": np.where((table["label"] == 1) & ~blocked, 1, -1)}


def columns(evaluation):
    table = pq.read_table(evaluation.record.decisions)
    return {name: table[name].to_numpy() for name in table.column_names}


def costs(labels, blocked, miss=1):
    return np.where(labels == 1, miss * ~blocked, blocked)


def test_a_class_weighted_model_is_measured_against_a_plain_cut(backtest):
    table = payments(shift=np.log(20))
    evaluation = backtest(table, {"costs.false_negative": 10}, learners=["adaptive"])
    facts, made = summary(evaluation), columns(evaluation)
    found = facts["straw_man"]
    plain = costs(table["label"], table["scores"] > found["cut"], 10).mean()
    assert 0.4 < found["cut"] < 0.85
    assert found["miscalibrated"]
    assert found["cut_cost"] == pytest.approx(plain)
    assert found["cost_ratio"] == pytest.approx(made["cost"].mean() / plain)
    more = percent(found["cost_ratio"] - 1)
    assert f"{more} more than a plain cut at {found['cut']:g}." in facts["headline"]
    assert "--baseline-threshold" in facts["warnings"][0]
    calibration = facts["calibration"]
    for name, chances in (("risk", made["risk"]), ("score", table["scores"])):
        brier = np.mean((chances - table["label"]) ** 2)
        assert calibration[name]["brier"] == pytest.approx(brier)
    gap = table["scores"].mean() - table["label"].mean()
    assert calibration["score"]["calibration_error"] == pytest.approx(gap, abs=0.005)


def test_the_users_threshold_is_named_on_their_scale(backtest):
    table = payments(shift=np.log(20))
    points = np.round(table["scores"] * 999)
    settings = {"models.score_range": [0, 999], "decisions.baseline_threshold": 700}
    evaluation = backtest(table | {"scores": points}, settings | {"costs.false_negative": 10})
    facts = summary(evaluation)
    assert facts["baseline_cost"] == pytest.approx(costs(table["label"], points > 700, 10).mean())
    assert "your threshold of 700" in facts["headline"]
    assert (facts["baseline"]["rule"], facts["baseline"]["threshold"]) == ("threshold", 700)
    best = facts["best_threshold"]
    assert best["cost"] == pytest.approx(
        costs(table["label"], points > best["threshold"], 10).mean()
    )
    assert not facts["warnings"]
    assert "static threshold" not in report(evaluation).lower()


def test_the_present_system_is_named_and_its_gaps_are_said(backtest):
    table = payments(rows=1000)
    theirs = np.where(table["scores"] > 0.8, "block", "allow").astype(object)
    theirs[:3], theirs[3:5] = None, "shrug"
    facts = summary(backtest(table | {"baseline": theirs}))
    assert "your present system's" in facts["headline"]
    assert facts["baseline"]["rule"] == "present_system"
    assert [each[:24] for each in facts["warnings"]] == [
        "3 rows name no baseline,",
        "2 events name a baseline",
    ]


def test_positives_alone_are_not_the_whole_cost(backtest):
    """Leaving the assumed labels out counted no false alarm, so any further block was a saving."""
    table = payments()
    positives = history(table, np.zeros(ROWS, bool))
    settings = ASSUMING | {"learner.beta": 0.001, "learner.warm_up": 0}
    evaluation = backtest(positives, settings)
    facts, made = summary(evaluation), columns(evaluation)
    priced = ~np.isnan(made["cost"])
    assert priced[: ROWS - 300].all()
    ours, theirs = (
        costs(table["label"], made[side] == "block")[priced].sum()
        for side in ("action", "baseline")
    )
    assert facts["cost_ratio"] == pytest.approx(ours / theirs)
    assert ours > 2 * theirs
    assert f"{percent(ours / theirs - 1)} more than" in facts["headline"]
    assert any("has positives there too" in each for each in facts["warnings"])
    assert any("younger than ledger.assume_after" in each for each in facts["warnings"])
    unassumed = summary(backtest(positives))
    assert unassumed["headline"].startswith("Too few labels to judge false alarms")


def test_a_catch_is_no_false_alarm(backtest):
    table = payments()
    blocked = table["scores"] > 0.5
    evaluation = backtest(history(table, blocked), ASSUMING, learners=["adaptive"])
    made = columns(evaluation)
    assert (made["unreported"] == blocked).all()
    assert np.isnan(made["cost"][blocked]).all()
    assert (made["action"][blocked] == "block").mean() > 0.9
    assert evaluation.record.learners[0].counts["labels_assumed"] == made["assumed"].sum()
    assert any("counts as a false alarm" in each for each in summary(evaluation)["warnings"])


def test_a_cost_depends_on_the_amount_and_the_real_loss(backtest):
    table, random = payments(rows=2000), np.random.default_rng(2)
    amounts = np.round(random.lognormal(3, 1, 2000), 2)
    losses = np.where((table["label"] == 1) & (np.arange(2000) % 2 == 0), amounts / 3, np.nan)
    amounts[:3], losses[np.flatnonzero(losses > 0)[-1]] = (np.nan, -1, -2), 2e6
    settings = {"costs.false_negative": "2 + amount", "costs.false_positive": 10}
    settings["costs.max_amount"] = 1e6
    evaluation = backtest(table | {"amount": amounts, "loss": losses}, settings)
    facts, made = summary(evaluation), columns(evaluation)
    labels, scores = table["label"][3:], table["scores"][3:]
    miss = np.where(losses < 1e6, losses, 2 + amounts)[3:]

    def paid(blocked):
        return np.where(labels == 1, miss * ~blocked, 10 * blocked)

    assert made["cost"] == pytest.approx(paid(made["action"] == "block"))
    assert facts["cost"] == pytest.approx(made["cost"].mean())
    static = scores * (2 + amounts[3:]) > (1 - scores) * 10
    assert facts["baseline_cost"] == pytest.approx(paid(static).mean())
    least = min(paid(scores > cut).mean() for cut in scores)
    assert facts["best_threshold"]["cost"] == pytest.approx(least)
    assert [each["amount"] for each in made["amounts"]] == amounts[3:].tolist()
    assert facts["costs"] == [[0, 10], ["2 + amount", 0]]
    assert [rows["events"] for rows in facts["set_aside"]["causes"].values()] == [1, 2]
    assert "1 label has a loss that is negative" in facts["warnings"][-1]
    assert "a miss costs 2 + amount" in report(evaluation)


@pytest.mark.parametrize("told", ["column", "threshold", "negatives", "other cut"])
def test_on_a_censored_history_the_range_holds_the_truth(backtest, told):
    table, settings = payments(), CHARGEBACKS | {"learner.beta": 3, "learner.warm_up": 0}
    blocked = table["scores"] > (0.8 if told == "other cut" else 0.3)
    given = history(table, blocked)
    if told == "column":
        given["baseline"] = np.where(blocked, "block", "allow")
    elif told != "other cut":
        settings["decisions.baseline_threshold"] = 0.3
    if told == "negatives":
        given["label"] = np.where(blocked, -1, table["label"])
    evaluation = backtest(given, settings)
    facts, made = summary(evaluation), columns(evaluation)
    assert made["unreported"][blocked].all()
    assert made["unreported"].sum() <= blocked.sum() + 10
    compared = np.ones(ROWS, bool) if told == "negatives" else ~made["immature"]
    assert facts["left_out"] == (~compared).sum() < 300
    ours, theirs = (
        costs(table["label"], made[side] == "block")[compared].sum()
        for side in ("action", "baseline")
    )
    found = facts["saving_range"]
    assert found["total"][0] <= theirs - ours <= found["total"][1]
    assert found["share"][0] <= 1 - ours / theirs <= found["share"][1]
    assert found["total"][1] - found["total"][0] == 2 * found["differing"]
    unknown = "cost_ratio", "saving", "recall", "false_positive_rate", "best_threshold"
    assert [facts[name] for name in unknown] == [None] * 5
    assert ("cannot be known" in facts["headline"]) == (found["total"][0] <= 0 <= found["total"][1])
    assert any("count as unknown" in each for each in facts["warnings"])


def test_where_the_unknown_rows_decide_the_sign_the_headline_says_so(backtest):
    table = payments(rows=2000)
    blocked = table["scores"] > 0.1
    given = history(table, blocked) | {"baseline": np.where(blocked, "block", "allow")}
    evaluation = backtest(given, CHARGEBACKS | {"learner.beta": 3, "learner.warm_up": 0})
    facts = summary(evaluation)
    low, high = facts["saving_range"]["total"]
    assert low < 0 < high
    assert "it cannot be known whether" in facts["headline"]
    assert not {"nan", "None"} & set(report(evaluation).replace(">", " ").split())


def test_where_both_block_the_unknown_rows_the_saving_is_known(backtest):
    table = payments()
    given = history(table, table["scores"] > 0.9)
    settings = CHARGEBACKS | {"decisions.baseline_threshold": 0.9, "costs.false_negative": 5}
    evaluation = backtest(given, settings, learners=["adaptive"])
    facts, made = summary(evaluation), columns(evaluation)
    ours, theirs = (
        costs(table["label"], made[side] == "block", 5)[~made["immature"]].mean()
        for side in ("action", "baseline")
    )
    assert facts["saving"]["per_event"] == pytest.approx(theirs - ours)
    assert facts["saving"]["share"] is None
    assert "less than those of your threshold of 0.9." in facts["headline"]


def test_a_full_table_shows_the_truth_beside_the_live_estimate(backtest):
    table, cut = payments(), {"decisions.baseline_threshold": 0.95}
    evaluation = backtest(table, CHARGEBACKS | cut | {"feedback.holdout": 0.3})
    facts, made = summary(evaluation), columns(evaluation)
    assert facts["labelled"] == ROWS
    assert facts["cost"] == pytest.approx(costs(table["label"], made["action"] == "block").mean())
    live, held_out = facts["chargeback"], made["holdout"]
    assert set(made["action"][held_out]) == {"allow"}
    assert live["holdout_cost"] == (2 * table["label"] - 1)[held_out].sum()
    assert live["labels_received"] == (made["action"] == "allow").sum()
    low, high = live["estimated_saving"]["per_event_interval"]
    assert low < facts["saving"]["per_event"] < high
    assert 'id="chargeback"' in report(evaluation)
    blind = summary(backtest(table, CHARGEBACKS | {"learner.beta": 3, "learner.warm_up": 0}))
    assert blind["chargeback"]["estimated_saving"] is None
    assert blind["chargeback"]["sentence"].startswith("A live job's saving cannot be known")


@pytest.mark.parametrize("shadow", [False, True])
def test_a_guard_is_not_the_learners_doing(backtest, drifting, shadow):
    table = drifting | {"time": drifting["time"][0] + np.arange(3000) * np.timedelta64(1, "m")}
    settings = {"guards.capacity_per_hour": {"block": 5}, "guards.shadow": shadow}
    evaluation = backtest(table, settings, learners=["threshold"])
    facts = summary(evaluation)
    assert "never left the baseline. The same guards apply" in facts["headline"]
    assert facts["cost_ratio"] == (facts["proposed"] or facts)["cost_ratio"] == 1
    assert 0 < facts["learners"]["boltzmann"]["actions"]["block"] <= 5 * 51
    assert facts["baseline"]["actions"]["block"] <= 5 * 51
    assert not shadow or facts["taken"]["actions"]["block"] > 5 * 51
    assert "best threshold in hindsight (unguarded)" in report(evaluation)

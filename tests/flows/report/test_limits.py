"""Each limit in the report, against what the decisions show."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.report.guard_tallies import BusiestHour
from flows.report.summary import summary
from flows.text import percent
from tests.flows.report.test_honesty import CHARGEBACKS, columns, history, payments
from tests.flows.report.test_verdict import slow, tiles_of, verdict_of

HOUR = 3_600_000
REVIEWS = {
    "decisions.actions": ["allow", "block", "review"],
    "costs.matrix": [[0, 3, 0.3], [5, 0, 0.3]],
}


def busiest(times, keys):
    """The most events of one key in any hour."""
    hours = (keys[(start <= times) & (times < start + HOUR)] for start in times)
    return max((max(Counter(hour).values()) for hour in hours), default=0)


def rows_of(page):
    return [
        row.locator("th, td").all_inner_texts() for row in page.locator("#limits tbody tr").all()
    ]


def with_burst(keys, rows=4000):
    """At the end, the first key's negatives score high."""
    table, key = payments(rows=rows), np.arange(rows) % keys
    burst = (np.arange(rows) > 0.85 * rows) & (key == 0) & (table["label"] == 0)
    return table | {"scores": np.where(burst, 0.999, table["scores"]), "key": key.astype(str)}


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 2)), max_size=40), st.integers(1, 9))
def test_the_busiest_hour_is_found_in_batches_of_any_size(events, size):
    minutes, slots = np.array(events, np.int64).reshape(-1, 2).T
    times, hour = minutes.cumsum() * 60_000, BusiestHour()
    for start in range(0, len(times), size):
        hour.add(times[start : start + size], slots[start : start + size])
    assert hour.events == busiest(times, slots)
    inside = (slots == hour.slot) & (hour.start <= times) & (times < hour.start + HOUR)
    assert inside.sum() == hour.events


@pytest.mark.parametrize(("keys", "shadow"), [slow(1, False), (1, True), (20, False)])
def test_a_missed_ceiling_is_the_verdict(backtest, opened, keys, shadow):
    table, settings = with_burst(keys), {"guards.max_fpr": 0.03, "guards.shadow": shadow}
    evaluation = backtest(table, settings, delay="7d", learners=["threshold"])
    page, made, negative = opened(evaluation), columns(evaluation), table["label"] == 0
    blocked = made["proposed" if shadow else "action"] == "block"
    overall, worst = blocked[negative].mean(), blocked[negative & (table["key"] == "0")].mean()
    assert (overall < 0.03) == (keys > 1)
    assert verdict_of(page)[0] == "bad"
    whose = " for key 0" * (keys > 1)
    assert page.inner_text("h1") == (
        f"The false-positive rate was {percent(worst)}{whose}, above its limit of 3%."
    )
    ((_, result, ours, theirs),) = rows_of(page)
    assert (result, ours.split()[0]) == ("Missed", percent(overall))
    assert theirs.startswith(f"{percent(overall)}, missed")
    assert tiles_of(page)["False-positive rate"][1] == "Limit missed"
    assert "worst day, from 2" in ours


def test_small_keys_above_the_ceiling_by_chance_do_not_miss_it(backtest):
    table = payments() | {"key": (np.arange(6000) % 300).astype(str)}
    settings = {"guards.max_fpr": 0.02, "guards.block_above": 0.7}
    ceiling, _ = summary(backtest(table, settings, learners=["threshold"]))["limits"]
    assert ceiling["held"]
    assert ceiling["learner"]["worst_key_value"] > 0.05
    assert "none beyond chance" in ceiling["sentence"]


@pytest.mark.parametrize(
    ("rows", "limit", "score", "held"),
    [(40, 0.3, 0.1, None), (200, 0.01, 0.1, None), (300, 0.01, 0.1, True), (40, 0.05, 0.9, False)],
)
def test_few_negatives_tell_only_a_clear_excess(backtest, rows, limit, score, held):
    table = {"time": range(rows), "label": [0] * rows, "scores": [score] * rows}
    facts = summary(backtest(table, {"guards.max_fpr": limit}, learners=["threshold"]))
    assert facts["limits"][0]["held"] is held


def test_the_busiest_hour_keeps_its_time_at_midnight(backtest):
    table = payments(rows=3) | {"scores": [0.9] * 3}
    facts = summary(backtest(table, {"guards.capacity_per_hour": {"block": 9}}))
    assert facts["limits"][0]["learner"]["note"] == "from 1 Jan 2024 00:00 UTC"


@pytest.mark.parametrize("chargebacks", [True, False])
def test_a_history_without_the_labels_of_blocks_cannot_tell_the_ceiling(backtest, chargebacks):
    table, settings = payments(rows=2000), {"guards.max_fpr": 0.1}
    if chargebacks:
        table = history(table, table["scores"] > 0.3)
        settings |= CHARGEBACKS | {"feedback.holdout": 0.1}
    else:
        table["label"][table["scores"] > 0.3] = -1
    (ceiling,) = summary(backtest(table, settings))["limits"]
    assert ceiling["held"] is ceiling["learner"]["value"] is None


def test_all_limits_are_on_the_first_screen_and_bind_every_side(backtest, opened):
    table = payments(rows=1500) | {"key": ["a", "b", "b"] * 500}
    table["time"] = table["time"][0] + np.arange(1500) * np.timedelta64(10, "s")
    settings = REVIEWS | {
        "guards.max_fpr": 0.05,
        "guards.capacity_per_hour": {"block": 2},
        "guards.shared_capacity_per_hour": {"review": 10},
        "guards.allow_below": 0.01,
        "guards.block_above": 0.9,
    }
    evaluation = backtest(table, settings, learners=["threshold"])
    page, made = opened(evaluation), columns(evaluation)
    times, scores = made["time"].astype(np.int64), table["scores"]
    blocks = busiest(times[(own := made["action"] == "block")], made["key"][own])
    ceiling, by_key, shared, low, high = rows = rows_of(page)
    assert [row[1] for row in rows] == ["Held", "Missed", "Held", "Held", "Held"]
    assert "at most 5% for each key" in ceiling[0]
    assert by_key[2].startswith(f"{blocks} in the busiest hour\nkey b, from 1 Jan 2024")
    assert page.inner_text("h1").startswith(f"“block” was chosen {blocks} times in one hour")
    for side in ("action", "baseline", "action_boltzmann"):
        reviews = times[made[side] == "review"]
        assert busiest(reviews, reviews * 0) == 10
    assert [cell.split()[0] for cell in shared[2:]] == ["10", "10"]
    assert low[2] == "allowed {0} of {0} such events".format((scores < 0.01).sum())
    assert high[2] == "blocked {0} of {0} such events".format((scores > 0.9).sum())
    box = page.locator("#limits").bounding_box()
    assert box["y"] + box["height"] < 800


def test_a_bound_that_only_sends_to_review_is_missed_until_the_block_is_named(backtest):
    settings = {
        "decisions.actions": ["allow", "review", "block"],
        "costs.matrix": [[0, 0.3, 3], [5, 0.3, 0]],
        "guards.block_above": 0.9,
    }
    unnamed, named = (
        summary(backtest(payments(rows=500), settings | more, learners=["threshold"]))
        for more in ({}, {"decisions.flagging": ["block"]})
    )
    assert (unnamed["limits"][0]["held"], named["limits"][0]["held"]) == (False, True)
    assert any("decisions.flagging" in warning for warning in unnamed["warnings"])

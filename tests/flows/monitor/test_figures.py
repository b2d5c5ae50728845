import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from flows.messages import Superseded, Versions
from flows.monitor import recent, revisions, wording
from flows.monitor import tally as tally_module
from flows.monitor.drift import BLOCK, ScoreDrift
from flows.monitor.figures import Reading
from flows.monitor.keys import KeyQuery
from flows.monitor.page import render
from flows.monitor.timeline import PERIODS, Timeline
from flows.text import UNKNOWN
from producers.messages.times import EARLIEST, LATEST
from tests.support.job_outputs import NOON, decision, outcome
from tests.support.monitored import (
    HOUR,
    MINUTE,
    headlines,
    messages,
    retractions,
    shown,
    steady_rows,
    tallied,
)


def test_figures_overall_and_by_key():
    rows = [
        ("x", "0", "allow", "block"),
        ("x", "0", "allow", "allow"),
        ("x", "1", "block", "allow"),
        ("x", "1", "allow", "allow"),
        ("y", "0", "block", "block"),
    ]
    decisions = [decision("a", action, key=key, baseline=base) for key, _, action, base in rows]
    outcomes = [outcome(n, *row[1:], key=row[0]) for n, row in enumerate(rows)]
    tally = tallied(decisions * 2, outcomes)

    overall = headlines(tally)
    assert overall["Saving"] == ("50.0%", "cost 2, baseline 4")
    assert overall["Decisions"] == ("10",)
    assert overall["False-positive rate"] == ("33.3%", "baseline 66.7%")
    assert overall["Recall"] == ("50.0%", "baseline 0.0%")
    facts = dict(wording.facts(shown(tally)))
    assert (facts["Decisions a second"], facts["Label coverage"]) == ("1.0", "50.0%")
    assert shown(tally).median_delay == pytest.approx(HOUR, rel=0.05)
    assert headlines(tally, "x")["Saving"][0] == "66.7%"
    assert headlines(tally, "y")["Recall"][0] == UNKNOWN
    assert [each[:2] for each in shown(tally).actions] == [("allow", 6), ("block", 4)]


@pytest.mark.parametrize(("seed", "delay"), [(0, 0), (1, 7 * 24 * HOUR)])
def test_a_window_has_the_newest_decisions_and_the_labels_that_came_last(seed, delay):
    decisions, outcomes = messages(steady_rows(180, seed=seed), MINUTE, delay)
    tally = tallied(decisions, outcomes)
    for key in (None, "a"):
        recent = shown(tally, key, window=HOUR).recent
        # An hour before the last event lies in the period from minute 115.
        kept = [one for one in outcomes[115:] if key in (None, one.key)]
        assert (recent.decisions, recent.labels) == (len(kept), len(kept))
        assert recent.cost == (
            sum(one.cost for one in kept),
            sum(one.baseline_cost for one in kept),
        )


def test_labels_that_have_stopped_leave_the_window():
    decisions, outcomes = messages(steady_rows(300), MINUTE)
    figures = shown(tallied(decisions, outcomes[:100]), window=HOUR)
    assert (figures.recent.saved, figures.lifetime.labels) == (None, 100)
    assert list(wording.unknowns(figures)) == [
        "The recent saving and the recent error rates cannot be known, as no label has come lately."
    ]


@pytest.mark.parametrize("remembered", [1000, 10])
def test_a_retraction_counts_in_the_window_of_its_label(monkeypatch, remembered):
    monkeypatch.setattr(revisions, "REMEMBERED", remembered)
    decisions, outcomes = messages([("a", "1", "allow", "block")] * 180, MINUTE)
    tally = tallied(decisions)
    for start in range(0, 180, 10):
        tally.add_outcomes(0, outcomes[start : start + 10])
    tally.add_outcomes(0, retractions([*outcomes[:50], *outcomes[130:133]], 180))
    figures = shown(tally, window=HOUR)
    assert (figures.recent.cost.own, figures.lifetime.cost.own) == (65 - 3, 180 - 53)


def test_only_the_last_revision_counts():
    first = outcome(0, "1", "allow", "block")
    corrected = outcome(
        1,
        "0",
        "allow",
        "block",
        revision=1,
        status="corrected",
        previous=Superseded("1", 1, 0, None),
    )
    retracted = outcome(
        2,
        None,
        "allow",
        "block",
        revision=2,
        status="retracted",
        previous=Superseded("0", 0, 1, None),
    )
    direct = shown(tallied([decision()], [outcome(0, "0", "allow", "block")])).sums
    assert shown(tallied([decision()], [first, corrected])).sums == direct
    unlabelled = shown(tallied([decision()])).sums
    assert shown(tallied([decision()], [first, corrected, retracted])).sums == unlabelled


def test_repeats_after_a_restart_count_once_and_gaps_are_reported():
    repeated = [outcome(n, "1", "allow", "allow") for n in (0, 1, 2, 1, 2, 3, 7)]
    figures = shown(tallied([decision()], repeated))
    assert figures.lifetime.cost.own == 5
    assert list(wording.notes(figures)) == ["3 outcomes were deleted before they were read."]


def test_audited_labels_stand_for_the_unaudited():
    outcomes = [outcome(0, "1", "block", "block"), outcome(1, "1", "allow", "allow", weight=9.0)]
    assert headlines(tallied([decision()], outcomes))["Estimated recall"][0] == "10.0%"


def test_nothing_is_claimed_where_allowed_events_get_no_label():
    decisions = [decision(label_chance=0.0), decision(action="block")]
    figures = shown(tallied(decisions, [outcome(0, "1", "block", "allow")]))
    assert (figures.lifetime.saved, figures.lifetime.recall.own) == (None, None)
    assert "--audit" in next(wording.unknowns(figures))


def test_label_names_that_the_monitor_lacks_leave_the_rates_unknown():
    figures = shown(tallied([decision()], [outcome(0, "benign", "allow", "allow")]))
    assert "benign is not among 0, 1" in figures.concerns[0].detail
    assert figures.lifetime.recall.own is figures.lifetime.false_positive_rate.own is None


@pytest.mark.parametrize(
    ("labels", "named", "rate"),
    [
        (("adware", "benign", "trojan"), {}, 0.25),
        (("adware", "other", "trojan"), {}, None),
        (("adware", "other", "trojan"), {"harmless": "other"}, 0.25),
    ],
)
def test_false_positives_are_among_the_harmless_class_if_there_is_one(labels, named, rate):
    chances = {"probabilities": dict.fromkeys(labels, 0.0)}
    rows = [(labels[1], labels[1])] * 3 + [(labels[1], "trojan")] + [("adware", "trojan")] * 4
    judged = [outcome(n, *row, row[1], **chances) for n, row in enumerate(rows)]
    figures = shown(tallied([], judged, labels, **named))
    assert figures.lifetime.false_positive_rate.own == rate
    assert ("--harmless" in " ".join(wording.unknowns(figures))) == (rate is None)


def test_blocks_count_as_caught_in_any_order_of_the_actions():
    chances = {"probabilities": dict.fromkeys(["allow", "review", "block"], 0.0)}
    taken = ["block"] * 3 + ["review"]
    judged = [outcome(n, "1", action, "allow", **chances) for n, action in enumerate(taken)]
    assert shown(tallied([], judged)).lifetime.recall.own == 0.75


def test_costs_that_are_rewards_give_an_amount_and_no_share():
    rewarded = [outcome(0, "1", "block", "allow", cost=-5.0, baseline_cost=-2.0)]
    assert headlines(tallied([], rewarded))["Saving"][0] == "3"


@pytest.mark.parametrize(
    ("reading", "word"),
    [
        (Reading(NOON), "Running"),
        (Reading(NOON, stale="Kafka is away"), "Stale"),
        (Reading(NOON, history=0.5), "Reading"),
        (Reading(NOON + HOUR), "Idle"),
    ],
)
def test_only_fresh_and_whole_figures_are_good(reading, word):
    verdict = wording.verdict(shown(tallied([decision()]), reading=reading))
    assert (verdict.word, verdict.tone == "good") == (word, word == "Running")


@pytest.mark.parametrize(
    ("query", "listed"),
    [
        (KeyQuery(), ["busy", "Loses", "gains", "new"]),
        (KeyQuery(sort="saving"), ["Loses", "busy", "gains", "new"]),
        (KeyQuery(sort="saving", reverse=True), ["gains", "busy", "Loses", "new"]),
        (KeyQuery(sort="key"), ["busy", "gains", "Loses", "new"]),
        (KeyQuery(find="lO"), ["Loses"]),
        (KeyQuery(page=9, per_page=3), ["new"]),
    ],
)
def test_keys_are_found_and_sorted_with_unknown_figures_last(query, listed):
    rows = [("busy", "0", "allow", "allow")] * 4 + [("Loses", "0", "block", "allow")] * 3
    rows += [("gains", "0", "allow", "block")] * 2 + [("new", None, "allow", "allow")]
    assert [row.key for row in shown(tallied(*messages(rows)), keys=query).keys.rows] == listed


def test_drift_is_told_by_model_and_key_and_restarts_with_new_models():
    random, drift = np.random.default_rng(0), ScoreDrift(2)
    keys = np.arange(2 * BLOCK) % 2
    for shift in (0, 0.3, 0.3):
        scores = random.uniform(0, 0.6, (2 * BLOCK, 2))
        scores[keys == 1, 1] += shift
        drift.add("old", keys, scores)
    means = [one.latest_mean for key in (0, 1) for one in drift.of(np.array([key]))]
    assert means == pytest.approx([0.3, 0.3, 0.3, 0.6], abs=0.02)
    drift.add("new", keys, scores)
    assert drift.of(keys[:2]) == []


@given(st.lists(st.integers(1, 3 * BLOCK), min_size=1, max_size=6))
def test_drift_does_not_depend_on_batches(sizes):
    random = np.random.default_rng(0)
    keys, scores = random.integers(0, 2, sum(sizes)), random.random((sum(sizes), 1))
    whole, pieces = ScoreDrift(2), ScoreDrift(2)
    whole.add("m", keys, scores)
    for rows in np.split(np.arange(len(keys)), np.cumsum(sizes)[:-1]):
        pieces.add("m", keys[rows], scores[rows])
    shares = [[each.latest_shares for each in drift.of(np.arange(2))] for drift in (whole, pieces)]
    np.testing.assert_allclose(*shares)


@given(st.lists(st.lists(st.integers(EARLIEST, LATEST), min_size=1, max_size=150), max_size=4))
def test_the_timeline_keeps_every_count_in_few_periods(batches):
    timeline = Timeline(1, 1)
    for times in batches:
        timeline.add(np.zeros(len(times), int), np.array(times), 0, np.ones((len(times), 1)))
    assert timeline.totals().sum() == sum(map(len, batches))
    assert len(timeline.series(None)[0]) <= PERIODS


def test_a_wild_time_does_not_flatten_the_charts():
    times = [NOON + n * HOUR for n in range(80)] + [EARLIEST, LATEST]
    figures = shown(tallied([decision(time=time) for time in times]))
    assert figures.lifetime.decisions == 82
    assert (figures.lifetime_series.times // HOUR * HOUR).tolist() == times[:80]


def test_the_page_draws_without_labels_and_to_the_ends_of_time():
    assert "<svg" in render(shown(tallied([decision(time=EARLIEST), decision(time=LATEST)])))


def test_memory_stays_bounded_however_many_names_come(monkeypatch):
    monkeypatch.setattr(tally_module, "MAX_KEYS", 50)
    monkeypatch.setattr(revisions, "REMEMBERED", 50)
    monkeypatch.setattr(recent, "_LEAST_PENDING", 50)
    tally = tallied()

    def feed(start):
        numbers = range(start, start + 1000)
        made = [decision(f"{n}", f"a{n}", key=f"k{n}", time=n * HOUR) for n in numbers]
        tally.add_decisions(made, np.full(1000, NOON), NOON)
        tally.add_outcomes(0, [outcome(n, "1", f"a{n}", "allow", key=f"k{n}") for n in numbers])
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        held = [feed(1000 * batch) for batch in range(7)]
    finally:
        tracemalloc.stop()
    assert held[-1] - held[2] < 4 * 4000, "under four bytes for each new name"
    figures = shown(tally)
    assert (figures.lifetime.decisions, figures.lifetime.labels) == (7000, 7000)
    others = figures.keys.rows[0]
    assert (others.key, others.lifetime.decisions) == ("(others)", 6950)


def test_the_models_weights_and_what_retraining_saved():
    versions = Versions("<new>", "settings", "job", "retrained")
    weights = {"old": 0.25, "<new>": 0.25, "retrained": 0.5}
    first = replace(decision("a"), versions=replace(versions, models="old", challenger=None))
    later = replace(first, time=first.time + HOUR, versions=versions, model_weights=weights)
    assert not wording.model_lines(shown(tallied([first])))
    assert "unknown until" in wording.model_lines(shown(tallied([first, later])))[1]
    saved = [replace(outcome(n, "1", "allow", "allow"), challenger_saving=3.0) for n in range(3)]
    was = Superseded("1", 1.0, 1.0, None, challenger_saving=3.0)
    saved[2] = replace(saved[2], previous=was, revision=1, challenger_saving=0.0)
    figures = shown(tallied([first, later], saved))
    bands = {name: band.tolist() for name, band in figures.models.bands.items()}
    assert bands == {"old": [1, 0.25], "<new>": [0, 0.25], "challengers": [0, 0.5]}
    assert wording.model_lines(figures)[1].startswith("Retraining has saved 3, or 60")
    page = render(figures)
    assert "Weights of the models" in page
    assert "<new>" not in page


@pytest.mark.parametrize(
    ("differing", "word"), [(19, "too little evidence"), (20, "could be chance")]
)
def test_only_an_interval_says_that_a_loss_could_be_chance(differing, word):
    rows = steady_rows(2000)
    rows = [(key, label, baseline, baseline) for key, label, _, baseline in rows]
    decisions, outcomes = messages(rows + [("a", "0", "block", "allow")] * differing, step=MINUTE)
    outcomes[-1].cost = 1000.0
    assert (
        wording.saving_verdict(shown(tallied(decisions, outcomes)).lifetime).word
        == f"Loss, but {word}"
    )


def test_it_is_not_good_while_labels_that_are_due_may_still_follow_a_catch_up():
    decisions, outcomes = messages(steady_rows(3000), step=5000)
    tally = tallied(decisions, outcomes[:2000])
    assert wording.verdict(shown(tally)).word == "Waiting"
    assert (
        wording.verdict(shown(tally, reading=Reading(NOON + MINUTE))).text == "Labels have stopped"
    )


def test_parts_of_a_concern_keep_their_own_starts():
    decisions, outcomes = messages(
        steady_rows(6000, "a") + [("a", "0", "block", "allow")] * 1500, step=4000
    )
    for one in decisions[-150:]:
        one.scores = [0.99]
    (concern,) = shown(tallied(decisions, outcomes)).concerns
    assert concern.since == pytest.approx(decisions[6000].time, abs=5 * MINUTE)
    assert re.search(r"Mean score [^A-Z]* That is since 15 Nov 2023 20:(09|10)", concern.detail)

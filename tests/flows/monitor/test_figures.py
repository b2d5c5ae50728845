import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from flows.messages import Superseded, Versions
from flows.monitor import tally as tally_module
from flows.monitor import wording
from flows.monitor.drift import BLOCK, ScoreDrift
from flows.monitor.figures import figures_of
from flows.monitor.page import render
from flows.monitor.tally import Tally
from flows.monitor.timeline import PERIODS, Timeline
from flows.settings.names import Naming
from producers.messages.times import EARLIEST, LATEST
from tests.support.job_outputs import NOON, decision, letter, outcome

HOUR = 3_600_000


def tallied(decisions=(), outcomes=()):
    tally = Tally(Naming(("0", "1")))
    tally.add_decisions(list(decisions), np.full(len(decisions), NOON), NOON)
    tally.add_outcomes(0, outcomes)
    return tally


def shown(tally, key=None):
    return figures_of(tally, NOON, key=key, listed_keys=10)


def headlines(tally, key=None):
    return {each.title: each[1:] for each in wording.headlines(shown(tally, key))}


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
    assert overall["Decisions"] == ("10", "1.0 a second")
    assert overall["False-positive rate"] == ("33.3%", "baseline 66.7%")
    assert overall["Recall"] == ("50.0%", "baseline 0.0%")
    assert overall["Label coverage"] == ("50.0%", "5 labelled")
    assert shown(tally).scope.median_delay == pytest.approx(HOUR, rel=0.05)
    assert headlines(tally, "x")["Saving"][0] == "66.7%"
    assert headlines(tally, "y")["Recall"][0] == wording.UNKNOWN
    assert [(each.name, each.taken) for each in shown(tally).scope.actions] == [
        ("allow", 6),
        ("block", 4),
    ]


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
    direct = shown(tallied([decision()], [outcome(0, "0", "allow", "block")])).scope.sums
    assert shown(tallied([decision()], [first, corrected])).scope.sums == direct
    unlabelled = shown(tallied([decision()])).scope.sums
    assert shown(tallied([decision()], [first, corrected, retracted])).scope.sums == unlabelled


def test_repeats_after_a_restart_count_once_and_gaps_are_reported():
    tally = tallied(
        [decision()], [outcome(n, "1", "allow", "allow") for n in (0, 1, 2, 1, 2, 3, 7)]
    )
    tally.add_letters([letter("events", 5), letter("events", 6), letter("events", 5)])
    figures = shown(tally)
    assert figures.scope.sums.cost == 5
    assert figures.letter_counts == {"malformed": 2}
    assert figures.warnings == ["3 outcomes were deleted before they were read."]


def test_audited_labels_stand_for_the_unaudited():
    outcomes = [outcome(0, "1", "block", "block"), outcome(1, "1", "allow", "allow", weight=9.0)]
    assert headlines(tallied([decision()], outcomes))["Estimated recall"][0] == "10.0%"


def test_no_saving_is_claimed_where_feedback_hides_the_thresholds_cost():
    outcomes = [outcome(0, "0", "allow", "block"), outcome(1, None, "allow", "block", cost=1.0)]
    assert shown(tallied([decision()], outcomes)).scope.saving is None


def test_labels_only_for_blocks_give_a_warning():
    decisions = [decision(action=action) for action in ("allow", "block") * 100]
    one_sided = [outcome(n, "1", "block", "block") for n in range(100)]
    even = [outcome(n, "1", ("allow", "block")[n % 2], "block") for n in range(100)]
    assert "100% of block but 0% of allow" in shown(tallied(decisions, one_sided)).warnings[0]
    assert not shown(tallied(decisions, even)).warnings
    # What the job writes with the advised --feedback selective --audit 0.1.
    audited = [decision(audit=n < 10, label_chance=0.1) for n in range(100)] + decisions[1::2]
    answers = [outcome(100 + n, "0", "allow", "allow", weight=10.0) for n in range(10)]
    assert not shown(tallied(audited, one_sided + answers)).warnings


def test_label_names_that_the_monitor_lacks_give_a_warning():
    (warning,) = shown(tallied([decision()], [outcome(0, "benign", "allow", "allow")])).warnings
    assert "'benign' is not among 0, 1" in warning


def test_shadow_mode_shows_what_the_learner_would_have_saved():
    outcomes = [
        outcome(n, "1", "allow", "allow", proposed=action, proposed_cost=cost)
        for n, (action, cost) in enumerate([("block", 0)] * 3 + [("allow", 1)])
    ]
    scope = shown(tallied([decision(proposed="block")] * 4, outcomes)).scope
    assert scope.saving == 0
    assert wording.shadow_verdict(scope).endswith("a saving of 75.0%.")


def test_drift_is_told_by_model_and_key_and_restarts_with_new_models():
    random, drift = np.random.default_rng(0), ScoreDrift(2)
    keys = np.arange(2 * BLOCK) % 2
    for shift in (0, 0.3, 0.3):
        scores = random.uniform(0, 0.6, (2 * BLOCK, 2))
        scores[keys == 1, 1] += shift
        drift.add("old", keys, scores)
    levels = [list(map(wording.drift_level, drift.of(np.array([key])))) for key in (0, 1)]
    assert levels == [["steady", "steady"], ["steady", "large shift"]]
    assert drift.of(np.array([1]))[1].latest_mean == pytest.approx(0.6, abs=0.02)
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
    indices = [[each.index for each in drift.of(np.arange(2))] for drift in (whole, pieces)]
    assert indices[0] == pytest.approx(indices[1])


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
    assert figures.scope.sums.decisions == 82
    assert figures.period_starts.tolist() == times[:80]


def test_the_page_draws_without_labels_and_to_the_ends_of_time():
    assert "<svg" in render(shown(tallied([decision(time=EARLIEST), decision(time=LATEST)])))


def test_memory_stays_bounded_however_many_names_come(monkeypatch):
    monkeypatch.setattr(tally_module, "MAX_KEYS", 50)
    monkeypatch.setattr(tally_module, "_REMEMBERED_LETTERS", 50)
    tally = Tally(Naming(("0", "1")))

    def feed(start):
        numbers = range(start, start + 1000)
        made = [decision(f"{n}", f"a{n}", key=f"k{n}", time=n * HOUR) for n in numbers]
        tally.add_decisions(made, np.full(1000, NOON), NOON)
        tally.add_outcomes(0, [outcome(n, "1", f"a{n}", "allow", key=f"k{n}") for n in numbers])
        tally.add_letters(letter("events", n, f"kind{n}") for n in numbers)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        held = [feed(1000 * batch) for batch in range(6)]
    finally:
        tracemalloc.stop()
    assert held[-1] - held[1] < 4 * 4000, "under four bytes for each new name"
    figures = shown(tally)
    assert (figures.scope.sums.decisions, figures.scope.sums.labelled) == (6000, 6000)
    assert (figures.keys[0].key, figures.keys[0].sums.decisions) == ("(others)", 5950)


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
    assert "Weights of the models by period" in page
    assert "<new>" not in page

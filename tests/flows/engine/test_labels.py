"""What becomes of each kind of label."""

import numpy as np
import pytest

from producers.messages.times import LATEST
from tests.support.engine import DAY, HOUR, Harness, event, label
from tests.support.traffic import tidy_stream

WINDOWS = {"label_window": "2h", "early_window": "1h"}


def hours(count, start=0):
    """Traffic that moves the clock."""
    return [event(f"tick{start + n}", (start + n) * HOUR) for n in range(1, count + 1)]


def story(harness):
    return [(one["id"], one["status"], one["label"], one["revision"]) for one in harness.outcomes]


def test_a_label_is_joined_with_its_decision(tmp_path):
    harness = Harness(tmp_path, costs={"false_negative": 5}).play(
        [event("a", 1, 0.1), label("a", 1, 9)]
    )
    (outcome,) = harness.outcomes
    assert (outcome["time"], outcome["label_time"], outcome["action"]) == (1, 9, "allow")
    assert (outcome["cost"], outcome["baseline_cost"]) == (5, 5)
    assert (harness.engine.counters.cost, harness.engine.ledger.waiting) == (5, 0)


def test_an_early_label_waits_and_does_not_inform_its_own_decision(tmp_path):
    harness = Harness(tmp_path).play([label("a", 1), label("lost", 1), event("a", scores=0.1)])
    assert harness.decisions[0]["probabilities"] == {"allow": 1, "block": 0}
    assert story(harness) == [("a", "labelled", "1", 0)]
    assert harness.counts == {
        "labels_early_matched": 1,
        "labels_early_waiting": 1,
        "events_decided": 1,
    }


def test_a_label_whose_event_never_comes_is_unmatched(tmp_path):
    harness = Harness(tmp_path, ledger=WINDOWS).play(
        [label("a", 1), *hours(2), event("a", 2 * HOUR)]
    )
    assert harness.counts == {"labels_unmatched": 1, "events_decided": 3}


def test_duplicates_corrections_and_retractions(tmp_path):
    values = [1, 1, 0, None, None, 1]
    harness = Harness(tmp_path).play([event("a", scores=0.1), *(label("a", one) for one in values)])
    assert story(harness) == [
        ("a", "labelled", "1", 0),
        ("a", "corrected", "0", 1),
        ("a", "retracted", None, 2),
        ("a", "corrected", "1", 3),
    ]
    assert harness.outcomes[1]["previous"]["cost"] == 1
    assert harness.counts["labels_duplicate"] == 2
    assert harness.engine.counters.cost == 1


def test_a_correction_leaves_boltzmann_as_if_the_label_had_been_right(tmp_path_factory):
    stream = tidy_stream(2000)
    wrong = [at for at, message in enumerate(stream) if "label" in message][100:1500:7]
    spoiled = [
        one | {"label": 1 - one["label"]} if at in wrong else one for at, one in enumerate(stream)
    ]
    probes = [event(f"p{n}", stream[-1]["time"], n / 20, key="pe") for n in range(20)]

    def chances(messages):
        harness = Harness(
            tmp_path_factory.mktemp("state"),
            learner={"name": "boltzmann", "beta": 0.1, "half_life": 500},
        )
        harness.play(messages[:3000]).restart().play(messages[3000:] + probes)
        return [one["probabilities"]["block"] for one in harness.decisions[-20:]]

    assert chances(spoiled + [stream[at] for at in wrong]) == pytest.approx(chances(stream))
    assert chances(spoiled) != pytest.approx(chances(stream))


def test_a_label_after_the_window_is_expired(tmp_path):
    harness = Harness(tmp_path, ledger=WINDOWS).play(
        [event("a"), *hours(3), label("a", 1, 3 * HOUR)]
    )
    assert harness.counts == {"labels_expired": 1, "decisions_expired": 1, "events_decided": 4}


def test_silence_can_be_made_to_mean_a_label(tmp_path):
    harness = Harness(tmp_path, ledger={"assume_label": 0, "assume_after": "90m"})
    harness.play([event("a"), event("b"), label("b", 1)]).restart()
    harness.play([*hours(2), label("a", 1, 2 * HOUR)])
    assert story(harness)[1:] == [("a", "assumed", "0", 0), ("a", "corrected", "1", 1)]
    assert harness.outcomes[1]["label_time"] == 1.5 * HOUR


def test_an_assumed_label_is_dated_no_later_than_a_reader_can_take(tmp_path):
    harness = Harness(tmp_path, ledger={"assume_label": 0, "assume_after": "90m"})
    harness.play([*hours(2), event("a", LATEST), *hours(4, start=2)])
    assert [one["label_time"] for one in harness.outcomes if one["id"] == "a"] == [LATEST]


@pytest.mark.parametrize("name", ["\U0001f600" * 1024, 10**4000], ids=["text", "number"])
def test_the_longest_names_and_an_unlisted_context_fit_their_record(tmp_path, name):
    tables = {"ledger": {"assume_label": 0, "assume_after": "1h"}, "decisions": {"contexts": [1]}}
    harness = Harness(tmp_path, **tables).play([event(name, key=name, context=2**70)])
    outcome = harness.restart().play(hours(2)).outcomes[0]
    assert outcome["id"] == outcome["key"] == str(name)


def test_a_repeated_event_is_decided_again_and_learned_once(tmp_path):
    harness = Harness(tmp_path).play(
        [event("a"), event("a"), label("a", 1), event("a"), label("a", 1)]
    )
    assert (len(harness.decisions), len(harness.outcomes)) == (3, 1)
    assert harness.counts["events_repeated"] == 2


@pytest.mark.parametrize("wild", [250_000 * DAY, -5000 * DAY])
@pytest.mark.parametrize("place", [0, 1, 50])
def test_one_wild_time_neither_expires_the_ledger_nor_stops_its_clock(tmp_path, wild, place):
    messages = tidy_stream(100)
    messages.insert(place, event("wild", wild))
    # A first message has nothing to be judged against, so it can cost one capped jump.
    window = 3 if place else 48
    harness = Harness(tmp_path, ledger={"label_window": f"{window}h"}).play(
        [*messages, event("late", 1)]
    )
    assert harness.counts["labels_matched"] == 100
    harness.play([*hours(window + 2), label("late", 1, (window + 2) * HOUR)])
    assert harness.counts["labels_expired"] == 1


def test_what_exceeds_the_limits_is_counted(tmp_path):
    limits = {"max_entries": 10, "max_keys": 4}
    harness = Harness(tmp_path, ledger=limits, decisions={"sharing": "none"})
    harness.play([event(number, key=f"k{number}") for number in range(25)])
    assert (harness.counts["decisions_evicted"], harness.counts["events_over_key_limit"]) == (
        15,
        21,
    )
    assert harness.play([label(24, 1, key="k24")]).outcomes[0]["key"] == "k24"


def test_a_frozen_job_reports_outcomes_and_learns_nothing(tmp_path):
    harness = Harness(tmp_path, guards={"freeze": True}).play(tidy_stream(500))
    assert all(one["action"] == one["baseline"] for one in harness.decisions)
    assert len(harness.outcomes) == harness.counts["labels_not_learned"] == 500


def test_shadow_mode_acts_as_the_threshold_and_proposes_what_it_would_do(tmp_path_factory):
    live, shadow = (
        Harness(tmp_path_factory.mktemp("state"), guards={"shadow": on}).play(tidy_stream(3000))
        for on in (False, True)
    )
    assert all(one["action"] == one["baseline"] for one in shadow.decisions)
    assert [one["proposed"] for one in shadow.decisions] == [
        one["action"] for one in live.decisions
    ]
    assert sum(one["proposed_cost"] for one in shadow.outcomes) == live.engine.counters.cost
    assert live.engine.counters.cost < shadow.engine.counters.cost


def test_selective_outcomes_weigh_audited_labels_and_ignore_unasked_ones(tmp_path):
    harness = Harness(tmp_path, feedback={"kind": "selective", "audit": 0.2}).play(
        tidy_stream(1000)
    )
    weights = {one["id"]: one["weight"] for one in harness.outcomes}
    for one in harness.decisions:
        assert weights[one["id"]] == (
            1 if one["action"] == "block" else 5 * one.get("audit", False)
        )
    assert harness.counts["labels_unsolicited"] == list(weights.values()).count(0)


@pytest.mark.parametrize("learner", ["exp4s", "ada-greedy", "ada-iltcb", "corral", "adaptive"])
def test_a_cost_teaches_a_bandit_what_the_label_would(tmp_path_factory, learner):
    tables = {"feedback": {"kind": "bandit"}, "learner": {"name": learner}}
    stream = tidy_stream(300)
    told = Harness(tmp_path_factory.mktemp("state"), **tables).play(stream)
    costs = {one["id"]: one["cost"] for one in told.outcomes}
    paid = [
        {"id": one["id"], "key": one["key"], "time": one["time"], "cost": costs[one["id"]]}
        if "label" in one
        else one
        for one in stream
    ]
    harness = Harness(tmp_path_factory.mktemp("state"), **tables)
    assert harness.play(paid[:333]).restart().play(paid[333:]).decisions == told.decisions
    assert np.ptp([one["probabilities"]["block"] for one in told.decisions]) > 0


def test_scattered_wild_times_move_the_clock_by_an_hour_in_all(tmp_path):
    wild = [event(number, 365 * DAY * (number % 10 == 9) + number) for number in range(1000)]
    harness = Harness(tmp_path, ledger={"label_window": "61m"}).play([*wild, label(0, 1, 1000)])
    assert harness.counts["labels_matched"] == 1

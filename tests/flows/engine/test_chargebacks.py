"""Chargeback feedback, the holdout, and labels from several sources."""

import itertools
import logging

import numpy as np
import pytest

import boltzflow
from learners.engine.matching import UNNOTED
from tests.support.engine import DAY, Harness, event, label, setup_from

CHARGEBACKS = {"kind": "chargeback", "mature_after": "10s"}
REVIEW = {
    "decisions": {"actions": ["allow", "block", "review"]},
    "costs": {"matrix": [[0, 1, 0.2], [1, 0, 0.2]]},
}
LATER = [event("later", 20_000), event("still later", 20_001)]


def story(outcomes):
    return [(one["id"], one["status"], one["label"], one["weight"]) for one in outcomes]


@pytest.mark.parametrize("cuts", [(), range(9)])
def test_only_an_allowed_event_s_silence_means_negative(tmp_path, cuts):
    scores = {"good": 0.1, "fraud": 0.1, "caught": 0.9, "reviewed": 0.5, "unanswered": 0.5}
    messages = [event(name, scores=score) for name, score in scores.items()]
    messages += [label("reviewed", 0, 1000, source="analyst"), label("fraud", 1, 5000), *LATER]
    job = Harness(tmp_path, **REVIEW, feedback=CHARGEBACKS).play(messages, cuts)
    job.play([label("reviewed", 1, 21_000), label("good", 1, 21_000)])
    assert story(job.outcomes) == [
        ("reviewed", "labelled", "0", 1),
        ("fraud", "labelled", "1", 1),
        ("good", "assumed", "0", 1),
        ("reviewed", "corrected", "1", 1),
        ("good", "corrected", "1", 1),
    ]


def test_a_blocked_event_teaches_nothing_even_with_a_label(tmp_path):
    job = Harness(tmp_path, feedback=CHARGEBACKS).play([event("a", scores=0.9)])
    learned = job.learned
    job.play([label("a", 0)])
    assert (story(job.outcomes), job.learned) == ([("a", "labelled", "0", 0)], learned)


def test_the_holdout_lets_its_share_through_below_the_cap_and_within_the_bounds(tmp_path):
    feedback = CHARGEBACKS | {"holdout": 0.2, "holdout_cap": 100}
    job = Harness(tmp_path, feedback=feedback, guards={"block_above": 0.95})
    kinds = [(0.9, 100), (0.9, 101), (0.99, 5), (0.1, 5)]
    job.play([event(n, scores=kinds[n % 4][0], amount=kinds[n % 4][1]) for n in range(4000)])
    eligible, over_cap, bound, allowed = (job.decisions[start::4] for start in range(4))
    held = [one for one in eligible if one.get("holdout")]
    assert 160 < len(held) == job.counts["events_held_out"] < 240
    assert held == [one for one in eligible if one["action"] == "allow"]
    assert {(one["decided_by"], one["baseline"], "audit" in one) for one in held} == {
        ("holdout", "block", False)
    }
    assert {(one["label_chance"], *one["probabilities"].values()) for one in eligible} == {
        (0.2, 0.2, 0.8)
    }
    assert {
        (one["action"], one["label_chance"], one["probabilities"]["block"])
        for one in over_cap + bound
    } == {("block", 0, 1)}
    assert {one["label_chance"] for one in allowed} == {1}


def test_weighted_outcomes_add_up_to_the_true_costs_with_the_holdout_s_own(tmp_path):
    tables = {"feedback": CHARGEBACKS | {"holdout": 0.25}, "costs": {"false_negative": 5}}
    job = Harness(tmp_path, **tables, learner={"name": "threshold"})
    frauds = np.random.default_rng(0).random(6000) < 0.7
    job.play([event(n, scores=0.7) for n in range(6000)])
    allowed = np.array([one["action"] == "allow" for one in job.decisions])
    job.play(
        [
            *(label(int(n), 1, 1000) for n in np.flatnonzero(allowed & frauds)),
            *(event(f"later {n}", 20_000) for n in range(30)),
        ]
    )
    cost, baseline = 5 * (allowed & frauds).sum() + (~allowed & ~frauds).sum(), (~frauds).sum()
    counters = job.engine.counters
    assert sum(one["weight"] * one["expected_cost"] for one in job.outcomes) == pytest.approx(
        counters.cost
    )
    # Both sides block all these, so the difference is exactly what the holdout cost.
    assert counters.cost - counters.baseline_cost == pytest.approx(cost - baseline)
    assert counters.cost == pytest.approx(cost, rel=0.03)
    assert {(one["held_back"], one["cost"]) for one in job.outcomes} == {("block", 0), ("block", 5)}


@pytest.mark.parametrize("noted", [True, False])
def test_following_the_warning_stops_catches_from_becoming_false_alarms(tmp_path, caplog, noted):
    """Also for the decisions that already wait, whichever version made them."""
    obvious = {"ledger": {"assume_label": 0, "assume_after": "10s"}}
    with caplog.at_level(logging.WARNING):
        boltzflow.Engine(config=obvious)
    assert "false alarm: then use --feedback chargeback" in caplog.text
    job = Harness(tmp_path, **obvious).play([event("caught", scores=0.9), event("good")])
    if not noted:
        job.engine.ledger.note_silence(np.full(2, UNNOTED))
    job.restart(feedback=CHARGEBACKS).play(LATER)
    assert story(job.outcomes) == [("good", "assumed", "0", 1)]


def test_without_a_holdout_it_says_that_the_saving_cannot_be_known():
    [warning] = setup_from(feedback=CHARGEBACKS).warnings(1)
    assert "cannot be known" in warning
    assert not setup_from(feedback=CHARGEBACKS | {"holdout": 0.01}).warnings(1)


def test_the_label_window_outlasts_the_maturity():
    limits = setup_from(feedback={"kind": "chargeback"}).engine.ledger
    assert (limits.assume_after, limits.label_window) == (90 * DAY, 120 * DAY)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"holdout": 0.01}, "add --feedback chargeback"),
        ({"mature_after": "14d"}, "add --feedback chargeback"),
        ({"feedback": "chargeback", "audit": 0.1}, "give a --holdout"),
        ({"feedback": "chargeback", "max_fpr": 0.1}, "add a --holdout"),
        ({"feedback": "chargeback", "config": {"ledger": {"label_window": "30d"}}}, "shorter"),
        ({"feedback": "chargeback", "config": {"ledger": {"assume_label": 0}}}, "remove"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(options, advice):
    with pytest.raises(boltzflow.InputError, match=advice):
        boltzflow.Engine(**options)


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_a_chargeback_stands_in_whatever_order_the_messages_come(tmp_path, order):
    messages = [
        event("a"),
        label("a", 1, source="analyst"),
        label("a", 0, source="analyst"),
        label("a", 1, source="Chargeback"),
    ]
    job = Harness(tmp_path, learner={"name": "threshold"})
    for place in order:
        job.play([messages[place]]).restart()
    before = len(job.outcomes)
    job.play([label("a", 0, source="analyst"), label("a", None), label("a", 0, source={})])
    assert (len(job.outcomes), job.outcomes[-1]["label"]) == (before, "1")
    assert job.counts["labels_outranked"] >= 3


def test_a_source_may_correct_itself_and_those_below_it():
    engine = boltzflow.Engine(config={"feedback": {"precedence": ["court", "chargeback"]}})
    engine.decide("a", scores=0.1)
    said = [(1, "chargeback"), (0, "chargeback"), (1, "court"), (0, "chargeback")]
    outcomes = [engine.learn("a", value, source=source) for value, source in said]
    assert [one and one.label for one in outcomes] == ["1", "0", "1", None]
    assert engine.retract("a", source="court").status == "retracted"
    assert engine.learn("a", 0).label == "0"


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_an_analyst_s_loss_prices_a_chargeback_that_has_none_in_any_order(tmp_path, order, early):
    said = [label("a", 1, source="analyst", cost=50), label("a", 1, source="chargeback")][::order]
    said += [label("a", 0, source="analyst"), label("a", 1, source="analyst", cost=60)]
    decided = [event("a", scores=0.1)]
    last = Harness(tmp_path).play(said + decided if early else decided + said).outcomes[-1]
    assert (last["label"], last["cost"]) == ("1", 50)


def test_under_chargeback_feedback_a_label_without_a_source_is_a_chargeback():
    engine = boltzflow.Engine(feedback="chargeback")
    engine.decide("a", scores=0.1)
    assert engine.learn("a", 1).label == "1"
    assert engine.learn("a", 0, source="analyst") is None


def test_blocks_that_analysts_label_need_no_holdout():
    feedback = CHARGEBACKS | {"labelled_actions": ["review", "block"]}
    assert not setup_from(**REVIEW, feedback=feedback, guards={"max_fpr": 0.1}).warnings(1)

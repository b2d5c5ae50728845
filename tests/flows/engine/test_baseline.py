"""The user's own rule as the baseline, and scores on their own scale."""

import re

import numpy as np
import pyarrow as pa
import pytest

import boltzflow
from tests.support.engine import Harness, event, label
from tests.support.traffic import tidy_stream

REVIEW = {
    "decisions": {"actions": ["allow", "block", "review"]},
    "costs": {"matrix": [[0, 1, 0.2], [1, 0, 0.2]]},
}


@pytest.mark.parametrize("learner", ["adaptive", "threshold", "boltzmann"])
def test_a_learner_starts_as_the_event_s_baseline_or_else_the_threshold(learner):
    engine = boltzflow.Engine(learner=learner, baseline_threshold=0.8, fn_cost=20)
    cases = [(0.8, None), (0.81, None), (0.1, "BLOCK"), (0.9, "allow"), (0.1, 1), (0.9, 0)]
    made = [
        engine.decide(n, scores=score, baseline=given) for n, (score, given) in enumerate(cases)
    ]
    expected = ["allow", "block", "block", "allow", "block", "allow"]
    assert [one.action for one in made] == [one.baseline for one in made] == expected


@pytest.mark.parametrize("given", ["decline", 7, 0.3, {"was": "block"}, ["block"]])
def test_a_baseline_that_is_no_action_is_counted_and_the_threshold_stands_in(tmp_path, given):
    job = Harness(tmp_path).play([event("a", scores=0.9, baseline=given), event("b", baseline="")])
    assert [one["baseline"] for one in job.decisions] == ["block", "allow"]
    assert job.counts["events_unknown_baseline"] == 1
    assert list(job.decisions[0])[-2:] == ["offsets", "risk"]


def test_shadow_acts_as_the_user_s_threshold_while_it_learns_better(tmp_path):
    job = Harness(tmp_path, decisions={"baseline_threshold": 0.55}, guards={"shadow": True})
    job.play(tidy_stream(3000))
    assert all((one["action"] == "block") == (one["scores"][0] > 0.55) for one in job.decisions)
    cost, baseline, proposed = (
        sum(one[name] for one in job.outcomes)
        for name in ("cost", "baseline_cost", "proposed_cost")
    )
    assert cost == baseline > 1.3 * proposed


def test_in_shadow_a_proposal_is_compared_with_the_baseline_under_the_same_limits(tmp_path):
    job = Harness(tmp_path, **REVIEW, guards={"shadow": True, "capacity_per_hour": {"review": 1}})
    job.play([event("a"), event("b"), label("a", 1), label("b", 1), label("b", 0)])
    names = "action", "baseline", "proposed", "proposed_baseline"
    assert [tuple(map(one.get, names)) for one in job.decisions] == [
        ("review", "review", "review", None),
        ("review", "review", "allow", "allow"),
    ]
    assert [one.get("proposed_baseline_cost") for one in job.outcomes] == [None, 1, 0]
    assert job.outcomes[-1]["previous"]["proposed_baseline_cost"] == 1


def test_scores_on_another_scale_are_taken_once_it_is_named():
    with pytest.raises(boltzflow.InputError, match=r"--score-range 0\.\.999"):
        boltzflow.Engine().decide(1, scores=700)
    with pytest.raises(boltzflow.InputError, match=r"--score-range 0\.\.999"):
        boltzflow.Engine(baseline_threshold=700)
    engine = boltzflow.Engine(score_range="0..999", baseline_threshold=700)
    assert engine.decide("top", scores=999).risk == 1
    made = engine.decide_many(pa.table({"id": [1, 2], "scores": [700, 701]}))
    assert made["action"].to_pylist() == ["allow", "block"]
    with pytest.raises(boltzflow.InputError, match="outside"):
        engine.decide("beyond", scores=1000)


def test_a_scale_may_run_from_high_to_low_and_is_saved(tmp_path):
    boltzflow.Engine(score_range=(850, 300), baseline_threshold=500).save(tmp_path / "saved")
    engine = boltzflow.Engine.load(tmp_path / "saved")
    assert [engine.decide(score, scores=score).action for score in (499, 501)] == ["block", "allow"]


@pytest.mark.parametrize(
    ("inflation", "options", "columns", "warnings"),
    [
        (3, {}, {}, 1),
        (0, {}, {}, 0),
        (3, {"baseline_threshold": 0.95}, {}, 0),
        (3, {}, {"baseline": ["allow"] * 4000}, 0),
    ],
)
def test_an_engine_warns_once_of_a_straw_man_unless_it_has_a_baseline(
    caplog, inflation, options, columns, warnings
):
    random, engine = np.random.default_rng(0), boltzflow.Engine(**options)
    for start in range(0, 24_000, 4000):
        odds = random.normal(-2.5, 1.5, 4000)
        labels, scores = random.logistic(size=4000) < odds, 1 / (1 + np.exp(-odds - inflation))
        frame = pa.table(
            {"id": start + np.arange(4000), "scores": scores, "label": labels} | columns
        )
        engine.decide_many(frame)
        engine.learn_many(frame)
    assert len(caplog.messages) == warnings
    assert all(
        re.search(r"straw man.*badly calibrated.*cut at 0\.9", one) for one in caplog.messages
    )

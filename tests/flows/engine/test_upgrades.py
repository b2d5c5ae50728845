"""What carries over when the job restarts with other models or settings."""

import pytest

from tests.support.engine import Harness, event, is_event, label
from tests.support.models import examples, saved, trained
from tests.support.traffic import tidy_stream

STREAM = tidy_stream(1500, features=True, keys=("pe", "pdf"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    old = saved(folder / "old", a=trained(*examples(0)))
    new = saved(folder / "new", a=trained(*examples(1), rounds=9), b=trained(*examples(2)))
    return {"path": str(old)}, {"path": str(new)}


def test_a_model_swap_keeps_waiting_labels_and_starts_as_the_threshold(tmp_path, models):
    harness = Harness(tmp_path, models=models[0]).play(STREAM[:2000]).restart(models=models[1])
    before = len(harness.decisions)
    harness.play(STREAM[2000:])
    assert all(one["action"] == one["baseline"] for one in harness.decisions[before:][:20])
    assert [one["id"] for one in harness.outcomes] == [one["id"] for one in harness.decisions]
    assert [one["scores"] for one in harness.outcomes] == [
        one["scores"] for one in harness.decisions
    ]


def test_a_rollback_finds_the_learners_as_if_they_had_never_left(tmp_path_factory, models):
    meanwhile = {one["id"] for one in STREAM[1000:2000] if is_event(one)}
    swapped = Harness(tmp_path_factory.mktemp("state"), models=models[0]).play(STREAM[:1000])
    swapped.restart(models=models[1]).play(STREAM[1000:2000]).restart(models=models[0])
    steady = Harness(tmp_path_factory.mktemp("state"), models=models[0])
    steady.play([one for one in STREAM if one["id"] not in meanwhile])
    assert swapped.play(STREAM[2000:]).decisions[-400:] == steady.decisions[-400:]
    assert len(swapped.outcomes) == 1500


def test_labels_for_a_lineage_that_is_gone_still_give_outcomes(tmp_path):
    harness = Harness(tmp_path).play([event("a", scores=0.9)])
    for beta in (1, 2, 3, 4):
        harness.restart(learner={"name": "boltzmann", "beta": beta})
    (outcome,) = harness.play([label("a", 0)]).outcomes
    assert (outcome["action"], outcome["cost"]) == ("block", 1)
    assert harness.counts["labels_not_learned"] == 1


def test_new_costs_keep_what_was_learned_and_price_the_waiting_labels(tmp_path):
    harness = Harness(tmp_path).play([*tidy_stream(2000), event("a", 10**7, 0.01, key="pe")])
    learned = harness.learned
    assert harness.restart(costs={"false_negative": 5}).learned == learned
    assert harness.play([label("a", 1, 10**7, key="pe")]).outcomes[-1]["cost"] == 5


def test_a_guard_can_be_added_and_removed_with_labels_waiting(tmp_path):
    stream = tidy_stream(300)
    harness = Harness(tmp_path).play(stream[:200]).restart(guards={"max_fpr": 0.01})
    harness.play(stream[200:400]).restart(guards={}).play(stream[400:])
    assert [one["action"] for one in harness.outcomes] == [
        one["action"] for one in harness.decisions
    ]


def test_a_reset_key_forgets_and_ignores_labels_of_earlier_decisions(tmp_path):
    stream = tidy_stream(600, keys=("pe", "pdf"))
    harness = Harness(tmp_path).play(stream[:1000])
    harness.engine.reset_key(harness.engine.keys.slot("pe"))
    harness.restart().play([one for one in stream[1000:] if not is_event(one)])
    initial = harness.engine.policy.learner.state.initial
    assert harness.learned["pe"] == {name: value.tobytes() for name, value in initial.items()}
    assert harness.learned["pdf"] != harness.learned["pe"]


def test_a_capacity_stays_used_under_another_learner(tmp_path):
    guards = {"capacity_per_hour": {"block": 3}}
    harness = Harness(tmp_path, guards=guards).play([event(n, scores=0.9) for n in range(2)])
    harness.restart(guards=guards, learner={"name": "threshold"}).restart()
    harness.play([event(n, scores=0.9) for n in range(2, 5)])
    assert [one["action"] for one in harness.decisions] == ["block"] * 3 + ["allow"] * 2


def test_a_revision_takes_back_the_cost_that_was_published(tmp_path):
    harness = Harness(tmp_path).play(
        [event("a", scores=0.01), event("b", scores=0.01), label("a", 1)]
    )
    harness.restart(costs={"false_negative": 10}).play(
        [label("b", 1), label("a", 0), label("b", 0)]
    )
    assert [one["previous"]["cost"] for one in harness.outcomes[2:]] == [1, 10]
    assert harness.engine.counters.cost == harness.engine.counters.baseline_cost == 0


def labels_held(harness):
    return harness.engine.policy.learner.state["joint_labels"][0]


def test_a_label_retracted_under_freeze_is_not_learned_twice(tmp_path):
    learner = {"name": "boltzmann"}
    harness = Harness(tmp_path, learner=learner).play([event("a"), label("a", 1)])
    harness.restart(learner=learner, guards={"freeze": True}).play([label("a", None)])
    assert labels_held(harness.restart(learner=learner).play([label("a", 1)])) == 1


def test_a_learner_that_starts_afresh_takes_back_nothing_of_its_namesake(tmp_path):
    harness = Harness(tmp_path, learner={"name": "boltzmann"}).play([event("a"), label("a", 1)])
    for options in ({"beta": 1}, {"beta": 2}, {"beta": 3}, {}):
        harness.restart(learner={"name": "boltzmann"} | options)
    assert labels_held(harness.restart().play([event("b"), label("a", None)])) == 0
    assert harness.outcomes[-1]["status"] == "retracted"


def test_a_parked_learner_that_no_longer_fits_does_not_stop_the_job(tmp_path):
    bandit = {"feedback": {"kind": "bandit"}, "costs": {"matrix": [[2, 3], [3, 2]]}}
    harness = Harness(tmp_path, learner={"name": "exp4s", "cost_min": 2}, **bandit).play(
        [event("a")]
    )
    assert harness.restart(costs={}).play([label("a", 1)]).outcomes[0]["id"] == "a"

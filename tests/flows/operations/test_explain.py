import msgspec
import pytest

from flows.codecs.decoding import Decoder
from flows.messages import Superseded
from flows.operations import lookup
from flows.settings.setup import load_setup
from flows.settings.tree import Settings
from learners.classifiers.scorer import load_scorer
from producers.messages.times import now
from tests.support.job_outputs import HOSTILE, decision, letter, outcome, publish


def test_everything_about_a_decision(settings, invoke):
    kafka, topics = settings.kafka, settings.topics
    wanted = decision("a", "block", partition=1, scores=[0.25, 0.5], decided_by="ceiling")
    publish(kafka, topics.decisions, [decision("aa"), wanted, decision("b", key="a")], 1)
    correction = {"revision": 1, "status": "corrected", "previous": Superseded("0", 1, 0, None)}
    outcomes = [outcome(0, "0", "block", "allow"), outcome(1, "1", "block", "allow", **correction)]
    publish(kafka, topics.outcomes, [*outcomes, outcome(2, "0", "allow", "allow", key="other")], 1)
    assert invoke(settings, "explain", "a").out.splitlines() == [
        "Event a, key default, at 2023-11-15T12:00:00.000Z",
        "  Action         block (baseline: allow)",
        "  Decided by     ceiling: the ceiling on false positives overruled the learner",
        "  Probabilities  allow 75.0%, block 25.0%",
        "  Scores         model 1: 0.25; model 2: 0.5",
        "  Versions       models m1, settings s1, job j1",
        "  Read at        partition 1, event offset 7, with the labels below offset 3",
        "  Label          1 (corrected at 2023-11-15T13:00:00.000Z, 1 h later)",
        "  Before that    0 (revision 0)",
        "  Cost           0 (baseline: 1)",
        "  Reasons        none: there is no state in boltzflow-state; "
        "give the job's --state, or the --models of version m1",
    ]


def test_the_risk_is_set_against_the_mean_score(settings, invoke):
    publish(settings.kafka, settings.topics.decisions, [decision(scores=[0.1, 0.3], risk=0.5)])
    said = "50.0% against a mean score of 20.0%: at the time, the learner added +1.39"
    assert said in invoke(settings, "explain", "a").out


def test_fields_that_passed_through_are_shown(settings, invoke):
    made = decision(pass_through={"order.id": 7, "note": "a\nb"})
    publish(settings.kafka, settings.topics.decisions, [made])
    assert 'Passed on      order.id: 7; note: "a\\nb"' in invoke(settings, "explain", "a").out


def test_a_held_out_event_shows_its_amount_and_expected_cost(settings, invoke):
    held = {"holdout": True, "decided_by": "holdout", "label_chance": 0.02}
    publish(settings.kafka, settings.topics.decisions, [decision(amounts={"sum": 1250.5}, **held)])
    paid = outcome(0, "1", "allow", "block", expected_cost=0.02)
    publish(settings.kafka, settings.topics.outcomes, [paid])
    out = invoke(settings, "explain", "a").out
    for said in ("holdout: it would have been", "sum: 1,250.5", "was 2.0%", "Expected cost  0.02"):
        assert said in out


def test_models_are_named_only_in_the_version_that_decided(settings, invoke, models):
    current = decision("a", models=load_scorer(models).version)
    publish(settings.kafka, settings.topics.decisions, [current, decision("b")])
    assert "small: 0.2" in invoke(settings, "explain", "a", "--models", models).out
    assert "model 1: 0.2" in invoke(settings, "explain", "b", "--models", models).out


def test_an_unknown_id_is_an_error(settings, invoke):
    publish(settings.kafka, settings.topics.decisions, [decision("ab")])
    assert invoke(settings, "explain", "a").error.startswith(
        "no decision or dead letter has the id"
    )


def test_hostile_ids_are_found_and_stay_text(settings, invoke):
    publish(settings.kafka, settings.topics.decisions, [decision(HOSTILE + "é", key=HOSTILE)])
    out = invoke(settings, "explain", HOSTILE + "é", "--key", HOSTILE).out
    assert "[bold]{{7*7}}\\x1b[2J" in out
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize("event_id", ['say "é"', "long" * 200])
def test_the_dead_letter_of_an_event_is_found(settings, invoke, event_id):
    messages = [{"id": name, "scores": [0.1, 0.2]} for name in (event_id, "other")]
    encoded = list(map(msgspec.json.encode, messages))
    _, rejections = Decoder(load_setup(Settings())).events(encoded, lambda row: 0)
    letters = [letter("events", n, each.kind, reason=each.reason) for n, each in rejections.items()]
    publish(settings.kafka, settings.topics.dead_letters, letters * 2)
    first, second = invoke(settings, "explain", event_id).out.splitlines()
    assert first == "Dead letter from events/0@0"
    assert "2 scores, but the job needs 1" in second


def test_the_search_stops_at_the_latest_decision_unless_all_are_wanted(settings, monkeypatch):
    monkeypatch.setattr(lookup, "FIRST_WINDOW", 10)
    others = [decision(str(n)) for n in range(100)]
    old, new = decision("a", "allow", key="k#1"), decision("a", "block", key="k#1")
    publish(settings.kafka, settings.topics.decisions, [old, *others, new, *others[:15]])
    latest = lookup.find_history(settings, "a", "k")
    assert ([each.action for each in latest.decisions], latest.unsearched) == (["block"], 117 - 30)
    every = lookup.find_history(settings, "a", everything=True)
    assert ([each.action for each in every.decisions], every.unsearched) == (["allow", "block"], 0)
    assert not lookup.find_history(settings, "a", "j").decisions


@pytest.mark.usefixtures("apache_kafka")
def test_outcomes_from_before_the_decision_are_not_read(settings):
    earlier = [outcome(n, "0", "allow", "allow", id=str(n)) for n in range(100)]
    publish(settings.kafka, settings.topics.outcomes, earlier, timestamp=now() - 3_600_000)
    publish(settings.kafka, settings.topics.outcomes, [outcome(100, "0", "allow", "allow", id="b")])
    publish(settings.kafka, settings.topics.decisions, [decision("a")])
    read = []
    assert not lookup.find_history(settings, "a", advance=read.append).outcomes
    assert sum(read) == 2

"""What a swap costs in a backtest, and what it does to events and to the library."""

import logging
import shutil

import numpy as np
import pytest

import boltzflow
from boltzflow import Engine, InputError
from flows.backtest.swaps import parse_swap
from flows.errors import JobError
from learners.classifiers.scorer import load_scorer
from learners.problem import MOST_DEPLOYED
from tests.support.command import boltzflow as command
from tests.support.engine import is_event
from tests.support.library import comparable, send
from tests.support.lineups import NAMES, drifting, messages_of, models_of, table_of
from tests.support.models import examples, saved, trained

STREAM = drifting()
TABLE, MESSAGES = table_of(STREAM), messages_of(STREAM)
SWAPPED = 4_000_000


def version(folder):
    return load_scorer(folder, compiled=False).version


def cost_after(result, column="cost", start=4000):
    return np.asarray(result.decisions[column])[start:].sum()


@pytest.fixture(scope="module")
def steady(folders):
    return boltzflow.backtest(TABLE, folders.old)


@pytest.mark.parametrize("name", ["alike", "broken", "narrow"])
def test_models_that_are_no_better_cost_nothing(folders, steady, name):
    result = boltzflow.backtest(TABLE, folders.old, swaps={SWAPPED: getattr(folders, name)})
    assert cost_after(result) <= 1.03 * cost_after(steady)
    assert result.decisions["action"][:4060] == steady.decisions["action"][:4060]


@pytest.mark.parametrize("options", [{}, {"sharing": "none"}, {"shards": 40, "partitions": 3}])
def test_better_models_take_over_and_the_old_are_retired(folders, options):
    before = boltzflow.backtest(TABLE, folders.old, **options)
    result = boltzflow.backtest(TABLE, folders.old, swaps={SWAPPED: folders.better}, **options)
    assert cost_after(result) < 0.6 * cost_after(before)
    assert [one["last_weight"] for one in result.summary["lineup"]] == [0, 1]
    assert [len(result.decisions["scores"][at]) for at in (3999, 4000)] == [1, 2]


def test_the_report_shows_the_models_and_estimate_reads_the_folder(folders, tmp_path, browser):
    named = folders.better.parent / "<b>new"
    named.symlink_to(folders.better)
    boltzflow.backtest(TABLE, folders.old, swaps={SWAPPED: named, 10**10: named}, out=tmp_path)
    page = browser.open(tmp_path / "report.html").inner_text("main")
    assert "Which models held the weight" in page
    assert "<b>new" in page
    assert "Models swapped" in page
    assert "is after the last event" in page
    assert "block above 0.3" in command("estimate", tmp_path, "--threshold", 0.3).stdout


def test_swaps_faster_than_labels_come_still_let_a_newcomer_take_over(folders, tmp_path):
    engine = Engine(folders.old)
    events = [one for one in MESSAGES if is_event(one)]
    for number in range(6):
        engine.swap(models_of(tmp_path / str(number), STREAM, rounds=5 + number))
        (decision,) = send(engine, [events[number]])
        assert len(decision.model_weights) == min(number + 2, MOST_DEPLOYED)
    wanted = folders.old, tmp_path / "0", tmp_path / "5"
    assert decision.model_weights == dict(zip(map(version, wanted), (1, 0, 0), strict=True))


@pytest.mark.slow
def test_a_rollback_finds_the_models_as_if_they_had_never_left(folders):
    engine, steady = Engine(folders.old, seed=1), Engine(folders.old, seed=1)
    send(steady, MESSAGES[:1200])
    send(engine, MESSAGES[:600])
    engine.swap(folders.broken)
    send(engine, MESSAGES[600:1200])
    engine.swap(folders.old)
    rest = MESSAGES[1200:1800]
    assert comparable(send(engine, rest)) == comparable(send(steady, rest))


def test_going_back_to_a_parked_learner_resumes_it(folders, caplog):
    engine = Engine(folders.old)
    engine.swap(folders.alike, alone=True)
    engine.swap(folders.old)
    assert "resumes the parked adaptive" in caplog.text


def test_a_swap_across_a_load_is_the_same_swap(folders, tmp_path):
    engine = Engine(folders.old, seed=1)
    send(engine, MESSAGES[:600])
    engine.save(tmp_path / "before")
    engine.swap(folders.better)
    loaded = Engine.load(tmp_path / "before", models=folders.better)
    assert comparable(send(loaded, MESSAGES[600:900])) == comparable(
        send(engine, MESSAGES[600:900])
    )
    loaded.save(tmp_path / "after")
    rest, expected = MESSAGES[900:1100], send(engine, MESSAGES[900:1100])
    assert comparable(send(Engine.load(tmp_path / "after"), rest)) == comparable(expected)
    warm = Engine(folders.better, warm_start=tmp_path / "after")
    first = next(filter(is_event, rest))
    assert send(warm, [first])[0].model_weights.keys() == expected[0].model_weights.keys()
    assert "and other models" in str(engine.explain(first["features"]))


def test_events_may_have_the_features_of_either_models(folders):
    engine, row = Engine(folders.old), dict(zip(NAMES, STREAM.features[0].tolist(), strict=True))
    engine.swap(folders.narrow)
    narrow = {name: row[name] for name in ("f5", "f4", "f3", "f2")}
    forms = row, [*row.values()], narrow, [*narrow.values()]
    decisions = [engine.decide(at, form) for at, form in enumerate(forms)]
    assert len({tuple(one.scores) for one in decisions}) == 1
    # Without half of their features, the earlier models sit the event out.
    assert [one.model_weights[version(folders.old)] for one in decisions] == [1, 1, 0, 0]
    frame = engine.decide_many({"id": ["x"]} | {name: [value] for name, value in narrow.items()})
    assert frame["scores"].to_pylist() == [decisions[0].scores]
    with pytest.raises(InputError, match="feature 'f5' is missing"):
        engine.decide("y", {"f2": 1, "f3": 1, "f4": 1})


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("names", [("old", "narrow"), ("narrow", "old")])
def test_producers_need_not_follow_a_rollback_at_once(folders, tmp_path, names, alone):
    first, second = (getattr(folders, name) for name in names)
    engine, row = Engine(first), dict.fromkeys(load_scorer(second).feature_names, 1.0)
    engine.swap(second)
    engine.swap(first, alone=alone)
    engine.save(tmp_path / "state")
    engine = Engine.load(tmp_path / "state")
    assert engine.decide("a", row).scores == engine.decide("b", [*row.values()]).scores
    engine.swap(
        models_of(
            tmp_path / "next",
            STREAM,
            columns=[NAMES.index(name) for name in load_scorer(first).feature_names],
            rounds=3,
        )
    )
    with pytest.raises(InputError, match="features, but the models need"):
        engine.decide("c", [*row.values()])


def test_models_without_names_borrow_those_of_the_earlier(folders, tmp_path):
    engine, row = Engine(folders.old), MESSAGES[0]["features"]
    engine.swap(saved(tmp_path, a=trained(STREAM.past_features, STREAM.past_labels)))
    assert engine.decide("a", row).scores == engine.decide("b", [*row.values()]).scores


def test_models_with_no_feature_in_common_do_not_join_at_a_load(folders, tmp_path, caplog):
    Engine(folders.old).save(tmp_path / "state")
    foreign = saved(tmp_path / "new", a=trained(*examples(0), names=list("abcdef")))
    with pytest.raises(InputError, match="feature 'a' is missing"):
        Engine.load(tmp_path / "state", models=foreign).decide("a", {"typo": 1})
    assert "is set aside" in caplog.text


def test_a_feature_that_is_added_need_not_come_at_once(folders):
    engine = Engine(folders.narrow)
    event = {"f2": 1, "f3": 1, "f4": 1, "f5": 1}
    before = engine.decide("a", event)
    engine.swap(folders.old)
    assert engine.decide("b", event).risk == before.risk


def test_models_that_do_not_fit_are_refused_and_change_nothing(folders, tmp_path):
    engine, event = Engine(folders.old), MESSAGES[0]["features"]
    foreign = trained(*examples(0), names=list("abcdef"))
    unfit = {
        "have 3 classes": trained(STREAM.features[:300], np.arange(300) % 3),
        "train both with feature names": trained(*examples(0)),
        "has none of the features": foreign,
    }
    for number, (cause, booster) in enumerate(unfit.items()):
        with pytest.raises(InputError, match=cause):
            engine.swap(saved(tmp_path / str(number), a=booster))
    (shutil.copytree(folders.alike, tmp_path / "turned") / "classes.json").write_text('["1", "0"]')
    with pytest.raises(InputError, match="the classes 1, 0, but the job has 0, 1"):
        engine.swap(tmp_path / "turned")
    assert engine.decide("a", event).model_weights is None
    engine.swap(tmp_path / "2", alone=True)
    assert engine.decide("b", dict.fromkeys("abcdef", 0)).versions.models == version(tmp_path / "2")
    assert engine.learn("a", 1).scores


def test_another_learner_starts_afresh_and_says_so(folders, caplog):
    engine = Engine(folders.old, learner="boltzmann")
    with caplog.at_level(logging.WARNING):
        engine.swap(folders.alike)
    assert "afresh; parks boltzmann" in caplog.text
    assert engine.decide("a", MESSAGES[0]["features"]).model_weights is None


@pytest.mark.parametrize("text", ["new", "=new", "2024-03-01=", "March=new"])
def test_a_swap_needs_a_time_and_a_folder(text):
    with pytest.raises(JobError, match="--swap"):
        parse_swap(text)


def test_a_folder_may_have_an_equals_sign():
    assert str(parse_swap(" 1970-01-02 = day=2/")[1]) == "day=2"

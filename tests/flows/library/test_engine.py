from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import boltzflow
import flows.demo
import producers
from boltzflow import Engine, InputError
from flows.messages import Offsets
from tests.support import command
from tests.support.engine import DAY, HOUR, Harness
from tests.support.library import comparable, send
from tests.support.linear import UNSCORABLE, linear_models
from tests.support.models import saved, trained
from tests.support.real_data import real_file
from tests.support.traffic import messy_stream, tidy_stream

DEMO = Path(flows.demo.__file__).parent
ROW = {f"f{number}": 1.0 for number in range(6)}


def test_the_earlier_names_are_the_same_objects():
    assert issubclass(boltzflow.Client, producers.Client)
    assert boltzflow.InputError is producers.InputError
    assert all(hasattr(boltzflow, name) for name in dir(boltzflow))


@pytest.mark.parametrize(
    "stream",
    [
        "flights",
        pytest.param("android", marks=pytest.mark.slow),
    ],
)
def test_one_event_at_a_time_with_a_save_and_load_gets_the_backtest_s_actions(tmp_path, stream):
    if stream == "android":
        files, count, delay = (
            [real_file(f"android-{x}.parquet") for x in ("train", "stream")],
            30_000,
            7 * DAY,
        )
    else:
        files, count, delay = sorted(DEMO.glob("*.parquet")), 2500, 3 * HOUR
    command.boltzflow("train", files[0], "--out", tmp_path / "models", "--tree-share", 0.05)
    table = pq.read_table(files[1]).slice(0, count)
    options = {"fn_cost": 5, "seed": 0}
    result = boltzflow.backtest(table, tmp_path / "models", label_delay=f"{delay}ms", **options)
    expected = result.decisions.to_pydict()

    engine, decisions = Engine(tmp_path / "models", **options), []
    rows = {str(row["id"]): row for row in table.to_pylist()}
    arrivals = [
        (expected["label_time" if is_label else "time"][at], is_label, at)
        for at in range(count)
        for is_label in (False, True)
    ]
    for time, is_label, at in sorted(arrivals):
        name, key = expected["id"][at], expected["key"][at]
        if is_label:
            assert engine.learn(name, rows[name]["label"], key=key, time=time).id == name
            continue
        features = {column: value for column, value in rows[name].items() if column != "time"}
        decisions.append(
            engine.decide(name, features.get("features", features), key=key, time=time)
        )
        if at == count // 2:
            engine.save(tmp_path / "state")
            engine = Engine.load(tmp_path / "state")
    for field in ("action", "risk", "decided_by"):
        assert [getattr(one, field) for one in decisions] == expected[field]
    assert expected["action"] != expected["baseline"]


@pytest.mark.parametrize(
    "tables",
    [
        {"guards": {"max_fpr": 0.2}, "ledger": {"assume_label": 0, "assume_after": "40s"}},
        {"learner": {"name": "boltzmann"}, "feedback": {"kind": "selective", "audit": 0.3}},
    ],
)
def test_messy_traffic_gives_the_job_s_decisions_and_outcomes_across_saves(tmp_path, tables):
    messages, outcomes = messy_stream(300), []
    job = Harness(tmp_path, decisions={"seed": 7}, **tables).play(messages)
    engine, decisions = Engine(config=tables, seed=7, on_outcome=outcomes.append), []
    for start in range(0, len(messages), 150):
        decisions += send(engine, messages[start : start + 150])
        engine.save(tmp_path / "saved")
        engine = Engine.load(tmp_path / "saved", on_outcome=outcomes.append)
    assert comparable(decisions) == comparable(job.decisions)
    assert comparable(outcomes) == comparable(job.outcomes)
    assert engine.counts().items() >= job.counts.items()


def test_learn_returns_its_own_label_s_outcome_or_none():
    seen = []
    ledger = {"assume_label": np.int64(0), "assume_after": timedelta(minutes=1)}
    engine = Engine(fn_cost=5, config={"ledger": ledger}, on_outcome=seen.append)
    assert engine.learn("early", 1, time=0) is None
    for name in ("early", "a", "silent"):
        assert engine.decide(name, scores=0.1, time=0).action == "allow"
    assert (engine.learn("a", 1, time=1).cost, engine.learn("a", 1, time=2)) == (5, None)
    assert engine.learn("unknown", 1, time=HOUR) is None
    assert engine.retract("a", time=HOUR).status == "retracted"
    assert [(one.id, one.status) for one in seen] == [
        *(("early", "labelled"), ("a", "labelled"), ("silent", "assumed"), ("a", "retracted"))
    ]


def test_bandit_feedback_takes_costs():
    engine = Engine(feedback="bandit", learner="exp4s")
    action = engine.decide(1, scores=0.5).action
    outcome = engine.cost(1, 0.25)
    assert (outcome.action, outcome.cost) == (action, 0.25)


def test_features_come_by_name_or_in_order_and_times_in_any_form(models):
    engine, row = Engine(models), {name: float(at) for at, name in enumerate(ROW)} | {"f1": np.nan}
    backwards = dict(reversed(row.items()))
    moment = datetime(2026, 3, 1, tzinfo=UTC)
    frame = pd.DataFrame([backwards | {"seen": moment}], index=[7])
    forms = [
        row,
        backwards | {"f1": pd.NA, "other": object()},
        [*row.values()],
        frame.loc[7],
        frame,
    ]
    forms += [next(frame.itertuples()), pa.table(frame), pl.from_arrow(pa.table(frame))]
    times = [moment, moment.date(), "2026-03-01", 1_772_323_200_000, pd.Timestamp(moment)]
    times += [np.datetime64("2026-03-01", unit) for unit in ("D", "s", "ns")]
    made = [engine.decide(n, forms[n], time=times[n]) for n in range(8)]
    assert len({(one.time, *one.scores) for one in made}) == 1
    assert engine.decide(8, [*backwards.values()]).scores != made[0].scores
    assert [engine.decide(name, row).id for name in (9.0, UUID(int=1))] == ["9", str(UUID(int=1))]


@pytest.mark.parametrize(
    "values",
    [np.array([10, 30, 20]), np.float32([0.1, 0.2, 0.3]), 2**60 + np.arange(3), ["a", "B", "c"]],
    ids=["whole", "float32", "large", "text"],
)
def test_categories_score_as_in_lightgbm_in_every_form(tmp_path, values):
    frame = pd.DataFrame({"kind": pd.Categorical(np.tile(values, 50)), "size": 1.0})
    model = trained(frame, np.tile([0, 1, 0], 50))
    engine, rows = Engine(saved(tmp_path, a=model)), frame[:3]
    expected = pytest.approx(model.predict(rows))
    assert len(set(model.predict(rows))) > 1
    assert [engine.decide(n, rows.iloc[[n]]).risk for n in range(3)] == expected
    assert engine.decide_many(rows.assign(id=range(3)))["risk"].to_pylist() == expected


def test_a_failing_callback_loses_no_outcome_and_no_decision(caplog):
    seen = []
    engine = Engine(on_outcome=lambda outcome: seen.append(outcome.id) or 1 / 0)
    engine.learn_many({"id": [1, 2], "label": [1, 1]})
    assert len(engine.decide_many({"id": [1, 2], "scores": [0.1, 0.2]})) == 2
    assert (seen, caplog.text.count("on_outcome failed")) == (["1", "2"], 2)


def test_repeated_events_take_no_room():
    engine, frame = Engine(), {"id": range(100), "scores": [0.3] * 100}
    ends = []
    for ids in (range(100), range(100), range(50, 150)):
        engine.decide_many(frame | {"id": ids})
        ends.append(engine._partition.processor.engine.logs["names"].end)
    assert ends == [ends[0], ends[0], ends[0] + 50 * len("7:default100")]


BAD_CALLS = {
    "either features or scores": lambda engine: engine.decide("x"),
    "2 features, but the models need 6": lambda engine: engine.decide("x", [1, 2]),
    "feature 'f1' is missing": lambda engine: engine.decide("x", {"f0": 1}, key="new"),
    "not a number": lambda engine: engine.decide("x", ROW | {"f0": "high"}),
    "one row": lambda engine: engine.decide("x", np.ones((2, 6))),
    "unsupported": lambda engine: engine.decide("x", ROW | {"f0": object()}),
    "use decide_many": lambda engine: engine.decide("x", pd.DataFrame([ROW, ROW])),
    "time None is neither": lambda engine: engine.decide("x", ROW, time=pd.NaT),
    "not probabilities": lambda engine: engine.decide("x", scores=1.5),
    "2 scores, but": lambda engine: engine.decide("x", scores=[0.1, 0.2]),
    "id None must be": lambda engine: engine.decide(None, ROW),
    "key '' must be": lambda engine: engine.decide("x", ROW, key=""),
    "neither ISO 8601": lambda engine: engine.decide("x", ROW, time="soon"),
    r"time \[1\] is neither": lambda engine: engine.learn("a", 1, time=[1]),
    "'spam' is none of the labels 0, 1": lambda engine: engine.learn("a", "spam"),
    "a label is a name or a number": lambda engine: engine.learn("a", None),
    "needs --feedback bandit": lambda engine: engine.cost("a", 1),
    "must be finite": lambda engine: engine.cost("a", "free"),
}


@pytest.mark.parametrize("words", BAD_CALLS)
def test_bad_input_is_refused_and_changes_nothing(models, words):
    engine = Engine(models)
    engine.decide("a", ROW, time=0)
    before = engine._partition.checkpoint()
    with pytest.raises(InputError, match=words):
        BAD_CALLS[words](engine)
    assert engine._partition.checkpoint().engine == before.engine
    assert engine.decide("x", ROW).offsets == Offsets(0, 1, 0)


def test_an_event_without_a_score_is_refused(tmp_path):
    engine = Engine(linear_models(tmp_path / "models"))
    with pytest.raises(InputError, match="event x: a model's score is not a number"):
        engine.decide("x", UNSCORABLE)
    assert not any(engine.counts().values())


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"fn_costs": 5}, TypeError, "did you mean fn_cost"),
        ({"on_outcome": []}, TypeError, "must be a function"),
        ({"fn_cost": -1}, InputError, "costs.false_negative"),
        ({"models": "nowhere"}, InputError, "does not exist"),
        ({"config": "nowhere.toml"}, InputError, "cannot read nowhere.toml"),
        ({"config": {"ledger": {"label_windw": "1d"}}}, InputError, "did you mean label_window"),
        ({"learner": "svm"}, InputError, "only in backtest"),
        ({"warm_start": "nowhere"}, InputError, "no state folder"),
    ],
)
def test_bad_settings_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        Engine(**arguments)


def test_arguments_override_the_file_and_variables_do_not_count(tmp_path, monkeypatch):
    monkeypatch.setenv("BOLTZFLOW_COSTS_FALSE_POSITIVE", "100")
    (config := tmp_path / "boltzflow.toml").write_text("[costs]\nfalse_negative = 9")
    assert Engine(config=config).decide(1, scores=0.2).action == "block"
    assert Engine(config=config, fn_cost=np.int64(2)).decide(1, scores=0.2).action == "allow"


@pytest.mark.parametrize("label_first", [False, True])
def test_the_first_good_event_settles_how_many_scores_there_are(tmp_path, label_first):
    engine = Engine()
    if label_first:
        engine.learn("a", 1)
    with pytest.raises(InputError, match="not probabilities"):
        engine.decide("bad", scores=[7, 7, 7])
    engine.save(tmp_path / "state")
    engine = Engine.load(tmp_path / "state")
    assert engine.decide("a", scores=[0.2, 0.4]).risk == pytest.approx(0.3)
    assert engine.counts()["labels_early_matched"] == label_first
    engine.save(tmp_path / "state")
    for later in (engine, Engine.load(tmp_path / "state"), Engine(warm_start=tmp_path / "state")):
        with pytest.raises(InputError, match=r"1 scores, but .* needs 2"):
            later.decide("b", scores=0.5)


def test_threads_share_an_engine_while_it_is_saved(tmp_path):
    streams = [tidy_stream(150, seed, keys=[f"key{seed}"], step=0) for seed in range(4)]
    options = {"learner": "boltzmann", "seed": 0}
    alone = [comparable(send(Engine(**options), stream)) for stream in streams]
    engine = Engine(**options)
    with ThreadPoolExecutor(5) as pool:
        saves = pool.submit(lambda: [engine.save(tmp_path / "state") for _ in range(3)])
        together = list(pool.map(lambda stream: comparable(send(engine, stream)), streams))
    assert (together, saves.result()) == (alone, [None] * 3)
    assert Engine.load(tmp_path / "state").counts()["events_decided"] <= 600


def test_the_store_stays_bounded_with_and_without_saves(tmp_path):
    engine = Engine(config={"ledger": {"max_entries": 500}}, learner="threshold")
    sizes = []
    for number in range(40):
        frame = {"id": np.arange(1000) + 1000 * number, "scores": [0.3] * 1000, "label": [1] * 1000}
        engine.decide_many(frame)
        engine.learn_many(frame)
        if number >= 20:
            engine._partition.checkpoint()
        sizes.append(sum(len(data) for _, data in engine._partition.store.files.values()))
    assert max(sizes[10:20]) < 1.2 * max(sizes[:10])
    assert max(sizes[30:]) < 1.2 * max(sizes[20:30])


def test_losses_are_logged(caplog):
    Engine().decide("a", scores=0.5, time=1_772_323_200.5)
    assert "times look like epoch seconds" in caplog.text

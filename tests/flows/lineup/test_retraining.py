"""Challengers in a backtest and in the library, and the labelled events behind them."""

import json
from dataclasses import replace

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import boltzflow
from boltzflow import Engine, InputError
from flows.settings.tree import Settings
from flows.training import train_table
from learners.classifiers.scorer import load_scorer
from learners.retraining import challenger
from producers.tables.settings import TableSettings
from tests.support.command import boltzflow as command
from tests.support.drift import DRIFTING, LITTLE_TO_GAIN
from tests.support.library import send
from tests.support.lineups import NAMES, drifting, messages_of, models_of, table_of
from tests.support.models import saved, trained

STREAM = drifting()
ROW = dict.fromkeys(NAMES, 1.0)


def exported(engine, folder, **options):
    engine.export(folder / "labels.parquet", **options)
    return pq.read_table(folder / "labels.parquet").to_pydict()


@pytest.fixture(scope="module")
def retrained(folders, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    return boltzflow.backtest(table_of(STREAM), folders.old, retrain=True, out=out), out


def test_retraining_saves_and_the_report_says_how_much(folders, retrained):
    summary, plain = retrained[0].summary, boltzflow.backtest(table_of(STREAM), folders.old).summary
    assert summary["retraining"]["cost_without"] == plain["cost"]
    assert summary["retraining"]["cost_ratio"] < 0.98
    assert summary["baseline_cost"] == plain["baseline_cost"]
    assert summary["retraining"]["sentence"] in retrained[0].report


def test_no_decision_depends_on_what_came_later(folders, retrained):
    shorter = boltzflow.backtest(table_of(STREAM).slice(0, 5000), folders.old, retrain=True)
    assert shorter.decisions["risk"] == retrained[0].decisions["risk"][:5000]


def test_a_challenger_joins_only_after_the_delay(folders, retrained):
    config = {"retrain": {"delay": "10m"}}
    late = boltzflow.backtest(
        table_of(STREAM).slice(0, 2500), folders.old, retrain=True, config=config
    )
    first = [np.datetime64(one.summary["lineup"][1]["joined"][:19]) for one in (retrained[0], late)]
    assert first[1] - first[0] == np.timedelta64(9, "m")


def test_the_library_decides_as_the_backtest(folders, retrained):
    outcomes = []
    engine = Engine(folders.old, retrain=True, seed=0, on_outcome=outcomes.append)
    decisions = send(engine, messages_of(STREAM)[:5200])
    assert len({one.versions.challenger for one in decisions}) == 3
    expected = retrained[0].decisions["risk"][: len(decisions)].to_pylist()
    assert [one.risk for one in decisions] == expected
    for decision, outcome in zip(decisions, outcomes, strict=False):
        assert (outcome.challenger_saving is None) == (decision.versions.challenger is None)


def test_a_warm_start_keeps_its_challenger_until_it_has_labels_enough(folders, retrained):
    engine = Engine(folders.old, retrain=True, warm_start=retrained[1])
    table, versions = table_of(STREAM).drop(["time", "label_time"]), []
    for start in range(0, 4500, 500):
        time = np.full(500, 10**8 + 1000 * start).astype("M8[ms]")
        rows = table.slice(start, 500).append_column("time", pa.array(time))
        engine.decide_many(rows)
        engine.learn_many(rows)
        versions.append(engine.decide(start, ROW, time=time[0].item()).versions.challenger)
    assert set(versions[:6]) == {retrained[0].summary["lineup"][-1]["version"]} != {versions[-1]}


def test_an_engine_that_is_often_saved_and_loaded_still_retrains(folders, tmp_path):
    engine, versions = Engine(folders.old, retrain=True), set()
    for start in range(0, 4000, 200):
        engine.decide_many(rows := table_of(STREAM).slice(start, 200))
        engine.learn_many(rows.drop(["label_time"]))
        versions.add(engine.decide(start, ROW, time=1000 * start + 199_000).versions.challenger)
        if start % 600 == 0:
            engine.save(tmp_path / "state")
            engine = Engine.load(tmp_path / "state")
    assert len(versions - {None}) >= 3


def test_a_full_store_keeps_large_rows_as_often_as_small_ones(folders, tmp_path):
    config = {"retrain": {"max_megabytes": 1}, "ledger": {"label_window": "3000000s"}}
    config["table"] = {"time_unit": "ms"}
    engine, random = (
        Engine(folders.old, keep_features=True, config=config),
        np.random.default_rng(0),
    )
    labels, ids = random.integers(2, size=30_000), np.arange(30_000)
    rows = pa.table(
        {"id": ids, "time": 10_000 * ids, "label": labels} | dict.fromkeys(NAMES, labels)
    )
    engine.decide_many(rows)
    engine.learn_many({"id": ids[-4000:], "label": labels[-4000:], "time": [3 * 10**8] * 4000})
    kept = np.array(exported(engine, tmp_path, immature=True)["label"], int)
    assert len(kept) < 1000
    assert kept.mean() == pytest.approx(0.5, abs=0.1)


def test_train_keeps_the_order_of_an_exports_classes(tmp_path):
    models = saved(
        tmp_path / "old", a=trained(STREAM.features[:300], np.arange(300) % 3, names=NAMES)
    )
    (models / "classes.json").write_text('["low", "mid", "high"]')
    engine, rows = (
        Engine(models, keep_features=True),
        table_of(STREAM, label=["low", "mid", "high"] * 4000),
    )
    engine.decide_many(rows.slice(0, 300))
    engine.learn_many(rows.slice(0, 300))
    engine.export(tmp_path / "labels.parquet", immature=True)
    train_table(tmp_path / "labels.parquet", tmp_path / "new", Settings(), tree_share=0.01)
    assert load_scorer(tmp_path / "new").class_names == ("low", "mid", "high")


def test_challengers_are_listed_and_are_ordinary_models(retrained):
    lines = [
        line.split() for line in command("models", "--state", retrained[1]).stdout.splitlines()
    ]
    assert [line[1] for line in lines[:3]] == ["deployed", "challenger", "retired"]
    assert len(lines) == len(retrained[0].summary["lineup"])
    booster = lightgbm.Booster(model_file=f"{lines[1][-1]}/challenger.txt")
    assert booster.feature_name() == NAMES
    assert Engine(lines[1][-1]).decide("a", ROW).scores == pytest.approx(booster.predict([[1] * 8]))


def test_the_export_is_the_stream_and_train_reads_it(retrained, tmp_path):
    command("export", "--state", retrained[1], "--out", tmp_path / "labels.parquet")
    table, source = pq.read_table(tmp_path / "labels.parquet"), table_of(STREAM)
    assert table.select(["id", *NAMES]) == source.select(["id", *NAMES])
    assert table["label"].cast("int64") == source["label"]
    train_table(tmp_path / "labels.parquet", tmp_path / "models", Settings(), tree_share=0.01)
    assert load_scorer(tmp_path / "models").feature_names == tuple(NAMES)


@pytest.mark.parametrize("name", ["positives sooner, delays spread", "noisy labels"])
def test_little_is_lost_where_there_is_little_to_gain(tmp_path, name):
    stream = drifting(8000, 1, LITTLE_TO_GAIN[name])
    models = models_of(tmp_path, stream)
    summary = boltzflow.backtest(table_of(stream), models, retrain=True, fp_cost=5).summary
    assert summary["retraining"]["challengers"]
    assert summary["cost_ratio"] <= 1.03


def test_classes_that_the_labels_lack_do_not_stop_a_challenger(tmp_path):
    stream = drifting(2500, 0, replace(DRIFTING["drift"], classes=4))
    models = models_of(tmp_path, stream, rounds=5)
    stream = replace(stream, reported=np.minimum(stream.reported, 2))
    assert boltzflow.backtest(table_of(stream), models, retrain=True).summary["lineup"]


def test_a_training_that_fails_stops_nothing(folders, monkeypatch, caplog):
    monkeypatch.setattr(challenger, "_RECIPE", {"num_leaves": -1})
    result = boltzflow.backtest(table_of(STREAM).slice(0, 1500), folders.old, retrain=True)
    assert "Training a challenger failed" in caplog.text
    assert result.summary["retraining"]["cost_ratio"] == 1


def test_only_final_labels_are_kept_and_resets_take_them_back(folders, tmp_path):
    engine = Engine(folders.old, keep_features=True)
    for name in "abcde":
        engine.decide(name, ROW | {"f0": ord(name), "f1": None}, key=name, time=0)
    engine.decide("scored", scores=0.5, time=0)
    for name, value in ("a", 1), ("b", 1), ("c", 1), ("d", 0), ("b", 0), ("b", 1), ("a", 0):
        engine.learn(name, value, key=name, time=0)
    engine.learn("scored", 1, time=0)
    engine.retract("c", key="c", time=0)
    engine.save(tmp_path / "state")
    table = exported(Engine.load(tmp_path / "state"), tmp_path)
    assert (table["id"], table["label"]) == (["a", "b", "d"], ["0", "1", "0"])
    assert (table["f0"], table["f1"]) == ([97, 98, 100], [None] * 3)
    inner = engine._partition.processor.engine
    inner.reset_key(inner.keys.slot("b"))
    engine.learn("b", 0, key="b", time=0)
    assert exported(engine, tmp_path)["id"] == ["a", "d"]
    inner.reset_all()
    with pytest.raises(InputError, match="no kept events"):
        exported(engine, tmp_path)


def test_chargebacks_are_weighted_and_left_out_until_they_are_mature(folders, tmp_path):
    options = {"feedback": "chargeback", "mature_after": "100s", "holdout": 0.25, "seed": 0}
    engine = Engine(folders.old, keep_features=True, baseline_threshold=0.1, **options)
    messages = [one for one in messages_of(STREAM)[:1500] if one.get("label") != 0]
    decisions = {one.id: one for one in send(engine, messages)}
    table, last = exported(engine, tmp_path), max(one["time"] for one in messages)
    assert all(decisions[name].action == "allow" for name in table["id"])
    assert table["label_weight"] == [4 if decisions[name].holdout else 1 for name in table["id"]]
    assert set(table["label_weight"]) == {1, 4}
    assert 100_000 <= last - decisions[table["id"][-1]].time < 110_000
    assert set(exported(engine, tmp_path, immature=True)["label"][len(table["id"]) :]) == {"1"}


def test_train_goes_by_the_weights(tmp_path):
    rows = "".join(f"{n % 2},{9 if n % 2 else 1},{n % 3}\n" for n in range(600))
    (tmp_path / "labels.csv").write_text(f"label,Label Weight,x\n{rows}")
    settings = Settings(table=TableSettings(label_weight="label_weight"))
    train_table(tmp_path / "labels.csv", tmp_path, settings, tree_share=0.01)
    assert Engine(tmp_path).decide("a", {"x": 1}).scores[0] == pytest.approx(0.9, abs=0.01)


def test_the_disk_bound_holds_and_late_labels_still_find_features(folders, tmp_path):
    config = {"retrain": {"max_megabytes": 1}, "ledger": {"label_window": "10000s"}}
    engine = Engine(folders.old, keep_features=True, config=config)
    inner, rows = engine._partition.processor.engine, table_of(drifting(60_000))
    for start in range(0, 60_000, 2000):
        engine.decide_many(rows.slice(start, 2000).drop(["label", "label_time"]))
        late = rows.slice(max(start - 6000, 0), 2000 * (start >= 6000))
        times = rows["time"][start + 1999].as_py()
        engine.learn_many({"id": late["id"], "label": late["label"], "time": [times] * len(late)})
        logs = inner.snapshot().logs
        names = "waiting_features", "examples", "example_data"
        assert sum(logs[name][1] - logs[name][0] for name in names) <= 10**6
    assert engine.counts()["events_features_not_kept"] > 5000
    assert int(exported(engine, tmp_path)["id"][-1][1:]) > 53_900


def test_labels_are_deleted_at_their_age_also_once_keeping_is_off(folders, tmp_path):
    config = {"retrain": {"max_age": "100s"}, "ledger": {"label_window": "500s"}}
    engine = Engine(folders.old, keep_features=True, config=config)
    send(engine, messages_of(STREAM)[:600])
    engine.save(tmp_path / "state")
    engine = Engine.load(tmp_path / "state", keep_features=False)
    assert len(exported(engine, tmp_path)["id"]) == 101
    for time in (700_000, 10**6):
        engine.decide(time, ROW, time=time)
    engine.save(tmp_path / "state")
    assert len({*engine._partition.processor.engine.snapshot().logs["waiting_features"]}) == 1
    with pytest.raises(InputError, match="no kept events"):
        exported(engine, tmp_path)


def test_nothing_is_kept_unless_asked_for(folders, tmp_path):
    engine = Engine(folders.old)
    send(engine, messages_of(STREAM)[:200])
    engine.save(tmp_path / "state")
    assert not [*tmp_path.glob("state/*/example*"), *tmp_path.glob("state/*/waiting*")]
    with pytest.raises(InputError, match="run with --retrain or --keep-features"):
        exported(engine, tmp_path)


@pytest.mark.slow
def test_categories_keep_their_names_through_a_swap_a_challenger_and_the_export(tmp_path):
    def with_shops(folder, shops):
        booster = trained(rows, codes % 2, names=["time", "shop"], categories=[1])
        booster.pandas_categorical = [shops]
        return saved(tmp_path / folder, a=booster)

    codes = np.arange(1200) % 3
    rows = np.column_stack([np.zeros(1200), codes]).astype(np.float32)
    engine = Engine(with_shops("old", ["x", "y", "z"]), retrain=True)
    for number in range(1500):
        if number == 700:
            engine.swap(with_shops("new", ["z", "w", "y"]))
        shop = "yz"[number % 2]
        decision = engine.decide(number, {"time": 0, "shop": shop}, time=1000 * number)
        engine.learn(number, int(shop == "y"), time=1000 * number)
    engine.save(tmp_path / "state")
    folder = tmp_path / "state" / "models" / decision.versions.challenger
    assert json.loads((folder / "classes.json").read_text()) == ["0", "1"]
    assert [round(Engine(folder).decide(1, {"time": 0, "shop": s}).risk) for s in "yz"] == [1, 0]
    table = exported(engine, tmp_path)
    assert (table["shop"], len(table["boltzflow_time"])) == (["y", "z"] * 750, 1500)


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"models": None}, "need --models"), ({"learner": "boltzmann"}, "--keep")],
)
def test_what_cannot_retrain_says_so(folders, options, advice):
    with pytest.raises(InputError, match=advice):
        Engine(**{"models": folders.old} | options, retrain=True)

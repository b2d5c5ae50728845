"""Small tables in forms that people have, each of which was once refused or misread."""

import json
import re
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import boltzflow as library
from flows.settings.loading import load_settings
from flows.training import train_table
from tests.support.brokers import read_topic, variables
from tests.support.command import boltzflow
from tests.support.tables import parquet

CASES = Path(__file__).parent / "cases"


def config_of(case, **table):
    path = CASES / case / "settings.toml"
    tables = tomllib.loads(path.read_text()) if path.exists() else {}
    return tables | {"table": tables.get("table", {}) | table}


@pytest.fixture
def train(tmp_path):
    def run(case, name="t.csv", config=None):
        settings = load_settings(config or config_of(case))
        return train_table(CASES / case / name, tmp_path / "models", settings, tree_share=0.002)

    return run


def backtest(case, models=None, name="t.csv", config=None, **options):
    models, config = models or CASES / case / "models", config or config_of(case)
    result = library.backtest(CASES / case / name, models, config=config, **options)
    return result.decisions.to_pydict()


def test_an_address_is_text_and_leaves_the_decimal_point(train):
    examples = train("ip-makes-decimal-comma")
    assert examples.categories[0][0] == "198.51.100.100"
    assert examples.features[:2, 1].tolist() == [1.125, 2.25]


def test_minus_one_is_a_class_if_the_settings_or_the_models_list_it(train, tmp_path):
    case = "labels-minus-one"
    frame = pa.csv.read_csv(CASES / case / "t.csv")
    expected = list(map(str, frame["label"].to_pylist()))
    assert backtest(case)["label"] == expected
    assert train(case).class_names == ("-1", "1")
    assert backtest(case, tmp_path / "models", config={"table": {}})["label"] == expected
    engine = library.Engine(tmp_path / "models")
    engine.decide_many(frame := frame.append_column("id", [range(len(frame))]))
    assert engine.learn_many(frame)["label"].to_pylist() == expected
    engine.decide("a", [0, 0])
    assert engine.learn("a", -1).label == "-1"


def test_elapsed_seconds_ask_for_their_unit():
    case = "elapsed-seconds"
    with pytest.raises(library.InputError, match=r'Set table\.time_unit to "s"'):
        backtest(case)
    times = backtest(case, config=config_of(case, time_unit="s"))["time"]
    assert times[-1] - times[0] == timedelta(hours=46)


def test_steps_of_hours(train, tmp_path, caplog):
    assert train("step-hours").feature_names == ("amount",)
    times = backtest("step-hours", tmp_path / "models")["time"]
    assert times[1] - times[0] == timedelta(hours=30)
    assert "time_unit" not in caplog.text
    train("step-hours", config={"table": {"label": "isFraud", "time": "step"}})
    assert "Set table.time_unit" in caplog.text


def test_train_names_its_categories_and_the_one_that_gives_the_label_away(tmp_path):
    result = boltzflow(
        "train", CASES / "label-leak/t.csv", "--out", tmp_path, "--tree-share", 0.002
    )
    assert "Categories, with their numbers of values: attack_cat (2)." in result.stdout
    assert "gives the label away: attack_cat." in result.stderr


def test_a_repeated_column(train):
    assert train("repeated-column").feature_names == ("Rate",)


def test_no_header(train):
    with pytest.raises(library.InputError, match=r"no header.*table\.columns"):
        train("no-header")
    examples = train("no-header", config={"table": {"columns": ["...", "label"]}})
    assert (examples.features.shape, examples.class_names) == ((24, 5), ("normal", "probe"))


def test_what_spark_writes(train):
    examples = train("spark-folder", "history.parquet")
    assert examples.feature_names == ("day", "amount")
    assert examples.features.tolist() == [[1 + n // 12, n + 0.25] for n in range(24)]
    assert train("spark-vector", "t.parquet").features[:3].tolist() == [[0, 1], [0.5, 1], [1, 1]]


def test_labels_in_a_second_file_reach_every_command(tmp_path, kafka, topics):
    case, models = "labels-in-second-file", tmp_path / "models"
    table, labels = CASES / case / "t.csv", CASES / case / "labels.csv"
    trained = boltzflow("train", table, "--labels", labels, "--out", models, "--tree-share", 0.002)
    assert "Classes, in order: 0 (12), 1 (12)." in trained.stdout
    times = [datetime(2024, 4, 1 + n, tzinfo=UTC) for n in range(24)]
    for made in (
        backtest(case, models, labels=pa.csv.read_csv(labels)),
        backtest(case, models, config=config_of(case, label_file=labels)),
    ):
        assert (made["label"], made["label_time"]) == (["0", "1"] * 12, times)
    boltzflow("replay", table, "--labels", labels, **variables(kafka, topics))
    sent = [json.loads(record.value) for record in read_topic(kafka, topics.labels)]
    assert [(one["id"], one["time"]) for one in sent] == [
        (str(n), 1000 * time.timestamp()) for n, time in enumerate(times)
    ]


def test_the_engine_learns_a_correction_from_a_second_file(tmp_path):
    events = {"id": ["a", "b"], "time": ["2024-03-01", "2024-03-09"], "scores": [0.2, 0.2]}
    times = ["2024-03-02", "2024-03-03", "2024-03-04"]
    labels = {"id": ["a"] * 3, "label": [0, 1, 1], "time": times}
    made = library.backtest(pa.table(events), labels=pa.table(labels), out=tmp_path).decisions
    assert (made["label"].to_pylist(), made["label_time"][0].as_py().day) == (["1", None], 3)
    counts = json.loads(boltzflow("state", "inspect", "--state", tmp_path / "state").stdout)
    counts = counts["partitions"][0]["counts"]
    assert (counts["labels_matched"], counts["labels_corrected"]) == (1, 1)


def test_a_class_that_the_models_never_saw_is_a_mistake(train, tmp_path):
    case, plain = "unseen-class", {"table": {}}
    train(case, "old.csv", plain)
    with pytest.raises(library.InputError, match=r"set decisions\.labels to") as refusal:
        backtest(case, tmp_path / "models", "new.csv", plain)
    advised = json.loads(re.search(r"\[.*\]", str(refusal.value))[0])
    assert advised == config_of(case)["decisions"]["labels"]
    made = backtest(case, tmp_path / "models", "new.csv")
    costs = zip(made["label"], made["baseline_cost"], strict=True)
    assert [cost for label, cost in costs if label == "worm"] == [1] * 10


@pytest.mark.slow
@pytest.mark.parametrize("known", [2, 3])
def test_a_new_class_is_learned_and_reported_also_with_retraining(tmp_path, known):
    size = np.random.default_rng(0).random(6000)
    labels = (size * (known + 1)).astype(int)
    old = {"label": np.minimum(labels, known - 1), "size": size}
    train_table(parquet(tmp_path / "old", **old), tmp_path / "m", load_settings(), tree_share=0.02)
    config = {"decisions": {"labels": list(range(known + 1))}}
    result = library.backtest(
        pa.table(old | {"label": labels}), tmp_path / "m", config=config, retrain=True
    )
    late = result.decisions.filter(labels == known)[-200:]
    assert set(late["baseline_cost"].to_pylist()) == {1}
    assert np.mean(late["cost"]) < 0.5
    assert "<html" in result.report

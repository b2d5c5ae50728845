import json
from contextlib import nullcontext

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boltzflow import Engine
from flows.backtest.runner import run_backtest
from flows.errors import JobError
from flows.report.evaluation import evaluate
from flows.report.summary import summary
from flows.settings.tree import Settings
from learners.engine.config import Secrets
from tests.support.command import boltzflow
from tests.support.engine import Harness, is_event
from tests.support.linear import linear_models
from tests.support.traffic import KEYS, tidy_stream


def table_of(folder, **columns):
    pq.write_table(pa.table(columns), folder / "table.parquet")
    return folder / "table.parquet"


def backtest(table, tables=None, **options):
    settings = msgspec.convert(tables or {}, Settings)
    quiet = lambda *_: nullcontext(lambda _: None)  # noqa: E731
    record = run_backtest(table, settings, table.parent / "out", quiet, **options)
    return record, pq.read_table(record.decisions).to_pydict()


@pytest.mark.parametrize(
    ("partitions", "keys", "sharing"), [(1, 4, "shared"), (3, 1, "shared"), (3, 4, "none")]
)
def test_it_decides_as_the_engine_does_on_the_same_messages(tmp_path, partitions, keys, sharing):
    stream, tables = tidy_stream(3000, keys=KEYS[:keys]), {"decisions": {"sharing": sharing}}
    events = [one for one in stream if is_event(one)]
    table = table_of(
        tmp_path,
        id=[one["id"] for one in events],
        key=[one["key"] for one in events],
        time=pa.array([one["time"] for one in events], pa.timestamp("ms")),
        scores=[[one["scores"]] for one in events],
        label=[one["label"] for one in stream if not is_event(one)],
    )
    record, rows = backtest(
        table, tables | {"topics": {"partitions": partitions}}, label_delay="20s"
    )
    made = Harness(tmp_path, Secrets("0", ""), **tables).play(stream).decisions
    assert rows["action"] == [one["action"] for one in made]
    assert rows["probability"] == [one["probabilities"][one["action"]] for one in made]
    assert [one.name for one in record.learners] == ["adaptive", "boltzmann"]


def test_a_warm_start_has_the_last_labels_of_all_partitions(tmp_path):
    times, keys = pa.array(range(400), pa.timestamp("s")), [f"k{n}" for n in range(400)]
    table = table_of(tmp_path, time=times, key=keys, scores=[[0.1]] * 400, label=[0] * 400)
    backtest(table, {"topics": {"partitions": 4}}, label_delay="1d", learners=["adaptive"])
    engine = Engine(warm_start=tmp_path / "out")
    assert engine._partition.processor.engine.policy.learner.model.labels == 400


def test_a_label_that_ties_with_events_teaches_none_of_them(tmp_path):
    times = pa.array([0] * 3000 + [1], pa.timestamp("ms"))
    table = table_of(tmp_path, time=times, scores=[[0.1]] * 3001, label=[1] * 3001)
    _, rows = backtest(table, learners=["boltzmann"])
    assert rows["action"] == ["allow"] * 3000 + ["block"]


def test_classes_and_classifiers_are_told_from_precomputed_scores(tmp_path):
    scores = np.tile(np.eye(3), (4, 2)).tolist()
    record, rows = backtest(table_of(tmp_path, scores=scores, label=["a", "b", "c"] * 4))
    assert (rows["action"], len(record.models)) == (["a", "b", "c"] * 4, 2)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"size": [1.0, 2.0], "label": [0, 1]}, "needs --models"),
        ({"scores": [[0.1], [0.2]], "label": ["cat", "dog"]}, "decisions.labels"),
        ({"scores": [[0.1] * 3] * 3, "label": [0, 1, 2]}, "not probabilities"),
    ],
)
def test_a_table_that_does_not_fit_is_refused_and_leaves_nothing(tmp_path, columns, words):
    with pytest.raises(JobError, match=words):
        backtest(table_of(tmp_path, **columns))
    assert not list(tmp_path.glob("out/*"))


def test_rows_without_a_score_are_set_aside_and_change_no_figure(tmp_path):
    tables = {"models": {"path": str(linear_models(tmp_path / "models"))}}
    a, b = np.random.default_rng(0).normal(size=(2, 1000))
    unscored = (np.arange(1000) % 10 == 3) | (np.arange(1000) >= 700)
    a[unscored], b[unscored] = np.inf, -np.inf
    columns = {
        "id": np.arange(1000),
        "time": 1000 * np.arange(1000),
        "a": a,
        "b": b,
        "label": 1 * (a > 0),
    }

    def results(rows):
        table = table_of(tmp_path, **{name: column[rows] for name, column in columns.items()})
        record, decisions = backtest(table, tables, label_delay="5s")
        return summary(evaluate(record)), decisions

    (facts, decisions), (clean, expected) = results(slice(None)), results(~unscored)
    assert decisions == expected
    assert (facts["events"], facts["cost"]) == (630, clean["cost"])
    assert (facts["set_aside"]["events"], clean["set_aside"]["events"]) == (370, 0)
    (warning,) = facts["warnings"]
    assert warning.startswith("370 rows, such as 3, 13, 23, are set aside")
    with pytest.raises(JobError, match="no row can be decided"):
        results(unscored)


def test_it_does_not_replace_a_folder_that_is_not_its_own(tmp_path):
    (tmp_path / "out" / "state").mkdir(parents=True)
    with pytest.raises(JobError, match="would be replaced"):
        backtest(table_of(tmp_path, scores=[[0.1]], label=[0]))


def test_the_command_compares_learners(tmp_path):
    table = table_of(tmp_path, scores=[[0.4]] * 1000, label=[1] * 1000)
    flags = "--learner", "Boltzmann", "--learner", "threshold", "--fn-cost", 1.25
    printed = boltzflow("backtest", table, "--out", tmp_path / "out", *flags).stdout
    facts = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert facts["learners"]["threshold"]["cost"] == facts["baseline_cost"] == 1.25
    assert facts["cost"] < 0.5
    assert facts["headline"] in printed

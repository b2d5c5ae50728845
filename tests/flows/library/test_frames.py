from datetime import timedelta
from html import unescape

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import boltzflow
from boltzflow import Engine, InputError
from tests.support import command
from tests.support.models import examples

ROWS = 300


def history():
    features, labels = examples(1, rows=ROWS)
    columns = {
        "id": [f"e{number}" for number in range(ROWS)],
        "key": ["shop", "<b>日本</b>"] * (ROWS // 2),
        "time": pd.date_range("2026-01-01", periods=ROWS, freq="min", tz="Europe/Oslo"),
        "label": labels,
    }
    return pd.DataFrame(columns | {f"f{at}": features[:, at] for at in reversed(range(6))})


def polars(frame):
    return pl.from_arrow(pa.table(frame))


KINDS = {
    "pandas": lambda frame: frame,
    "pandas, by index": lambda frame: frame.astype({"key": "category"}).set_index("id"),
    "polars": polars,
    "polars, categorical": lambda frame: polars(frame).cast({"key": pl.Categorical}),
    "polars, nested": lambda frame: polars(frame).select(
        "id", "key", "time", "label", features=pl.struct(pl.col("^f.$"))
    ),
    "arrow": lambda frame: pa.concat_tables(
        [pa.table(frame).slice(0, 7), pa.table(frame).slice(7)]
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_gets_what_its_rows_get_one_by_one(models, kind):
    whole, single = (Engine(models, learner="boltzmann", seed=0, shards=2) for _ in range(2))
    for part in (history()[:200], history()[200:]):
        decisions, rows = whole.decide_many(KINDS[kind](part)), part.to_dict("records")
        outcomes = whole.learn_many(KINDS[kind](part))
        places = [{"key": row.pop("key"), "time": row.pop("time")} for row in rows]
        made = [single.decide(row["id"], row, **at) for row, at in zip(rows, places, strict=True)]
        told = [
            single.learn(row["id"], row["label"], **at)
            for row, at in zip(rows, places, strict=True)
        ]
        for name in ("id", "key", "action", "risk", "scores"):
            assert decisions[name].to_pylist() == [getattr(one, name) for one in made]
        assert decisions["time"].to_pylist() == part["time"].tolist()
        assert outcomes["cost"].to_pylist() == [one.cost for one in told]
    assert whole.counts() == single.counts()


def test_frames_of_scores_and_of_labels_need_few_columns():
    engine = Engine()
    decisions = engine.decide_many({"id": [1, 2, 3], "scores": [[0.1, 0.3], [0.9, 0.7], [0, 0]]})
    assert decisions["action"].to_pylist() == ["allow", "block", "allow"]
    outcomes = engine.learn_many(pd.DataFrame({"id": [2, 1, 3], "label": [0, np.nan, 1]}))
    assert outcomes["id"].to_pylist() == ["2", "3"]
    assert outcomes["label_time"][0].as_py() - outcomes["time"][0].as_py() < timedelta(hours=1)
    assert engine.decide_many(history()[:0]).schema == decisions.schema
    assert engine.learn_many(history()[:0]).schema == outcomes.schema


@pytest.mark.parametrize(
    ("method", "spoil", "words"),
    [
        ("decide_many", lambda frame: frame.drop(columns="id"), "no column is called id"),
        ("decide_many", lambda frame: frame.drop(columns="f3"), "lacks 1 of the 6 columns"),
        ("decide_many", lambda frame: frame.assign(f0=["1"] * 299 + ["x"]), "row 300, column f0"),
        ("decide_many", lambda frame: frame.assign(f0=[1] * 299 + ["x"]), "column f0"),
        ("decide_many", lambda frame: frame.to_numpy(), "ndarray cannot be read as a table"),
        ("learn_many", lambda frame: frame.drop(columns="label"), "no column is called label"),
        ("learn_many", lambda frame: frame.assign(label=[1] * 299 + [7]), "the label '7'"),
    ],
)
def test_a_frame_with_one_bad_row_changes_nothing(models, method, spoil, words):
    engine = Engine(models)
    with pytest.raises(InputError, match=words):
        getattr(engine, method)(spoil(history()))
    assert not any(engine.counts().values())


def test_a_backtest_of_any_frame_is_the_command_s(models, tmp_path):
    pq.write_table(pa.table(history()), file := tmp_path / "history.parquet")
    flags = "--models", models, "--label-delay", "1h", "--fn-cost", 3
    command.boltzflow("backtest", file, *flags, "--out", tmp_path / "command")
    expected = pq.read_table(tmp_path / "command" / "decisions.parquet")
    options = {"models": models, "label_delay": timedelta(hours=1), "fn_cost": 3}
    for table in (str(file), *(kind(history()) for kind in KINDS.values())):
        assert boltzflow.backtest(table, **options).decisions == expected
    result = boltzflow.backtest(history(), out=tmp_path / "library", **options)
    assert result.summary["cost"] == pytest.approx(np.mean(expected["cost"]))
    written = [{path.name for path in (tmp_path / out).iterdir()} for out in ("command", "library")]
    assert written[0] == written[1]


def test_a_notebook_gets_the_report_in_a_frame_of_its_own(models):
    result = boltzflow.backtest(history(), models, learner=["threshold", "boltzmann"])
    assert list(result.summary["learners"]) == ["threshold", "boltzmann"]
    shown = result._repr_html_()
    assert shown.count("<") == 2
    assert result.report in unescape(shown)


def test_a_backtest_names_what_is_wrong_with_a_frame():
    with pytest.raises(InputError, match="the data frame has no column scores"):
        boltzflow.backtest(history())

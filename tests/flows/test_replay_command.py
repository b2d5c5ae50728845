import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.brokers import read_topic, variables
from tests.support.command import boltzflow
from tests.support.tables import parquet


def test_replay_sends_the_labels_that_a_backtest_has(tmp_path, kafka, topics):
    rows = np.arange(200)
    table = parquet(tmp_path / "t", time=rows * 10**7, label=rows % 2, scores=rows / 200)
    flags = ["--label-delay", "1d..14d", "--missing-labels", 0.3, "--shards", 3, "--seed", 7]
    boltzflow("backtest", table, "--out", tmp_path, "--learner", "threshold", *flags)
    result = boltzflow("replay", table, *flags, **variables(kafka, topics))
    made = pq.read_table(tmp_path / "decisions.parquet", columns=["id", "key", "label_time"])
    made = made.drop_null()
    times = made["label_time"].cast(pa.int64()).to_pylist()
    labels = [json.loads(record.value) for record in read_topic(kafka, topics.labels)]
    assert sorted((label["id"], label["key"], label["time"]) for label in labels) == sorted(
        zip(made["id"].to_pylist(), made["key"].to_pylist(), times, strict=True)
    )
    assert 120 < len(labels) < 160
    assert f"Sent 200 events to {topics.events} and {len(labels)} labels" in result.stdout


def test_categories_are_not_sent_without_the_models_codes(tmp_path, kafka, topics):
    table = parquet(tmp_path / "t", time=[0, 1], label=[0, 1], kind=["exe", "dll"])
    result = boltzflow("replay", table, check=False, **variables(kafka, topics))
    assert result.returncode == 1
    assert "column kind holds categories" in result.stderr

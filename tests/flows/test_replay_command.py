import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from producers.kafka.topics import create_topics
from tests.support.brokers import read_topic, variables
from tests.support.command import boltzflow
from tests.support.models import saved, trained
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


def top_levels(kafka, topic):
    """Of JSON messages, and of binary events with one feature."""
    values = (record.value for record in read_topic(kafka, topic))
    found = [json.loads(value if value[:1] == b"{" else value[4:-4]) for value in values]
    common = ("key", "time", "layout", "scores", "float64")
    return [{name: each[name] for name in each if name not in common} for each in found]


@pytest.mark.parametrize("with_models", [False, True])
def test_baselines_amounts_losses_and_sources_are_sent(tmp_path, kafka, topics, with_models):
    (tmp_path / "t.csv").write_text(
        "id,label,scores,size,baseline,amount,loss,label_source,note\n"
        'a,1,0.5,1,block,"$1,200.50",80,chargeback,hello\n'
        "b,0,0.5,2,,unknown,0,,there\n"
    )
    flags, sizes = [], [{"size": 1}, {"size": 2}]
    if with_models:
        booster = trained(np.arange(40.0)[:, None], np.arange(40) // 20, names=["size"])
        flags, sizes = ["--models", saved(tmp_path / "models", only=booster)], [{}, {}]
    result = boltzflow("replay", tmp_path / "t.csv", *flags, **variables(kafka, topics))
    assert top_levels(kafka, topics.events) == [
        {"id": "a", "baseline": "block", "amount": 1200.5} | sizes[0],
        {"id": "b"} | sizes[1],
    ]
    assert top_levels(kafka, topics.labels) == [
        {"id": "a", "label": "1", "cost": 80, "source": "chargeback"},
        {"id": "b", "label": "0"},
    ]
    assert f"for cost formulas: {'' if with_models else 'size, '}amount." in result.stdout


def test_a_loss_that_goes_as_a_feature_is_not_also_a_cost(tmp_path, kafka, topics):
    table = parquet(tmp_path / "t", time=[0], label=[1], loss=[5])
    result = boltzflow("replay", table, **variables(kafka, topics))
    assert top_levels(kafka, topics.labels) == [{"id": "1", "label": "1"}]
    assert "Column loss is sent as a feature" in result.stderr


def test_chargeback_feedback_withholds_the_negative_labels(tmp_path, kafka, topics):
    table = parquet(
        tmp_path / "t",
        label=["ok", "fraud", "OK", None],
        label_source=["analyst", None, None, None],
        baseline=["allow", "allow", "allow", "block"],
        scores=[0.5] * 4,
    )
    command, given = ("replay", table, "--feedback", "chargeback"), variables(kafka, topics)
    refused = boltzflow(*command, check=False, **given)
    assert refused.returncode == 1
    assert "set decisions.labels to their names, the negative first" in refused.stderr
    result = boltzflow(*command, **given, BOLTZFLOW_DECISIONS_LABELS='["ok", "fraud"]')
    assert top_levels(kafka, topics.labels) == [{"id": "2", "label": "fraud"}]
    assert len(top_levels(kafka, topics.events)) == 4
    assert "Withheld 2 negative labels" in result.stdout
    assert "withholds 1 negative label with a source (analyst)" in result.stderr
    assert "1 row that the baseline blocked has no label" in result.stderr


@pytest.mark.parametrize("feature", [{}, {"size": [1]}])
def test_the_settings_costs_name_the_amounts_for_unnamed_models(tmp_path, kafka, topics, feature):
    models = saved(tmp_path / "m", only=trained(np.arange(40.0)[:, None], np.arange(40) // 20))
    table = parquet(tmp_path / "t", label=[1], **feature, Amount=[12.34])
    given = variables(kafka, topics) | {"BOLTZFLOW_COSTS_FALSE_NEGATIVE": "2 + amount"}
    boltzflow("replay", table, "--models", models, **given)
    assert top_levels(kafka, topics.events) == [{"id": "1", "amount": 12.34}]


def test_scores_on_another_scale_are_sent_as_written(tmp_path, kafka, topics):
    table = parquet(tmp_path / "t", label=[1], scores=[870])
    boltzflow("replay", table, "--score-range", "0..999", **variables(kafka, topics))
    (event,) = read_topic(kafka, topics.events)
    assert json.loads(event.value)["scores"] == [870]


def test_it_does_not_write_into_topics_of_another_format(tmp_path, kafka, topics):
    table = parquet(tmp_path / "t", label=[0], scores=[0.5])
    (config := tmp_path / "c.toml").write_text('[events]\nid = "payload.id"')
    result = boltzflow("replay", table, "--config", config, check=False, **variables(kafka, topics))
    assert result.returncode == 1
    assert "events.id describes others" in result.stderr


def test_labels_go_by_their_own_topics_partitions(tmp_path, kafka, topics):
    create_topics(kafka, [topics.events], 3)
    create_topics(kafka, [topics.labels], 1)
    table = parquet(tmp_path / "t", key=list("abcdef"), label=[0] * 6, scores=[0.5] * 6)
    boltzflow("replay", table, **variables(kafka, topics))
    assert len(read_topic(kafka, topics.labels)) == 6

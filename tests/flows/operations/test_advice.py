"""Each case makes a mistake, reads the advice, and follows it.

Advice on topics' settings is followed in test_check.py, and on resending in test_resend.py.
"""

import lightgbm
import numpy as np
import pytest

from flows.operations import lookup
from flows.operations.checks import samples
from flows.settings.tree import Settings
from producers.kafka.topics import ensure_topics
from tests.support.brokers import unique_topics
from tests.support.job_outputs import decision, outcome, publish
from tests.support.topics import connect

TABLE = "id,time,label,kind\n" + "".join(
    f"{n},2024-01-0{n},{n % 2},{'ab'[n % 2]}\n" for n in (1, 2)
)


def said(result):
    return " ".join(f"{result.out} {result.error}".split())


@pytest.mark.parametrize(
    ("mistake", "advice", "followed", "result"),
    [
        ("monitor --once --web", "leave out --web", "monitor --once", "Decisions 3 "),
        ("explain a", "--all finds every repeat", "explain a --all", "Action block"),
        (
            "monitor --once",
            "--config or --models",
            "monitor --once --config job.toml",
            "Recall 0.0%",
        ),
        ("replay t.csv", "give --models", "replay t.csv --models models", "Sent 2 events"),
        (
            "replay t.csv --models models --rate 1e6 --speed-up 2",
            "a speed-up or a rate, not both",
            "replay t.csv --models models --rate 1e6",
            "Sent 2 events",
        ),
    ],
)
def test_flags(mistake, advice, followed, result, settings, invoke, tmp_path, monkeypatch):
    monkeypatch.setattr(lookup, "FIRST_WINDOW", 1)
    kafka, topics = settings.kafka, settings.topics
    publish(kafka, topics.decisions, [decision("a", "block"), decision("b"), decision("a")])
    publish(kafka, topics.outcomes, [outcome(0, "fraud", "allow", "allow")])
    (tmp_path / "job.toml").write_text('[decisions]\nlabels = ["fine", "fraud"]')
    (tmp_path / "t.csv").write_text(TABLE)
    codes = np.arange(200)[:, None] % 2
    dataset = lightgbm.Dataset(codes, codes[:, 0], feature_name=["kind"], categorical_feature=[0])
    model = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, dataset, 1)
    model.pandas_categorical = [["a", "b"]]
    (tmp_path / "models").mkdir()
    model.save_model(tmp_path / "models" / "kinds.txt")

    assert advice in said(invoke(settings, *mistake.split()))
    after = invoke(settings, *followed.split())
    assert after.error is None
    assert result in said(after)
    assert advice not in said(after)


@pytest.mark.usefixtures("apache_kafka")
def test_missing_topics(settings, invoke):
    other = Settings(kafka=settings.kafka, topics=unique_topics())
    advice = "check the [topics] settings, or start the job first"
    assert invoke(other, "monitor", "--once").error.endswith(advice)
    assert invoke(settings, "monitor", "--once").error is None
    # As the job does at its start.
    ensure_topics(other.kafka, other.topics)
    assert invoke(other, "monitor", "--once").error is None


@pytest.mark.parametrize(
    ("advice", "event_partitions", "label_partition", "label_key"),
    [
        ("make `key` the Kafka message key", (0, 1), 0, "k"),
        ("the same Kafka message key and partitioner", (0,), 1, "k"),
        ("the same key and number of shards", (0,), 0, "k#1"),
    ],
)
def test_keys(advice, event_partitions, label_partition, label_key, settings, invoke, monkeypatch):
    monkeypatch.setattr(samples, "_SAMPLE", 20)
    kafka, topics = settings.kafka, settings.topics
    for number in event_partitions:
        publish(kafka, topics.events, [{"id": number, "key": "k", "scores": [0.5]}], number)
    publish(kafka, topics.labels, [{"id": 0, "key": label_key, "label": 1}], label_partition)
    assert advice in said(invoke(settings, "check", BOLTZFLOW_RELAY_ENABLED="false"))

    # The client does all three. A job that starts here leaves the earlier messages behind.
    with connect(kafka, topics, shards=2) as client:
        for number in range(2, 60):
            client.event(number, scores=[0.5], key="k")
            client.label(number, 1, key="k")
    after = invoke(settings, "check", BOLTZFLOW_JOB_START="latest")
    assert after.error is None
    assert "ok keys 2 seen" in said(after)

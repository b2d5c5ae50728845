import json

import lightgbm
import numpy as np
import pytest

from producers.kafka.settings import KafkaSettings
from tests.support.brokers import read_topic, variables
from tests.support.command import boltzflow
from tests.support.ember_records import column, features, saved, small_model
from tests.support.real_data import real_file


@pytest.fixture
def through_kafka(apache_kafka, topics, tmp_path):
    """Replays a table, runs the job, and gives its decisions and outcomes."""
    kafka = KafkaSettings(bootstrap_servers=apache_kafka.address, group=topics.events)
    environment = variables(kafka, topics)

    def run(table, models, *replay_flags):
        boltzflow("replay", table, *replay_flags, **environment)
        job = ("--models", models, "--state", tmp_path / "state", "--until-end")
        boltzflow("run", *job, **environment)
        return [
            [json.loads(message.value) for message in read_topic(kafka, topic)]
            for topic in (topics.decisions, topics.outcomes)
        ]

    return run


def test_a_third_party_model_scores_real_records_as_lightgbm_does(through_kafka, tmp_path):
    records, model = (
        real_file(f"ember/{name}") for name in ("records-2018-v2.jsonl", "third-party-model.txt")
    )
    saved(tmp_path / "models" / "ember_model_2018.txt", model.read_bytes())
    boltzflow("ember", "vectorize", records, "--out", tmp_path / "table.parquet")
    decisions, outcomes = through_kafka(tmp_path / "table.parquet", tmp_path / "models")

    ids = [json.loads(line)["sha256"] for line in records.read_text().splitlines()]
    vectors = np.load(real_file("ember/vectors-2018-v2.npy"))
    expected = lightgbm.Booster(model_file=model).predict(vectors)
    scores = {decision["id"]: decision["scores"][0] for decision in decisions}
    assert (len(decisions), len(outcomes)) == (8, 7)
    np.testing.assert_allclose([scores[id] for id in ids], expected, rtol=1e-12)


def test_a_generated_archive_reaches_the_decisions_topic(through_kafka, tmp_path):
    archive, stream = tmp_path / "ember.tar.bz2", tmp_path / "stream.parquet"
    boltzflow("ember", "generate", "--records", 200, "--out", archive)
    said = boltzflow("ember", "prepare", archive, "--out", tmp_path).stdout
    assert "Read 200 records of feature version 2" in said
    assert "synthetic records" in said
    assert "Dropped, repeated sha256: 0" in said
    model = small_model(tmp_path / "train.parquet", tmp_path / "models")
    decisions, outcomes = through_kafka(stream, tmp_path / "models", "--label-delay", "1d..14d")

    labels = dict(zip(column(stream, "id"), column(stream, "label"), strict=True))
    assert [decision["id"] for decision in decisions] == list(labels)
    scores = [decision["scores"][0] for decision in decisions]
    np.testing.assert_allclose(scores, model.predict(features(stream)), rtol=1e-12)
    assert {decision["action"] for decision in decisions} == {"allow", "block"}
    known = {id: label for id, label in labels.items() if label >= 0}
    assert {outcome["id"]: int(outcome["label"]) for outcome in outcomes} == known
    assert len(known) < len(labels)

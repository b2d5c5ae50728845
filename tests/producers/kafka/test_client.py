import json
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from producers import InputError
from producers.kafka.connection import open_admin
from producers.kafka.topics import ensure_topics, partition_counts, partition_of
from producers.messages.formats import BINARY_PREFIX
from tests.support.brokers import java, read_topic, unique_topics
from tests.support.tools import program
from tests.support.topics import connect


@pytest.fixture
def ready(kafka):
    """Topics that exist."""
    topics = unique_topics(partitions=5)
    ensure_topics(kafka, topics)
    return topics


def test_baselines_fields_losses_and_sources(kafka, ready):
    with connect(kafka, ready) as client:
        client.event("a", scores=0.5, baseline="block", fields={"amount": 12.5})
        client.label("a", 1, cost=9, source="chargeback")
        client.retract("a", source="bank")
    records = (*read_topic(kafka, ready.events), *read_topic(kafka, ready.labels))
    name = {"id": "a", "key": "default"}
    assert [json.loads(record.value) for record in records] == [
        name | {"scores": 0.5, "baseline": "block", "amount": 12.5},
        name | {"label": 1, "cost": 9, "source": "chargeback"},
        name | {"retract": True, "source": "bank"},
    ]


def test_every_form_of_message(kafka, ready):
    with connect(kafka, ready) as client:
        client.event(7, np.array([0.5, np.nan]), key="k", time=datetime(1970, 1, 2))
        client.event("b", {"size": np.float32(2), "kind": "pdf", "x": np.inf}, key="k", context=3)
        client.event("c", scores=np.array([0.25, 0.5]), key="k", time="1970-01-01T00:00:01Z")
        client.label(np.int64(7), np.int64(1), key="k", time=5)
        client.retract("b", key="k")
        client.cost("c", 0, key="k")
    binary, *others = (record.value for record in read_topic(kafka, ready.events))
    assert json.loads(binary[BINARY_PREFIX.size : -8]) == {
        "id": "7",
        "key": "k",
        "time": 86_400_000,
    }
    np.testing.assert_equal(np.frombuffer(binary[-8:], "<f4"), [0.5, np.nan])
    named = {"size": 2, "kind": "pdf", "x": sys.float_info.max}
    assert list(map(json.loads, others)) == [
        {"id": "b", "key": "k", "context": 3, "features": named},
        {"id": "c", "key": "k", "time": 1000, "scores": [0.25, 0.5]},
    ]
    assert [json.loads(record.value) for record in read_topic(kafka, ready.labels)] == [
        {"id": "7", "key": "k", "time": 5, "label": 1},
        {"id": "b", "key": "k", "retract": True},
        {"id": "c", "key": "k", "cost": 0},
    ]


def test_shards_split_a_key_and_keep_each_label_with_its_event(kafka, ready):
    with connect(kafka, ready, shards=8) as client:
        for number in range(200):
            client.event(number, scores=[0.5], key="busy")
            client.label(str(number), 0, key="busy")
    events, labels = (
        {
            (each.partition, each.key, json.loads(each.value)["id"])
            for each in read_topic(kafka, name)
        }
        for name in (ready.events, ready.labels)
    )
    assert events == labels
    assert len(events) == 200
    assert {key for _, key, _ in events} == {b"busy#%d" % shard for shard in range(8)}
    assert len({partition for partition, _, _ in events}) > 1


@pytest.mark.usefixtures("apache_kafka")
def test_partitions_agree_with_javas_producer(kafka, ready, tmp_path):
    program("javac")
    keys = ["default", "é", "日本語", "🙂#3", *("tenant-" * (n % 5) + str(n) for n in range(200))]
    (tmp_path / "keys").write_text("\n".join(keys), encoding="utf-8")
    source = Path(__file__).with_name("Send.java")
    subprocess.run(
        java(source, kafka.bootstrap_servers, ready.labels, tmp_path / "keys"), check=True
    )
    with connect(kafka, ready) as client:
        for key in keys:
            client.event("a", [0], key=key)
    ours, javas = (
        {record.key.decode(): record.partition for record in read_topic(kafka, topic)}
        for topic in (ready.events, ready.labels)
    )
    assert ours == javas == {key: partition_of(key, 5) for key in keys}


def test_it_loads_neither_bytewax_nor_numba(kafka, ready):
    script = f"""
import sys
from producers import Client
with Client({kafka.bootstrap_servers!r}, embedded={kafka.embedded},
            events_topic={ready.events!r}, labels_topic={ready.labels!r}) as client:
    client.event("a", [1.0])
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "kafka" in loaded
    assert not loaded & {"bytewax", "numba", "lightgbm", "pyarrow", "flows", "learners"}


def test_mistakes_are_refused_before_anything_is_sent(kafka, ready):
    with connect(kafka, ready) as client:
        for call, message in (
            (lambda: client.event("a"), "either features or scores"),
            (lambda: client.event("a", [[1, 2], [3, 4]]), "one row"),
            (lambda: client.event("a", ["text"]), "event a: could not convert"),
            (lambda: client.event("a", np.zeros(250_000)), "the limit is 1,000,000"),
            (lambda: client.event("a", [1], time="noon"), "neither ISO 8601"),
            (lambda: client.event(None, [1]), "id None must be"),
            (lambda: client.event("\ud800", [1]), "must be"),
            (lambda: client.label("a", 1, key="\ud800"), "must be"),
            (lambda: client.label("a", 1, key=""), "key '' must be"),
            (lambda: client.label("a", float("nan")), "a label is a name or a number"),
            (lambda: client.cost("a", float("inf")), "must be finite"),
        ):
            with pytest.raises(InputError, match=message):
                call()
    assert read_topic(kafka, ready.events) == read_topic(kafka, ready.labels) == []


def test_a_sharded_key_must_fit_the_limit_too(kafka, ready):
    with connect(kafka, ready, shards=2) as client, pytest.raises(InputError, match="1,024"):
        client.label("a", 1, key="k" * 1024)


@pytest.mark.usefixtures("apache_kafka")
class TestOnApacheKafka:
    def create(self, kafka, wanted):
        with closing(open_admin(kafka)) as admin:
            admin.create_topics(wanted, wait_for_metadata=True)

    def test_a_missing_topic_is_named(self, kafka, topics):
        with pytest.raises(InputError, match=f"no topic {topics.events}: create it"):
            connect(kafka, topics)
        self.create(kafka, {topics.events: {}, topics.labels: {}})
        connect(kafka, topics).close()

    def test_labels_may_have_another_partition_count(self, kafka, topics):
        self.create(kafka, {topics.events: {"num_partitions": 2}, topics.labels: {}})
        with connect(kafka, topics) as client:
            client.label("a", 1)
        assert len(read_topic(kafka, topics.labels)) == 1

    def test_missing_topics_get_the_count_of_the_others(self, kafka, topics):
        self.create(kafka, {topics.events: {"num_partitions": 3}})
        with pytest.raises(InputError, match=f"no topic {topics.labels}:"):
            ensure_topics(kafka, topics, create=topics.names[2:])
        self.create(kafka, {topics.labels: {"num_partitions": 3}})
        assert ensure_topics(kafka, topics, create=topics.names[2:]) == 3
        assert set(partition_counts(kafka, topics.names).values()) == {3}

    def test_a_refused_delivery_is_raised(self, kafka, topics):
        small = {"configs": {"max.message.bytes": "200"}}
        self.create(kafka, {topics.events: small, topics.labels: {}})
        refused = pytest.raises(InputError, match="not delivered; the first was big")
        with refused, connect(kafka, topics) as client:
            client.event("big", np.ones(1000))

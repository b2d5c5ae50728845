"""The client, the reader and `check` on three real brokers, of which the leader is killed."""

import json
from contextlib import closing

import pytest

from flows.kafka.broker import Broker
from flows.kafka.consumer import Partition
from flows.kafka.topic_reader import TopicReader
from flows.settings.tree import JobSettings, Settings
from tests.support.cluster import Cluster
from tests.support.topics import connect, create_topics, limited


@pytest.mark.slow
@pytest.mark.usefixtures("apache_kafka")
def test_the_death_of_a_leader(tmp_path, topics, invoke):
    with Cluster(tmp_path) as cluster:
        kafka, place = cluster.kafka, Partition(topics.events, 0)
        create_topics(kafka, topics, events=limited(5000))
        out = invoke(Settings(kafka=kafka, topics=topics), "check").out
        assert "ok       replicas   replication factor 3 or more" in out
        leader = cluster.in_sync()[topics.events][0].leader
        with (
            connect(kafka, topics) as client,
            closing(TopicReader(kafka, [topics.events])) as reader,
        ):
            # So that both have the leader's name in their caches.
            assert not reader.extent(place)
            broker = Broker(
                Settings(kafka=kafka, topics=topics, job=JobSettings(broker_patience="1m"))
            )
            assert broker.extent(*place) == (0, 0)
            for number in range(6000):
                client.event(number, scores=[0.5])
                if number == 1000:
                    client.flush()
                elif number == 3000:
                    cluster.brokers[leader].kill()
            # Asked while the partition has no leader.
            assert len(reader.extent(place)) > 1000
            assert broker.extent(*place)[1] > 1000
            broker.close()
            client.flush()
            batches = reader.read(place, reader.extent(place))
            arrived = [int(json.loads(each.value())["id"]) for batch in batches for each in batch]
    assert arrived == list(range(6000))

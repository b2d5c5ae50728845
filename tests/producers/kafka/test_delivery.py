"""The client and replay deliver everything once and in order, whatever the broker does."""

import json
import re
from contextlib import closing

import numpy as np
import pytest
from kafka import errors
from kafka.record import MemoryRecords
from msgspec.structs import replace

from producers import InputError
from producers.kafka import bulk
from producers.kafka.replay import replay
from producers.messages.formats import BINARY_PREFIX
from producers.tables.reader import open_table
from producers.tables.settings import TableSettings
from producers.tables.timeline import timeline
from tests.support.brokers import read_topic
from tests.support.tables import parquet
from tests.support.topics import connect, create_topics, limited, reconfigure

pytestmark = pytest.mark.usefixtures("apache_kafka")


def by_client(kafka, topics, folder, widths):
    with connect(kafka, topics) as client:
        for number, width in enumerate(widths):
            client.event(number, np.ones(width))


def by_replay(kafka, topics, folder, widths):
    rows = np.arange(len(widths))
    table = parquet(folder / "t", id=rows, label=rows % 2, features=list(map(np.ones, widths)))
    with open_table(table, TableSettings()) as source:
        replay(timeline(source, None), kafka, topics)


def arrived(kafka, topics):
    values = [record.value for record in read_topic(kafka, topics.events)]
    headers = (v[BINARY_PREFIX.size :][: BINARY_PREFIX.unpack_from(v)[-1]] for v in values)
    return [int(json.loads(header)["id"]) for header in headers]


def batches(proxy):
    return [
        bytes(partition.records)
        for request in proxy.produced
        for topic in request.topic_data
        for partition in topic.partition_data
    ]


either = pytest.mark.parametrize("send", [by_client, by_replay])


@either
@pytest.mark.parametrize("told", [True, False])
def test_a_backlog_fits_a_small_limit(send, told, proxy, kafka, topics, tmp_path):
    create_topics(kafka, topics, events=limited(20_000))
    if not told:
        proxy.hide_configs()
    # The backlog builds while the first batch waits for its retry.
    proxy.fail("Produce", errors.NotLeaderForPartitionError)
    send(proxy.kafka, topics, tmp_path, [250] * 200)
    assert arrived(kafka, topics) == list(range(200))
    assert (max(map(len, batches(proxy))) <= 20_000) == told


@either
def test_a_change_of_leader_loses_repeats_and_reorders_nothing(
    send, proxy, kafka, topics, tmp_path
):
    """A broker takes any first sequence number, so no batch may overtake a refused first one."""
    create_topics(kafka, topics, events=limited(5000))
    proxy.fail("Produce", errors.NotLeaderForPartitionError)
    proxy.hang_up("Produce")
    proxy.fail("Produce", errors.NotEnoughReplicasError)
    send(proxy.kafka, topics, tmp_path, [250] * 40)
    assert not proxy.pending
    assert arrived(kafka, topics) == list(range(40))
    assert {request.acks for request in proxy.produced} == {-1}
    assert min(MemoryRecords(each).next_batch().producer_id for each in batches(proxy)) >= 0


@pytest.mark.parametrize("told", [True, False])
def test_a_message_over_the_limit_costs_no_other_and_fits_once_it_is_raised(
    told, proxy, kafka, topics
):
    create_topics(kafka, topics, events=limited(100_000))
    if not told:
        proxy.hide_configs()
    with connect(proxy.kafka, topics) as client:
        client.event(0, [1])
        client.event(1, np.ones(24_900))
        with pytest.raises(
            InputError, match=f"the first was 3 to {topics.events}: 120,0"
        ) as raised:
            client.event(3, np.ones(30_000))
        client.event(2, [1])
        client.flush()
        advised = re.search(r"raise the topic's max.message.bytes to (\d+)", str(raised.value))
        reconfigure(kafka, topics.events, {"max.message.bytes": advised[1]})
        client.event(3, np.ones(30_000))
    assert arrived(kafka, topics) == [0, 1, 2, 3]


def test_replay_names_an_event_over_the_limit(kafka, topics, tmp_path):
    create_topics(kafka, topics, events=limited(1000))
    with pytest.raises(InputError, match=r"^1 .* first was 0 to .*max.message.bytes to \d+"):
        by_replay(kafka, topics, tmp_path, [250] * 3)
    assert arrived(kafka, topics) == []


@either
def test_a_refusal_is_raised(send, proxy, kafka, topics, tmp_path):
    create_topics(kafka, topics)
    proxy.fail("Produce", errors.TopicAuthorizationFailedError)
    with pytest.raises(InputError, match=r"1 message.* the first was 0 to .*TopicAuthorization"):
        send(proxy.kafka, topics, tmp_path, [1])


@pytest.mark.parametrize("api", ["Metadata", "DescribeConfigs"])
def test_a_broker_that_restarts_does_not_stop_the_connecting(api, proxy, kafka, topics):
    create_topics(kafka, topics)
    proxy.hang_up(api, 3)
    with closing(connect(proxy.kafka, topics)) as client:
        client.event(0, [1])
    assert not proxy.pending
    assert arrived(kafka, topics) == [0]


def test_replay_fills_each_request_whatever_the_properties_say(proxy, kafka, topics, tmp_path):
    """A second request for a partition could pass a first that is retried."""
    create_topics(kafka, topics, events=limited(20_000))
    eager = replace(proxy.kafka, properties={"linger.ms": "0", "batch.num.messages": "1"})
    proxy.fail("Produce", errors.NotLeaderForPartitionError)
    by_replay(eager, topics, tmp_path, [250] * 30)
    assert arrived(kafka, topics) == list(range(30))
    # The events' first half twice, their second half, and the labels.
    assert len(batches(proxy)) == 5


def test_replay_compresses_without_another_package(proxy, kafka, topics, tmp_path):
    create_topics(kafka, topics)
    packing = replace(proxy.kafka, properties={"compression.type": "lz4"})
    by_replay(packing, topics, tmp_path, [250] * 30)
    first = MemoryRecords(batches(proxy)[0]).next_batch()
    assert first.compression_type == first.CODEC_LZ4


def test_replay_gives_up_on_a_broker_that_takes_nothing(
    proxy, kafka, topics, tmp_path, monkeypatch
):
    create_topics(kafka, topics)
    monkeypatch.setattr(bulk, "_RETRY_MS", 300)
    for _ in range(100):
        proxy.fail("Produce", errors.NotEnoughReplicasError)
    with pytest.raises(InputError, match=r"^3 message.* the first was 0 to .*timed out"):
        by_replay(proxy.kafka, topics, tmp_path, [1] * 3)
    assert not read_topic(kafka, topics.labels)

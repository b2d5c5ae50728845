"""Readers that share a client."""

import time
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Producer

from flows.errors import JobError
from flows.kafka.inbox import Inbox, Mailbox
from flows.kafka.reader import Reader
from producers.kafka.connection import librdkafka_config
from producers.kafka.topics import ensure_topics
from tests.support.jobs import PATIENCE
from tests.support.kafka_proxy import KafkaProxy
from tests.support.topics import Transactions


class Worker:
    """An inbox with its readers, and a producer for them."""

    def __init__(self, kafka, stack):
        self._kafka, self._stack = kafka, stack
        self.inbox = stack.enter_context(closing(Inbox(kafka)))
        self._producer = Producer(librdkafka_config(kafka) | {"batch.size": 10_000})

    def open(self, topic, start=0, end=None, owner=0):
        reader = Reader(self._kafka, topic, 0, start, end, Mailbox(self.inbox, owner))
        return self._stack.enter_context(closing(reader))

    def send(self, topic, count, size=10):
        for _ in range(count):
            self._producer.produce(topic, b"x" * size, partition=0)
        assert not self._producer.flush(PATIENCE)

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            self.inbox.collect(0.01)

    def read(self, reader, count):
        """The offsets of the next so many. It must not be at its end before a known one."""
        found, known = [], reader.high

        def has_all():
            found.extend(one.offset() for one in reader.fetch(100))
            assert reader.next >= known or not reader.at_end
            return len(found) >= count

        self.wait_until(has_all)
        return found


@pytest.fixture
def worker(apache_kafka, kafka, topics):
    ensure_topics(kafka, topics)
    with ExitStack() as stack:
        yield Worker(kafka, stack)


def test_a_message_wakes_only_its_owner(worker, topics):
    events, labels = worker.open(topics.events, owner=1), worker.open(topics.labels, owner=2)
    assert not events.at_end
    worker.wait_until(lambda: events.at_end and labels.at_end)
    worker.inbox.woken.clear()
    worker.send(topics.labels, 1)
    worker.inbox.collect(PATIENCE)
    assert (worker.inbox.woken, events.at_end, labels.at_end) == ({2}, True, False)
    assert (events.fetch(10), len(labels.fetch(10)), labels.at_end) == ([], 1, True)


@pytest.mark.parametrize("own_clients", [0, 1])
def test_a_topic_that_is_not_read_is_cut_off_and_misses_nothing(
    worker, topics, monkeypatch, own_clients
):
    monkeypatch.setattr("flows.kafka.inbox._MOST_UNREAD_BYTES", 50_000)
    monkeypatch.setattr("flows.kafka.inbox.MOST_OWN_CLIENTS", own_clients)
    worker.send(topics.labels, 200, size=1000)
    events, labels = worker.open(topics.events), worker.open(topics.labels)
    worker.wait_until(
        lambda: labels.high > 0 and len(worker.inbox.consumer.client.assignment()) == 1
    )
    worker.send(topics.events, 3)
    assert worker.read(events, 3) == [0, 1, 2]
    assert worker.read(labels, 200) == list(range(200))
    assert len(worker.inbox.apart) == own_clients


def test_a_backlog_gets_a_client_until_the_traffic_is_light(worker, topics, monkeypatch):
    monkeypatch.setattr("flows.kafka.inbox._MOST_LAG_SECONDS", 0)
    monkeypatch.setattr("flows.kafka.switching._FIRST_STAY_SECONDS", 0)
    monkeypatch.setattr("flows.kafka.feeds._SIZING_MILLISECONDS", 100)
    worker.send(topics.events, 500, size=1000)
    reader = worker.open(topics.events, owner=7)
    found = worker.read(reader, 500)
    assert worker.inbox.apart == [7]
    monkeypatch.setattr("flows.kafka.inbox._MOST_LAG_SECONDS", PATIENCE)

    def has_returned_under_traffic():
        worker.send(topics.events, 1)
        found.extend(worker.read(reader, 1))
        return not worker.inbox.apart

    worker.wait_until(has_returned_under_traffic)
    has_returned_under_traffic()
    assert found == list(range(len(found)))


def test_readers_of_one_partition_each_get_all_from_their_own_start(worker, topics):
    worker.send(topics.labels, 10)
    first = worker.open(topics.labels, 6)
    assert worker.read(first, 4) == [6, 7, 8, 9]
    behind, level = worker.open(topics.labels, 2), worker.open(topics.labels, 10)
    assert worker.read(behind, 8) == list(range(2, 10))
    behind.close()
    worker.wait_until(lambda: first.at_end and level.at_end)
    assert worker.open(topics.labels, 10).at_end
    worker.send(topics.labels, 2)
    assert worker.read(first, 2) == worker.read(level, 2) == [10, 11]


def test_a_large_batch_that_waits_for_its_turn_is_not_taken_for_the_end(
    apache_kafka, kafka, topics, monkeypatch
):
    ensure_topics(kafka, topics)
    monkeypatch.setattr("flows.kafka.inbox._DOUBT_SECONDS", PATIENCE)

    def without_records(answer):
        for topic in answer.responses:
            for partition in topic.partitions:
                partition.records = b""

    with ExitStack() as stack:
        proxy = stack.enter_context(closing(KafkaProxy(kafka)))
        worker = Worker(proxy.kafka, stack)
        reader = worker.open(topics.labels)
        worker.wait_until(lambda: reader.at_end)
        proxy.edit("Fetch", without_records)
        # Past the fetch in flight.
        worker.inbox.collect(0.3)
        worker.send(topics.labels, 1)
        worker.wait_until(lambda: reader.fetch(10) or reader.high == 1)
        assert (reader.next, reader.at_end) == (0, False)
        proxy.heal()
        assert (worker.read(reader, 1), reader.at_end) == ([0], True)


def test_a_lost_offset_fails_only_its_own_reader(worker, topics):
    worker.send(topics.events, 2)
    events, labels = worker.open(topics.events), worker.open(topics.labels, 5)
    with pytest.raises(JobError, match=f"partition 0 of {topics.labels} no longer has offset 5"):
        worker.read(labels, 1)
    assert worker.read(events, 2) == [0, 1]


@pytest.mark.slow
def test_the_end_lies_past_markers_and_before_an_open_transaction(worker, kafka, topics):
    reader, transactions = worker.open(topics.events), Transactions(kafka)
    transactions.commit({topics.events: [b"a"]})
    worker.wait_until(lambda: reader.fetch(10))
    worker.wait_until(lambda: reader.at_end and reader.passed() == 2)
    transactions.begin({topics.events: [b"b"]})
    worker.wait_until(lambda: not reader.fetch(10) and reader.high == 3 and reader.at_end)
    transactions.abort()
    worker.wait_until(lambda: reader.passed() == 4 and reader.at_end)
    assert reader.fetch(10) == []

import json
from contextlib import closing

import numpy as np
import pytest
from kafka import TopicPartition
from msgspec.structs import replace

from producers.errors import InputError
from producers.kafka import bulk
from producers.kafka import replay as replaying
from producers.kafka.replay import Pace, replay
from producers.kafka.topics import partition_counts, partition_of
from producers.messages.formats import BINARY_PREFIX, layout_digest
from producers.messages.times import now
from producers.tables import scan
from producers.tables.reader import open_table
from producers.tables.settings import TableSettings
from producers.tables.timeline import timeline
from tests.support.brokers import read_topic
from tests.support.tables import Message, messages_of, parquet
from tests.support.topics import open_consumer

ROWS = 60


@pytest.fixture
def table(tmp_path):
    """Pairs of events that tie, a second apart."""
    rows = np.arange(ROWS)
    keys = [f"key-{row % 5}" for row in rows]
    return parquet(tmp_path / "t", time=rows // 2 * 1000, key=keys, label=rows % 2, a=rows, b=-rows)


def send(path, kafka, topics, delay=None, **options):
    with open_table(path, TableSettings()) as source:
        batches = timeline(source, delay)
        return replay(batches, kafka, topics, feature_names=source.feature_names, **options)


def unpacked(event):
    *_, length = BINARY_PREFIX.unpack_from(event)
    end = BINARY_PREFIX.size + length
    return json.loads(event[BINARY_PREFIX.size : end]), np.frombuffer(event[end:], "<f4").tolist()


class Clock:
    """Moves only while something sleeps."""

    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds


def test_each_partition_of_new_topics_gets_its_keys_timeline(table, kafka, topics):
    topics, started = replace(topics, partitions=4), now()
    assert send(table, kafka, topics, "1s..9s") == (ROWS, ROWS)
    assert partition_counts(kafka, topics.names) == dict.fromkeys(topics.names, 4)
    expected = sorted(messages_of(table, "1s..9s"), key=lambda m: (m.kind, partition_of(m.key, 4)))
    records = [*read_topic(kafka, topics.events), *read_topic(kafka, topics.labels)]
    for record, message in zip(records, expected, strict=True):
        row = int(message.id) - 1
        if message.kind == "event":
            fields, features = unpacked(record.value)
            assert (features, fields["layout"]) == ([row, -row], layout_digest("ab"))
        else:
            fields = json.loads(record.value)
            assert fields["label"] == str(row % 2)
        assert Message(message.kind, fields["id"], fields["key"], fields["time"]) == message
        assert (record.key.decode(), record.partition) == (
            message.key,
            partition_of(message.key, 4),
        )
        # Stamped with its event's time, a record of old history would fall to retention at once.
        assert record.timestamp >= started


def test_scores_travel_as_json_and_exactly(tmp_path, kafka, topics):
    send(parquet(tmp_path / "t", label=[None], scores=[[0.1, 1 / 3]]), kafka, topics)
    (record,) = read_topic(kafka, topics.events)
    expected = {"id": "1", "key": "default", "time": 0, "scores": [0.1, 1 / 3]}
    assert json.loads(record.value) == expected
    assert not read_topic(kafka, topics.labels)


def test_no_label_is_handed_over_before_the_broker_has_every_earlier_event(
    table, kafka, topics, monkeypatch
):
    topics, seen = replace(topics, partitions=4), []
    event_times = np.arange(ROWS) // 2 * 1000
    events = [TopicPartition(topics.events, number) for number in range(4)]

    class WatchedProducer(bulk.Producer):
        def produce(self, topic, value, *rest):
            if topic == topics.labels:
                stored = sum(consumer.end_offsets(events).values())
                seen.append(stored >= (event_times <= json.loads(value)["time"]).sum())
            super().produce(topic, value, *rest)

    monkeypatch.setattr(bulk, "Producer", WatchedProducer)
    monkeypatch.setattr(replaying, "_BATCH_MESSAGES", 7)
    with closing(open_consumer(kafka)) as consumer:
        send(table, kafka, topics, "0s..2s")
    assert seen == [True] * ROWS


@pytest.mark.parametrize(
    ("pacing", "expected"),
    [
        # The table's 29 seconds, and then 3 more for the last labels.
        ({"speed_up": 2}, [(n / 2, min(2 * n + 2, ROWS), max(2 * n - 4, 0)) for n in range(33)]),
        (
            {"rate": 4},
            [(n / 4, n + 1, max((n + 1) // 2 * 2 - 6, 0)) for n in range(59)] + [(14.75, 60, 60)],
        ),
        ({}, [(0, 60, 60)]),
    ],
)
def test_pacing(table, kafka, topics, pacing, expected):
    clock, totals = Clock(), {}

    def note(events, labels):
        totals[clock()] = (clock(), events, labels)

    pace = Pace(**pacing, clock=clock, sleep=clock.sleep)
    send(table, kafka, topics, "3s", pace=pace, after_batch=note)
    assert list(totals.values()) == expected


def test_a_slow_first_delivery_causes_no_burst(table, kafka, topics):
    clock, times = Clock(), []

    def note(events, labels):
        clock.sleep(5 * (not times))
        times.append(clock())

    send(table, kafka, topics, "3s", pace=Pace(None, 4, clock, clock.sleep), after_batch=note)
    assert times[:3] == [5, 5.25, 5.5]


@pytest.mark.parametrize(
    "pacing", [{"rate": 0}, {"speed_up": -1}, {"rate": float("nan")}, {"rate": 1, "speed_up": 1}]
)
def test_an_impossible_pace_is_refused(pacing):
    with pytest.raises(InputError, match=r"above 0|not both"):
        Pace(**pacing)


def test_an_event_too_large_for_a_message_is_named(tmp_path, kafka, topics):
    path = parquet(tmp_path / "t", id=["wide"], label=[0], features=[np.zeros(250_001)])
    with pytest.raises(InputError, match=r"event wide: 1,000,0\d\d bytes, but the limit is"):
        send(path, kafka, topics)


def test_the_rows_before_a_bad_one_are_sent(tmp_path, kafka, topics, monkeypatch):
    """Although the table is read ahead of the sending."""
    monkeypatch.setattr(scan, "_MAX_ROWS", 2)
    path = parquet(tmp_path / "t", label=[None] * 5, scores=[0.1, 0.2, 0.3, 0.4, 7.0])
    with pytest.raises(InputError, match="row 5, column scores"):
        send(path, kafka, topics)
    assert len(read_topic(kafka, topics.events)) == 4

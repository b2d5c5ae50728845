"""Labels that are not partitioned as their events are, on Apache Kafka."""

import json
import re
from contextlib import closing

import pytest
from kafka import TopicPartition

from flows.operations.resending import resend_letters
from flows.settings.loading import load_settings
from flows.settings.tree import Settings
from flows.state.folder import StateFolder
from flows.state.inspection import totals
from producers.kafka.connection import open_admin, open_producer
from tests.support.brokers import read_topic
from tests.support.engine import event, is_event, label
from tests.support.jobs import wait_until
from tests.support.their_topics import TheirTopics, xgboost_model
from tests.support.traffic import KEYS, tidy_stream


def outcomes_of(job):
    return sorted(
        (one["id"], one["key"], one["label"], one["revision"]) for one in job.read("outcomes")
    )


def expected_of(stream):
    keys = {one["id"]: one["key"] for one in stream if is_event(one)}
    labels = (one for one in stream if not is_event(one))
    return sorted((one["id"], keys[one["id"]], str(one["label"]), 0) for one in labels)


def grow(job, count):
    topic = job.topics.labels
    with closing(open_admin(job.kafka)) as admin:
        admin.create_partitions({topic: count})
    wait_until(lambda: len(job.producer.list_topics(topic).topics[topic].partitions) == count)


def relay_topic(job):
    return Settings(topics=job.topics).relay_topic


def test_avro_payments_meet_chargebacks_and_verdicts_in_order_of_time(deploy, registry, tmp_path):
    job = deploy(3, 1, models_path=xgboost_model(tmp_path / "models"))
    theirs, stream = TheirTopics(job, registry), tidy_stream(600, keys=KEYS, features=True)
    for message in stream:
        job.produce(*theirs.record(message), headers={"traceparent": message["id"]})
    job.produce(*theirs.record(stream[0], op="u"))
    job.produce(theirs.verdicts, b"{", "case")
    job.produce(job.topics.labels, b'{"txn": "nobody", "opened_at": 700}', None)
    job.producer.flush()
    finished = job.run_to_end()

    assert "since they come from 2 topics" in finished.stderr
    assert sorted(job.decided()) == sorted(one["id"] for one in stream if is_event(one))
    assert outcomes_of(job) == expected_of(stream)
    for record in read_topic(job.kafka, job.topics.outcomes):
        one = json.loads(record.value)
        assert record.headers == [("traceparent", one["id"].encode())]
        assert one["pass_through"] == {"after.order_id": f"order-{one['id']}"}
    relayed = [one for one in read_topic(job.kafka, relay_topic(job)) if one.key]
    times = {one.offset: json.loads(one.value)["time"] for one in relayed}
    for one in job.read("decisions"):
        seen = {at for at in times if at < one["offsets"]["label"]}
        assert seen == {at for at, time in times.items() if time < one["time"]}
    assert [one["topic"] for one in job.read("dead_letters")] == [theirs.verdicts]
    counted = totals(StateFolder(job.state))
    assert (counted.events_read, counted.labels_read, counted.dead_letters) == (601, 602, 1)
    assert (
        resend_letters(load_settings(environment=job.variables), (), dry_run=True).sent.total() == 1
    )


def test_a_crash_neither_repeats_a_label_nor_loses_one(deploy):
    job, stream = deploy(2, 3), tidy_stream(200, keys=KEYS)
    corrections = [label("e0", value, 300_000 + value, key=stream[0]["key"]) for value in (0, 1)]
    job.crash_after(stream[:250])
    job.crash_after(stream[250:] + corrections)
    job.run_to_end()
    relayed = [one.key for one in read_topic(job.kafka, relay_topic(job)) if one.key]
    assert len(relayed) == len(set(relayed)) == 202
    assert [one for one in outcomes_of(job) if not one[3]] == expected_of(stream)


def test_topics_that_are_partitioned_alike_are_read_directly(deploy):
    job, stream = deploy(2, labels_label="verdict"), tidy_stream(40, keys=KEYS)
    job.send([{"verdict" if at == "label" else at: one[at] for at in one} for one in stream])
    assert "Labels come through" not in job.run_to_end().stderr
    assert outcomes_of(job) == expected_of(stream)


def test_labels_that_lie_on_other_partitions_are_noticed_at_the_first_start(deploy):
    job, stream = deploy(2), tidy_stream(40, keys=KEYS)
    job.send(filter(is_event, stream))
    for one in stream:
        if not is_event(one):
            job.produce(job.topics.labels, json.dumps(one).encode(), one["id"])
    job.producer.flush()
    assert "on other partitions than its events" in job.run_to_end().stderr
    assert outcomes_of(job) == expected_of(stream)


def test_a_crashed_job_goes_over_to_labels_without_keys_and_keeps_what_waits(deploy, tmp_path):
    job, stream = deploy(2), tidy_stream(100, keys=KEYS, delay=50)
    job.crash_after(stream[:120])
    (tmp_path / "keyless.toml").write_text('[labels]\nkey = ""')
    for one in stream[120:]:
        if is_event(one):
            job.send([one])
        else:
            job.produce(job.topics.labels, json.dumps(one | {"key": None}).encode(), one["id"])
    job.producer.flush()
    said = job.run_to_end("--config", tmp_path / "keyless.toml").stderr
    assert "by id alone" in said
    assert outcomes_of(job) == expected_of(stream)
    assert "come through the relay" in job.refusal(BOLTZFLOW_RELAY_ENABLED="false")


def test_labels_that_no_partition_can_match_are_said_once(deploy):
    job = deploy(3, 1)
    job.send([event("a"), *(label(f"other-{number}", 1, 5) for number in range(40))])
    assert re.findall(r"(\d+) labels have found no event", job.run_to_end().stderr) == ["40"]


@pytest.mark.slow
def test_a_labels_topic_can_gain_partitions_under_the_running_job(deploy):
    job = deploy(2, 1)
    process = job.started()
    grow(job, 3)
    job.send([event("a")])
    job.produce(job.topics.labels, json.dumps(label("a", 1, 1)).encode(), partition=2)
    job.producer.flush()
    job.wait_for("outcomes", 1, process)


@pytest.mark.slow
def test_labels_that_retention_took_before_the_relay_came_are_said_and_can_be_skipped(deploy):
    job = deploy(2, 1)
    job.send([event(name) for name in "abc"] + [label("a", 1, 1)])
    job.run_to_end()
    job.send([label("b", 1, 2), label("c", 1, 3)])
    with closing(open_admin(job.kafka)) as admin:
        admin.delete_records({TopicPartition(job.topics.labels, 0): 2})
    advice = job.refusal()
    assert "retention has passed it" in advice
    job.follow(advice)
    job.run_to_end()
    assert [one["id"] for one in job.read("outcomes")] == ["a", "c"]


@pytest.mark.slow
def test_a_new_state_that_takes_over_relays_no_label_again(deploy, tmp_path):
    job = deploy(2, 1)
    job.send([event("a"), label("a", 1, 1), event("b", 2)])
    job.run_to_end()
    job.send([event("c", 3), label("c", 1, 4)])
    job.run_to_end("--take-over", "--state", tmp_path / "new")
    assert [one["id"] for one in job.read("outcomes")] == ["a", "c"]
    assert sum(bool(one.key) for one in read_topic(job.kafka, relay_topic(job))) == 2


@pytest.mark.slow
def test_a_stranger_s_record_in_the_relay_topic_is_named_with_a_way_on(deploy):
    job = deploy(2, 1)
    job.send([event("a")])
    job.run_to_end()
    job.produce(relay_topic(job), b"{}", "stranger")
    job.send([label("a", 1, 1)])
    advice = job.refusal()
    assert "relay.topic" in advice
    job.variables["BOLTZFLOW_RELAY_TOPIC"] = f"{relay_topic(job)}-2"
    job.follow(advice)
    job.run_to_end()
    assert [one["id"] for one in job.read("outcomes")] == ["a"]


@pytest.mark.slow
def test_a_new_state_that_reads_directly_misses_no_label_of_a_relayed_job(deploy, tmp_path):
    job, stream = deploy(2), tidy_stream(60, keys=KEYS, delay=0)
    job.send(stream[:80])
    job.run_to_end(BOLTZFLOW_RELAY_ENABLED="true")
    job.send(stream[80:])
    job.run_to_end("--take-over", "--state", tmp_path / "new")
    assert outcomes_of(job) == expected_of(stream)


@pytest.mark.slow
def test_partitions_that_direct_labels_have_gained_are_read_whatever_the_start(deploy):
    job = deploy(2, job_start="latest")
    job.run_to_end()
    job.send([event("a")])
    job.run_to_end()
    grow(job, 4)
    job.produce(job.topics.labels, json.dumps(label("a", 1, 1)).encode(), partition=3)
    job.producer.flush()
    job.run_to_end()
    assert [one["id"] for one in job.read("outcomes")] == ["a"]


def test_a_header_whose_name_is_no_text_stops_nothing(deploy):
    class Latin1(str):
        def encode(self, *_):
            return super().encode("latin-1")

    job = deploy(events_key="@headers.shop")
    with closing(open_producer(job.kafka)) as producer:
        headers = [(Latin1("x-\xff"), b"1")]
        producer.send(job.topics.events, json.dumps(event("a")).encode(), headers=headers).get()
    assert "not UTF-8" in job.run_to_end().stderr
    assert job.decided() == ["a"]

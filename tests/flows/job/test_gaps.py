"""Topics that no longer hold what the state stands on, and where the advice then leads."""

import shutil
from contextlib import closing

import pytest
from confluent_kafka import Producer
from kafka import TopicPartition

from flows.kafka.broker import Broker
from flows.settings.tree import Settings
from flows.state.checkpoint import commit
from flows.state.folder import StateFolder
from producers.kafka.connection import open_admin
from producers.kafka.topics import ensure_topics, partition_counts
from tests.support.engine import event, label
from tests.support.jobs import PATIENCE, wait_until
from tests.support.topics import open_consumer


def events(prefix, count):
    return [event(f"{prefix}{number}", number) for number in range(count)]


def names(*streams):
    return [message["id"] for stream in streams for message in stream]


def delete_before(job, role, offset):
    with closing(open_admin(job.kafka)) as admin:
        admin.delete_records({TopicPartition(getattr(job.topics, role), 0): offset})


def make_anew(job, *roles):
    topics = [getattr(job.topics, role) for role in roles]
    with closing(open_admin(job.kafka)) as admin:
        admin.delete_topics(topics)
    wait_until(lambda: not partition_counts(job.kafka, topics))
    ensure_topics(job.kafka, job.topics)
    job.producer = Producer(job.producer_config)


def cut_events_to(job, kept, ids_known):
    """To the state, this looks like a log that lost its end. The replicated tests lose one."""
    make_anew(job, "events")
    job.send(kept)
    state = StateFolder(job.state)
    checkpoint = state.checkpoints()[0]
    with closing(Broker(Settings(kafka=job.kafka, topics=job.topics))) as broker:
        checkpoint.position.topic_ids = broker.topic_ids if ids_known else {}
    checkpoint.position.last_read = {}
    commit(state.partition(0), checkpoint, [])


def test_offsets_that_retention_has_passed_stop_the_job_until_they_are_skipped(deploy):
    job = deploy(2)
    # The key pe is on partition 0, and elf on the other.
    job.crash_after([event("a", key="pe"), event("b", key="elf")])
    job.send([event("lost", key="pe"), event("c", key="pe"), label("b", 1, 1, key="elf")])
    delete_before(job, "events", 2)
    advice = job.refusal()
    assert "retention has passed it" in advice
    (moved,) = job.follow(advice).splitlines()
    assert "Partition 0: events 0 to 2" in moved
    job.run_to_end()
    assert job.decided() == ["a", "c", "b"]
    assert [one["id"] for one in job.read("outcomes")] == ["b"]


@pytest.mark.parametrize(
    ("crashed", "ids_known", "refilled", "cause"),
    [
        (False, True, 0, "has lost its records from 995 on"),
        pytest.param(False, False, 0, "has lost records or was made anew", marks=pytest.mark.slow),
        pytest.param(True, True, 0, "the event or its labels are gone", marks=pytest.mark.slow),
        (True, True, 20, "the event or its labels are gone"),
    ],
)
def test_after_a_lost_end_only_new_events_are_decided(deploy, crashed, ids_known, refilled, cause):
    job, old, new = deploy(), events("old", 1000), events("new", 30)
    if crashed:
        job.crash_after(old)
    else:
        job.send(old)
        job.run_to_end()
    cut_events_to(job, old[:995] + new[:refilled], ids_known)
    advice = job.refusal()
    assert cause in advice
    job.send(new[refilled:])
    assert " to 995," in job.follow(advice)
    job.run_to_end()
    assert job.decided() == names(old, new)


def test_a_topic_that_is_made_anew_is_found_although_it_has_grown_past_the_offset(deploy):
    job, old, new = deploy(), events("old", 10), events("new", 30)
    job.send(old)
    job.run_to_end()
    make_anew(job, "events")
    job.send(new)
    advice = job.refusal()
    assert "deleted and made anew" in advice
    job.follow(advice)
    job.run_to_end()
    assert job.decided() == names(old, new)


def test_a_topic_that_is_made_anew_under_the_running_job_stops_it(deploy):
    job, old, new = deploy(), events("old", 10), events("new", 30)
    process = job.started()
    job.send(old)
    job.wait_for("decisions", 10, process)
    make_anew(job, "decisions")
    assert process.wait(PATIENCE) == 1
    advice = process.log.read_text()
    assert "deleted and made anew" in advice
    job.follow(advice)
    job.send(new)
    job.run_to_end()
    assert job.decided()[-30:] == names(new)
    assert len(set(job.decided())) == len(job.decided())


def test_a_mirror_of_the_input_goes_on_from_the_same_offsets(deploy):
    job, told = deploy(), [label("old1", 1, 2), label("old1", 0, 3)]
    old, new = events("old", 10), events("new", 5)
    job.send(old + told)
    job.run_to_end()
    make_anew(job, "events", "labels")
    job.send(old + told + new)
    job.follow(job.refusal())
    job.run_to_end()
    assert job.decided() == names(old, new)
    assert [one["label"] for one in job.read("outcomes")] == ["1", "0"]


@pytest.mark.parametrize("dated", [True, False])
def test_ids_that_come_again_in_new_topics_are_no_mirror(deploy, dated):
    job = deploy()
    old, new = ([event(n, start + n if dated else None) for n in range(20)] for start in (0, 99))
    job.send(old)
    job.run_to_end()
    make_anew(job, "events", "labels")
    job.send(new)
    job.follow(job.refusal())
    job.run_to_end()
    assert job.decided() == [str(number) for number in range(20)] * 2


def test_a_gap_in_the_labels_does_not_bring_dead_letters_back(deploy):
    job = deploy()
    job.send([event("a"), event("wide", 1, [0.4, 0.5])])
    job.run_to_end()
    job.send([label("a", 1, 2)])
    delete_before(job, "labels", 1)
    job.follow(job.refusal())
    job.command("resend")
    job.run_to_end(BOLTZFLOW_MODELS_PRECOMPUTED=2)
    assert job.decided() == ["a", "wide"]


@pytest.mark.slow
def test_a_backup_that_would_give_other_outcomes_stops(deploy, tmp_path):
    job = deploy(ledger_label_window="1m")
    job.send([event("a"), event("b", 50_000)])
    job.run_to_end()
    job.command("state", "backup", tmp_path / "backup")
    job.send([label("a", 1, 90_000), label("b", 1, 90_001)])
    job.run_to_end(BOLTZFLOW_LEDGER_LABEL_WINDOW="1h")
    backup = "--state", tmp_path / "backup"
    job.send([label("b", 0, 90_002)])
    advice = job.refusal(*backup)
    assert "outcomes that the labels do not account for" in advice
    job.follow(advice, *backup)
    job.send([event("c", 90_003)])
    job.run_to_end(*backup)
    assert job.decided() == ["a", "b", "c"]


def test_a_backup_from_before_a_change_says_so_and_can_go_on(deploy, tmp_path):
    job, old, new = deploy(), events("old", 10), events("new", 5)
    job.run_to_end()
    job.command("state", "backup", tmp_path / "backup")
    job.send(old)
    job.run_to_end("--fn-cost", 9)
    shutil.rmtree(job.state)
    (tmp_path / "backup").rename(job.state)
    job.send(new)
    advice = job.refusal()
    assert "a backup from before a change" in advice
    job.follow(advice)
    job.run_to_end()
    assert job.decided() == names(old, new)


def test_transaction_markers_are_passed_and_their_retention_is_no_loss(deploy, tmp_path):
    job = deploy()
    transactional = {"transactional.id": job.topics.labels, "message.timeout.ms": 60_000}
    producer = Producer(job.producer_config | transactional)
    producer.init_transactions(PATIENCE)
    job.send([event("a")])
    process = job.started()
    job.command("state", "backup", tmp_path / "backup")
    for value, end in ((1, producer.commit_transaction), (0, producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(job.topics.labels, b'{"id":"a","time":1,"label":%d}' % value, partition=0)
        producer.flush()
        end(PATIENCE)
    job.wait_for("outcomes", 1, process)
    wait_until(lambda: job.ends("labels") == [4])
    process.terminate()
    assert process.wait(PATIENCE) == 0
    job.run_to_end()
    with closing(open_consumer(job.kafka, group_id=job.kafka.group)) as group:
        assert group.committed(TopicPartition(job.topics.labels, 0)) == 4

    job.send([event("b", 2)])
    job.run_to_end()
    assert "recovered" in job.run_to_end("--state", tmp_path / "backup").stderr
    delete_before(job, "labels", 4)
    job.send([event("c", 3)])
    job.run_to_end()
    assert job.decided() == ["a", "b", "c"]
    assert [one["label"] for one in job.read("outcomes")] == ["1"]

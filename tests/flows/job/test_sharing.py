"""Partitions that learn together, on Kafka."""

import re
import signal
from contextlib import closing

import pytest

from producers.kafka.connection import open_admin
from producers.kafka.topics import create_topics, partition_counts, partition_of
from producers.messages.times import now
from tests.support.brokers import free_ports
from tests.support.engine import event
from tests.support.jobs import wait_until
from tests.support.topics import reconfigure
from tests.support.traffic import tidy_stream

KEYS = [next(f"k{n}" for n in range(99) if partition_of(f"k{n}", 2) == own) for own in range(2)]
"""By partition."""


def lately(messages):
    start = now() - 1 - max(one["time"] for one in messages)
    return [one | {"time": start + one["time"]} for one in messages]


def action(job, key, *processes):
    """On an event that only a learner blocks."""
    name = f"probe{len(job.decided())}"
    job.send([event(name, now(), 0.45, key=key)])
    wait_until(lambda: name in job.decided(), *processes)
    return next(one["action"] for one in job.read("decisions") if one["id"] == name)


def cluster(job):
    addresses = ",".join(f"127.0.0.1:{port}" for port in free_ports(2))
    processes = [job.start("--addresses", addresses, "--process-id", n) for n in range(2)]
    wait_until(
        lambda: all("sharing shared" in one.log.read_text() for one in processes), *processes
    )
    return processes


def delete_control(job):
    with closing(open_admin(job.kafka)) as admin:
        admin.delete_topics([job.topics.control_name])
    wait_until(lambda: not partition_counts(job.kafka, [job.topics.control_name]))


def test_live_processes_teach_each_other_wait_for_nobody_and_forget_together(deploy):
    job = deploy(2, job_checkpoint_interval="300ms")
    first, second = cluster(job)
    # Bytewax's workers wait for each other once, at the start.
    assert [action(job, key, first, second) for key in KEYS] == ["allow", "allow"]
    second.send_signal(signal.SIGSTOP)
    job.send(lately(tidy_stream(2000, step=10, keys=KEYS[:1])))
    job.wait_for("outcomes", 2000, first)
    assert "no longer waits" not in first.log.read_text()
    second.send_signal(signal.SIGCONT)
    job.producer.produce(job.topics.control_name, b"no report", partition=0)
    wait_until(lambda: action(job, KEYS[1], first, second) == "block")

    assert "cannot take back" in job.command("state", "reset", KEYS[0]).stdout
    wait_until(lambda: all(action(job, key, first, second) == "allow" for key in KEYS))


@pytest.mark.slow
def test_history_waits_for_a_stopped_process_only_for_a_while(deploy):
    job = deploy(2)
    # Partition 1 is in the middle of a round when it stops.
    job.send(tidy_stream(60_000, keys=KEYS))
    first, second = cluster(job)
    wait_until(lambda: job.ends("decisions")[1], first, second)
    second.send_signal(signal.SIGSTOP)
    wait_until(lambda: job.ends("decisions")[0] == job.ends("events")[0], first)
    assert job.ends("decisions")[1] < job.ends("events")[1]
    assert first.log.read_text().count("no longer waits") == 1
    second.send_signal(signal.SIGCONT)
    wait_until(lambda: job.ends("outcomes") == job.ends("labels"), first, second)


def test_a_state_keeps_its_keys_apart_until_asked_and_then_shares_what_they_knew(deploy):
    job = deploy(2)
    job.send(tidy_stream(2000, keys=KEYS[:1]))
    job.run_to_end("--sharing", "none")
    job.send([event("apart", 10**7, 0.45, key=KEYS[1])])
    assert "sharing none" in job.run_to_end().stderr
    assert not partition_counts(job.kafka, [job.topics.control_name])
    job.send([event("together", 10**8, 0.45, key=KEYS[1])])
    assert "sharing shared" in job.run_to_end("--sharing", "shared").stderr
    actions = {one["id"]: one["action"] for one in job.read("decisions")}
    assert (actions["apart"], actions["together"]) == ("allow", "block")

    delete_control(job)
    job.send([event("after", 10**9, 0.45, key=KEYS[1])])
    log = job.run_to_end().stderr
    assert "sharing shared" in log
    assert "misses some of what the other partitions learned" in log
    assert [one["action"] for one in job.read("decisions") if one["id"] == "after"] == ["block"]


@pytest.mark.slow
def test_a_reset_leaves_the_shared_model_to_keys_that_its_partition_has_not_heard_of(deploy):
    job = deploy(2)
    job.send(tidy_stream(3, keys=KEYS[:1]))
    job.run_to_end()
    later = tidy_stream(2000, keys=KEYS[1:])
    job.send([one | {"id": f"x{one['id']}", "time": 10**7 + one["time"]} for one in later])
    job.run_to_end()
    job.command("state", "reset", KEYS[0])
    process = job.started()
    wait_until(lambda: "is reset" in process.log.read_text(), process)
    assert "the shared model stays" in process.log.read_text()
    assert action(job, KEYS[1], process) == "block"


def test_one_skip_moves_all_partitions_past_a_lost_control_topic(deploy):
    job = deploy(2, job_checkpoint_interval="1h")
    job.send(tidy_stream(2000, keys=KEYS))
    process = job.started()
    job.wait_for("outcomes", 2000, process)
    process.kill()
    process.wait()
    delete_control(job)
    refusal = job.refusal()
    assert f"{job.topics.control_name} no longer has the records" in refusal
    assert job.follow(refusal).count("Partition") == 2
    job.run_to_end()
    assert len(job.decided()) == 2000


@pytest.mark.parametrize("flags", [["--freeze"], ["--sharing", "none"]])
def test_a_quiet_partition_keeps_what_the_others_taught_when_sharing_stops(deploy, flags):
    job = deploy(2)
    job.send([event("first", 0, 0.45, key=KEYS[0]), *tidy_stream(2000, keys=KEYS[1:])])
    job.run_to_end()
    job.send([event("second", 10**8, 0.45, key=KEYS[0])])
    job.run_to_end(*flags)
    actions = {one["id"]: one["action"] for one in job.read("decisions")}
    assert (actions["first"], actions["second"]) == ("allow", "block")


def test_a_control_topic_too_small_for_the_shared_model_is_refused_at_the_start(deploy):
    job = deploy(2)
    create_topics(job.kafka, [job.topics.control_name], 1, {"max.message.bytes": "2000"})
    job.send(tidy_stream(200, keys=KEYS))
    size = re.search(r"max.message.bytes of (\d+)", job.refusal())[1]
    reconfigure(job.kafka, job.topics.control_name, {"max.message.bytes": size})
    job.run_to_end()
    job.send([event(key, 10**8, key=key) for key in KEYS])
    job.run_to_end("--fn-cost", "2")
    assert len(job.decided()) == 202

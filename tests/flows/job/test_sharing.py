"""Partitions that learn together, on Kafka."""

import signal
from contextlib import closing

import pytest

from producers.kafka.connection import open_admin
from producers.kafka.topics import partition_counts, partition_of
from producers.messages.times import now
from tests.support.brokers import free_ports
from tests.support.engine import event
from tests.support.jobs import wait_until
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


def test_live_processes_teach_each_other_wait_for_nobody_and_forget_together(deploy):
    job = deploy(2, job_checkpoint_interval="300ms")
    first, second = cluster(job)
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

    with closing(open_admin(job.kafka)) as admin:
        admin.delete_topics([job.topics.control_name])
    wait_until(lambda: not partition_counts(job.kafka, [job.topics.control_name]))
    job.send([event("after", 10**9, 0.45, key=KEYS[1])])
    log = job.run_to_end().stderr
    assert "sharing shared" in log
    assert "misses some of what the other partitions learned" in log
    assert [one["action"] for one in job.read("decisions") if one["id"] == "after"] == ["block"]
